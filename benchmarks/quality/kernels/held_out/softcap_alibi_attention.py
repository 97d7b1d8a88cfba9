"""Causal attention of new queries on a longer cache, with capped scores and ALiBi slopes."""

import math

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from operator_api import OperatorCase

DTYPE = torch.float16
SOFTCAP = 5.0


def make_cases(runtime):
    shapes = ((3, 27, 32), (3, 50, 32), (3, 50, 32))
    return [OperatorCase(input_shapes=shapes, labels={"H": 3, "NQ": 27, "NK": 50, "D": 32})]


def golden(q, k, v):
    heads, n_q, dim = q.shape
    n_k = k.shape[1]
    scores = SOFTCAP * torch.tanh(q.float() @ k.float().mT / math.sqrt(dim) / SOFTCAP)
    slopes = 2.0 ** (-8.0 * torch.arange(1, heads + 1, device=q.device) / heads)
    relative = torch.arange(n_k, device=q.device) - torch.arange(n_k - n_q, n_k, device=q.device)[:, None]
    scores = (scores + slopes[:, None, None] * relative).masked_fill(relative > 0, float("-inf"))
    return (scores.softmax(dim=-1) @ v.float()).to(q.dtype)


@triton.jit
def capped(scores, cap):
    return cap * libdevice.tanh(scores / cap)


@triton.jit
def alibi_kernel(
    q_ptr, k_ptr, v_ptr, slope_ptr, o_ptr, n_q, n_k, scale, cap, DIM: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
):
    head = tl.program_id(0)
    tile = tl.program_id(1)
    queries = tile * BM + tl.arange(0, BM)
    channels = tl.arange(0, DIM)
    past = n_k - n_q
    q_index = (head * n_q + queries[:, None]) * DIM + channels[None, :]
    q = tl.load(q_ptr + q_index, mask=queries[:, None] < n_q, other=0.0)
    slope = tl.load(slope_ptr + head)
    best = tl.full((BM,), float("-inf"), dtype=tl.float32)
    total = tl.zeros((BM,), dtype=tl.float32)
    weighted = tl.zeros((BM, DIM), dtype=tl.float32)
    stop = tl.minimum(past + (tile + 1) * BM, n_k)
    for first_key in range(0, stop, BN):
        keys = first_key + tl.arange(0, BN)
        kv_index = (head * n_k + keys[:, None]) * DIM + channels[None, :]
        k = tl.load(k_ptr + kv_index, mask=keys[:, None] < n_k, other=0.0)
        logits = capped(tl.dot(q, tl.trans(k)) * scale, cap)
        lag = queries[:, None] + past - keys[None, :]
        logits -= slope * lag
        logits = tl.where(lag >= 0, logits * 1.4426950408889634, float("-inf"))
        new_best = tl.maximum(best, tl.max(logits, axis=1))
        shrink = tl.exp2(best - new_best)
        probs = tl.exp2(logits - new_best[:, None])
        total = total * shrink + tl.sum(probs, axis=1)
        v = tl.load(v_ptr + kv_index, mask=keys[:, None] < n_k, other=0.0)
        weighted = tl.dot(probs.to(tl.float16), v, weighted * shrink[:, None])
        best = new_best
    inverse = 1.0 / total
    tl.store(o_ptr + q_index, weighted * inverse[:, None], mask=queries[:, None] < n_q)


def alibi_slopes(heads, device):
    ranks = torch.arange(heads, dtype=torch.float32, device=device) + 1
    return torch.exp2(-8.0 / heads * ranks)


def custom_op(q, k, v):
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    heads, n_q, dim = q.shape
    n_k = k.shape[1]
    assert n_q <= n_k and dim in (16, 32, 64, 128)
    slopes = alibi_slopes(heads, q.device)
    out = torch.empty_like(q)
    grid = (heads, triton.cdiv(n_q, 16))
    alibi_kernel[grid](q, k, v, slopes, out, n_q, n_k, dim**-0.5, SOFTCAP, DIM=dim, BM=16, BN=16)
    return out
