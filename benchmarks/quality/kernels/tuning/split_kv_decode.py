"""Flash decoding: one query against splits of the cache, and a kernel that merges the splits."""

import math

import torch
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.float16


def make_cases(runtime):
    shapes = ((2, 3, 32), (2, 3, 109, 32), (2, 3, 109, 32))
    return [OperatorCase(input_shapes=shapes, labels={"B": 2, "H": 3, "S": 109, "D": 32})]


def golden(q, k, v):
    scores = torch.einsum("bhd,bhsd->bhs", q.float(), k.float()) / math.sqrt(q.shape[-1])
    return torch.einsum("bhs,bhsd->bhd", scores.softmax(dim=-1), v.float()).to(q.dtype)


@triton.jit
def split_kernel(
    q_ptr, k_ptr, v_ptr, part_ptr, lse_ptr, kv_len, split_len, n_splits, scale, D: tl.constexpr, BLOCK: tl.constexpr
):
    head = tl.program_id(0)
    split = tl.program_id(1)
    dims = tl.arange(0, D)
    q = tl.load(q_ptr + head * D + dims).to(tl.float32) * scale
    begin = split * split_len
    end = tl.minimum(begin + split_len, kv_len)
    e_max = float("-inf")
    e_sum = 0.0
    acc = tl.zeros((D,), dtype=tl.float32)
    for start in range(begin, end, BLOCK):
        tokens = start + tl.arange(0, BLOCK)
        valid = tokens < end
        offsets = (head * kv_len + tokens[:, None]) * D + dims[None, :]
        k = tl.load(k_ptr + offsets, mask=valid[:, None], other=0.0).to(tl.float32)
        v = tl.load(v_ptr + offsets, mask=valid[:, None], other=0.0).to(tl.float32)
        scores = tl.sum(q[None, :] * k, axis=1)
        scores = tl.where(valid, scores, float("-inf"))
        new_max = tl.maximum(e_max, tl.max(scores, axis=0))
        rescale = tl.exp(e_max - new_max)
        p = tl.exp(scores - new_max)
        acc *= rescale
        acc += tl.sum(p[:, None] * v, axis=0)
        e_sum = e_sum * rescale + tl.sum(p, axis=0)
        e_max = new_max
    slot = head * n_splits + split
    tl.store(part_ptr + slot * D + dims, acc / e_sum)
    tl.store(lse_ptr + slot, e_max + tl.log(e_sum))


@triton.jit
def merge_kernel(part_ptr, lse_ptr, out_ptr, n_splits, D: tl.constexpr, SPLITS: tl.constexpr):
    head = tl.program_id(0)
    dims = tl.arange(0, D)
    splits = tl.arange(0, SPLITS)
    used = splits < n_splits
    slots = head * n_splits + splits
    lse = tl.load(lse_ptr + slots, mask=used, other=float("-inf"))
    parts = tl.load(part_ptr + slots[:, None] * D + dims[None, :], mask=used[:, None], other=0.0)
    weights = tl.exp(lse - tl.max(lse, axis=0))
    out = tl.sum(parts * weights[:, None], axis=0) / tl.sum(weights, axis=0)
    tl.store(out_ptr + head * D + dims, out)


def custom_op(q, k, v):
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    batch, heads, kv_len, dim = k.shape
    assert dim in (16, 32, 64, 128)
    split_len = 40
    n_splits = triton.cdiv(kv_len, split_len)
    parts = torch.empty((batch, heads, n_splits, dim), dtype=torch.float32, device=q.device)
    lse = torch.empty((batch, heads, n_splits), dtype=torch.float32, device=q.device)
    scale = 1 / math.sqrt(dim)
    split_kernel[(batch * heads, n_splits)](q, k, v, parts, lse, kv_len, split_len, n_splits, scale, D=dim, BLOCK=16)
    out = torch.empty_like(q)
    merge_kernel[(batch * heads,)](parts, lse, out, n_splits, D=dim, SPLITS=triton.next_power_of_2(n_splits))
    return out
