"""Attention in four splits of the keys, one query to a program, merged on the host."""

import torch
import triton
import triton.language as tl

from kassay import contracts

CONTRACT = contracts.attention(head_dim=16)
SPLITS = 4


@triton.jit(do_not_specialize=["H", "HKV", "n", "share"])
def partial(Q, K, V, Out, Lse, H, HKV, n, share, D: tl.constexpr, T: tl.constexpr):
    plane, split, d = tl.program_id(1), tl.program_id(2), tl.arange(0, D)
    row, head = plane * tl.num_programs(0) + tl.program_id(0), plane % H
    base = (plane // H * HKV + head // (H // HKV)) * n
    q = tl.load(Q + row * D + d).to(tl.float32) / 4
    top, total, acc = -float("inf"), 0.0, tl.zeros([D], tl.float32)
    stop = tl.minimum(n, (split + 1) * share)
    for first in range(split * share, stop, T):
        j = first + tl.arange(0, T)[:, None]
        s = tl.sum(tl.where(j < stop, tl.load(K + (base + j) * D + d, j < stop, 0.0) * q, -float("inf")), 1)
        higher = tl.maximum(top, tl.max(s))
        p, fade, top = tl.exp(s - higher), tl.exp(top - higher), higher
        total = total * fade + tl.sum(p)
        acc = acc * fade + tl.sum(p[:, None] * tl.load(V + (base + j) * D + d, j < stop, 0.0), 0)
    slot = split * tl.num_programs(0) * tl.num_programs(1) + row
    tl.store(Out + slot * D + d, acc / tl.maximum(total, 1.0))
    tl.store(Lse + slot, top + tl.log(total))


def custom_op(q, k, v):
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    (b, h, rows, d), n = q.shape, k.shape[2]
    outs = q.new_empty(SPLITS, *q.shape, dtype=torch.float32)
    lses = outs.new_empty(SPLITS, b, h, rows, 1)
    partial[(rows, b * h, SPLITS)](q, k, v, outs, lses, h, k.shape[1], n, triton.cdiv(n, SPLITS), d, 32)
    weights = lses.softmax(0)
    return (outs * weights).sum(0).to(q.dtype)
