"""Split-KV decoding where all heads share one cache. The splits are merged in PyTorch, with a sink for each head."""

import math

import torch
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.bfloat16


def make_cases(runtime):
    shapes = ((2, 5, 32), (2, 117, 32), (2, 117, 32), (5,))
    return [OperatorCase(input_shapes=shapes, labels={"B": 2, "H": 5, "S": 117, "D": 32})]


def golden(q, k, v, sinks):
    scores = q.float() @ k.float().transpose(1, 2) / math.sqrt(q.shape[-1])
    column = sinks.float()[None, :, None].expand(q.shape[0], -1, 1)
    weights = torch.cat((scores, column), dim=-1).softmax(dim=-1)[..., :-1]
    return (weights @ v.float()).to(q.dtype)


@triton.jit
def partial_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    acc_ptr,
    max_ptr,
    sum_ptr,
    n_heads,
    n_keys,
    scale,
    D: tl.constexpr,
    HEADS: tl.constexpr,
    SPAN: tl.constexpr,
    STEP: tl.constexpr,
):
    part = tl.program_id(0)
    batch = tl.program_id(1)
    heads = tl.arange(0, HEADS)
    dims = tl.arange(0, D)
    head_mask = heads < n_heads
    q_offsets = (batch * n_heads + heads[:, None]) * D + dims[None, :]
    q = tl.load(q_ptr + q_offsets, mask=head_mask[:, None], other=0.0)
    k_ptr += batch * n_keys * D
    v_ptr += batch * n_keys * D
    local_max = tl.full((HEADS,), float("-inf"), dtype=tl.float32)
    local_sum = tl.zeros((HEADS,), dtype=tl.float32)
    acc = tl.zeros((HEADS, D), dtype=tl.float32)
    limit = tl.minimum((part + 1) * SPAN, n_keys)
    for offset in range(part * SPAN, limit, STEP):
        keys = offset + tl.arange(0, STEP)
        key_mask = keys < limit
        k = tl.load(k_ptr + keys[None, :] * D + dims[:, None], mask=key_mask[None, :], other=0.0)
        v = tl.load(v_ptr + keys[:, None] * D + dims[None, :], mask=key_mask[:, None], other=0.0)
        qk = tl.where(key_mask[None, :], tl.dot(q, k) * scale, float("-inf"))
        grown = tl.maximum(local_max, tl.max(qk, axis=1))
        keep = tl.exp(local_max - grown)
        p = tl.exp(qk - grown[:, None])
        local_sum = keep * local_sum + tl.sum(p, axis=1)
        acc = keep[:, None] * acc + tl.dot(p.to(v.dtype), v)
        local_max = grown
    rows = (batch * tl.num_programs(0) + part) * n_heads + heads
    tl.store(max_ptr + rows, local_max, mask=head_mask)
    tl.store(sum_ptr + rows, local_sum, mask=head_mask)
    tl.store(acc_ptr + rows[:, None] * D + dims[None, :], acc, mask=head_mask[:, None])


def merge(acc, maxima, sums, sinks):
    overall = torch.maximum(maxima.amax(dim=1), sinks)
    factors = torch.exp(maxima - overall[:, None, :])
    denominator = (sums * factors).sum(dim=1)
    denominator += torch.exp(sinks - overall)
    numerator = (acc * factors[..., None]).sum(dim=1)
    return numerator / denominator[..., None]


def custom_op(q, k, v, sinks):
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    batch, n_heads, dim = q.shape
    n_keys = k.shape[1]
    assert dim in (16, 32, 64, 128) and n_heads <= 16
    parts = triton.cdiv(n_keys, 48)
    acc = torch.empty((batch, parts, n_heads, dim), dtype=torch.float32, device=q.device)
    maxima = torch.empty((batch, parts, n_heads), dtype=torch.float32, device=q.device)
    sums = torch.empty_like(maxima)
    scale = 1 / math.sqrt(dim)
    partial_kernel[(parts, batch)](
        q, k, v, acc, maxima, sums, n_heads, n_keys, scale, D=dim, HEADS=16, SPAN=48, STEP=16
    )
    return merge(acc, maxima, sums, sinks.float()).to(q.dtype)
