"""Linear attention with a decay for each head, by chunks, in plain PyTorch."""

import math

import torch

from operator_api import OperatorCase

DTYPE = torch.float32


def make_cases(runtime):
    return [OperatorCase(input_shapes=((3, 41, 10),) * 3, labels={"H": 3, "T": 41, "D": 10})]


def golden(q, k, v):
    heads, steps, dim = q.shape
    gamma = 1 - 2.0 ** (-3 - torch.arange(heads, device=q.device, dtype=q.dtype))
    time = torch.arange(steps, device=q.device)
    decay = (gamma[:, None, None] ** (time[:, None] - time[None, :]).clamp(min=0)).tril()
    return (q @ k.mT / math.sqrt(dim) * decay) @ v


def log_decays(heads, device):
    exponents = torch.arange(heads, device=device, dtype=torch.float32) + 3
    return torch.log1p(-torch.exp2(-exponents)).view(heads, 1, 1)


def custom_op(q, k, v):
    heads, steps, dim = q.shape
    chunk = 16
    log_gamma = log_decays(heads, q.device)
    q = q * dim**-0.5
    state = torch.zeros((heads, dim, dim), dtype=torch.float32, device=q.device)
    out = torch.empty_like(v)
    for start in range(0, steps, chunk):
        stop = min(start + chunk, steps)
        size = stop - start
        q_chunk = q[:, start:stop]
        k_chunk = k[:, start:stop]
        v_chunk = v[:, start:stop]
        index = torch.arange(size, device=q.device, dtype=torch.float32)
        distance = index[:, None] - index[None, :]
        within = torch.where(distance >= 0, torch.exp(log_gamma * distance), 0.0)
        scores = torch.bmm(q_chunk, k_chunk.transpose(1, 2)) * within
        q_decay = torch.exp(log_gamma * (index[:, None] + 1))
        from_past = torch.bmm(q_chunk * q_decay, state)
        out[:, start:stop] = torch.bmm(scores, v_chunk) + from_past
        k_decay = torch.exp(log_gamma * (size - 1 - index[:, None]))
        state = state * torch.exp(log_gamma * size)
        state += torch.bmm((k_chunk * k_decay).transpose(1, 2), v_chunk)
    return out
