"""An online softmax in PyTorch, as a prototype of a kernel, so that no tile size can be read from a launch."""

import torch

from kassay import contracts

CONTRACT = contracts.attention(mask="drop", head_dim=8, dtype=torch.float32)
CHUNK = 64
HIDDEN = -torch.inf


def custom_op(q, k, v, mask):
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    norm, acc = torch.zeros_like(q[..., :1]), torch.zeros_like(q)
    peak = norm - torch.inf
    for keys, values, hidden in zip(k.split(CHUNK, 2), v.split(CHUNK, 2), mask[:, None].split(CHUNK, 3), strict=True):
        s = (q @ keys.mT / q.shape[-1] ** 0.5).masked_fill(hidden, HIDDEN)
        top = torch.maximum(peak, s.amax(-1, keepdim=True))
        base = top.nan_to_num(neginf=0.0)
        p, alpha, peak = (s - base).exp(), (peak - base).exp(), top
        norm, acc = norm * alpha + p.sum(-1, keepdim=True), acc * alpha + p @ values
    return acc / torch.where(norm > 0, norm, 1.0)
