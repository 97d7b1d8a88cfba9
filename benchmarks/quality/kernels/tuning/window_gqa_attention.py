"""Grouped-query attention over a sliding window, for heads of any size."""

import torch
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.bfloat16
WINDOW = 19


def make_cases(runtime):
    shapes = ((53, 6, 24), (53, 2, 24), (53, 2, 24))
    return [OperatorCase(input_shapes=shapes, labels={"T": 53, "HQ": 6, "HKV": 2, "D": 24})]


def golden(q, k, v):
    repeats = q.shape[1] // k.shape[1]
    keys = k.float().repeat_interleave(repeats, dim=1)
    values = v.float().repeat_interleave(repeats, dim=1)
    scores = torch.einsum("thd,shd->hts", q.float(), keys) * q.shape[-1] ** -0.5
    band = torch.ones(scores.shape[1:], dtype=torch.bool, device=q.device).tril().triu(1 - WINDOW)
    weights = scores.masked_fill(~band, float("-inf")).softmax(dim=-1)
    return torch.einsum("hts,shd->thd", weights, values).to(q.dtype)


@triton.jit
def window_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    o_ptr,
    stride_qt,
    stride_kt,
    seq_len,
    dim,
    group,
    window,
    scale,
    BQ: tl.constexpr,
    BK: tl.constexpr,
    BD: tl.constexpr,
):
    q_start = tl.program_id(0) * BQ
    q_head = tl.program_id(1)
    kv_head = q_head // group
    rows = q_start + tl.arange(0, BQ)
    dims = tl.arange(0, BD)
    q_mask = (rows[:, None] < seq_len) & (dims[None, :] < dim)
    q_offsets = rows[:, None] * stride_qt + q_head * dim + dims[None, :]
    q = tl.load(q_ptr + q_offsets, mask=q_mask, other=0.0)
    row_max = tl.full((BQ,), -1e30, dtype=tl.float32)
    row_sum = tl.zeros((BQ,), dtype=tl.float32)
    acc = tl.zeros((BQ, BD), dtype=tl.float32)
    first = tl.maximum(q_start - window + 1, 0)
    last = tl.minimum(q_start + BQ, seq_len)
    for k_start in range(first, last, BK):
        cols = k_start + tl.arange(0, BK)
        kv_mask = (cols[:, None] < seq_len) & (dims[None, :] < dim)
        kv_offsets = cols[:, None] * stride_kt + kv_head * dim + dims[None, :]
        k = tl.load(k_ptr + kv_offsets, mask=kv_mask, other=0.0)
        v = tl.load(v_ptr + kv_offsets, mask=kv_mask, other=0.0)
        distance = rows[:, None] - cols[None, :]
        visible = (distance >= 0) & (distance < window)
        scores = tl.dot(q, tl.trans(k)) * scale
        scores = tl.where(visible, scores, float("-inf"))
        new_max = tl.maximum(row_max, tl.max(scores, axis=1))
        correction = tl.exp(row_max - new_max)
        p = tl.exp(scores - new_max[:, None])
        row_sum = row_sum * correction + tl.sum(p, axis=1)
        acc = acc * correction[:, None] + tl.dot(p.to(v.dtype), v)
        row_max = new_max
    out = acc / row_sum[:, None]
    tl.store(o_ptr + q_offsets, out, mask=q_mask)


def custom_op(q, k, v):
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    seq_len, q_heads, dim = q.shape
    kv_heads = k.shape[1]
    assert q_heads % kv_heads == 0 and dim <= 256
    group = q_heads // kv_heads
    scale = dim**-0.5
    block_d = max(16, triton.next_power_of_2(dim))
    out = torch.empty_like(q)
    grid = (triton.cdiv(seq_len, 16), q_heads)
    window_kernel[grid](
        q, k, v, out, q.stride(0), k.stride(0), seq_len, dim, group, WINDOW, scale, BQ=16, BK=16, BD=block_d
    )
    return out
