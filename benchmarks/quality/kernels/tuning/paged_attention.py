"""Decoding from a paged cache, one page at a time, for sequences of different lengths."""

import torch
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.float16
PAGE = 8


def make_cases(runtime):
    return [OperatorCase(input_shapes=((3, 2, 32),), labels={"B": 3, "H": 2, "D": 32})]


def input_factory(case, runtime):
    batch, heads, dim = case.input_shapes[0]
    max_pages, device = 5, runtime.device
    n_pages = batch * max_pages + 2
    q = torch.randn(batch, heads, dim, device=device).to(DTYPE)
    k_cache = torch.randn(n_pages, PAGE, heads, dim, device=device).to(DTYPE)
    v_cache = torch.randn(n_pages, PAGE, heads, dim, device=device).to(DTYPE)
    table = torch.randperm(n_pages, device=device)[: batch * max_pages].view(batch, max_pages).int()
    lengths = torch.tensor([(37, 16, 5)[index % 3] for index in range(batch)], dtype=torch.int32, device=device)
    return q, k_cache, v_cache, table, lengths


def golden(q, k_cache, v_cache, table, lengths):
    keys = k_cache[table.long()].flatten(1, 2).float()
    values = v_cache[table.long()].flatten(1, 2).float()
    scores = torch.einsum("bhd,bshd->bhs", q.float(), keys) * q.shape[-1] ** -0.5
    beyond = torch.arange(keys.shape[1], device=q.device) >= lengths[:, None, None]
    weights = scores.masked_fill(beyond, float("-inf")).softmax(dim=-1)
    return torch.einsum("bhs,bshd->bhd", weights, values).to(q.dtype)


@triton.jit
def paged_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    table_ptr,
    len_ptr,
    out_ptr,
    stride_page,
    stride_slot,
    stride_table,
    scale,
    D: tl.constexpr,
    PAGE: tl.constexpr,
):
    seq = tl.program_id(0)
    head = tl.program_id(1)
    dims = tl.arange(0, D)
    slots = tl.arange(0, PAGE)
    q_offsets = (seq * tl.num_programs(1) + head) * D + dims
    q = tl.load(q_ptr + q_offsets).to(tl.float32)
    length = tl.load(len_ptr + seq)
    m_prev = float("-inf")
    l_prev = 0.0
    acc = tl.zeros((D,), dtype=tl.float32)
    for logical in range(tl.cdiv(length, PAGE)):
        physical = tl.load(table_ptr + seq * stride_table + logical)
        valid = logical * PAGE + slots < length
        offsets = physical * stride_page + slots[:, None] * stride_slot + head * D + dims[None, :]
        k = tl.load(k_ptr + offsets, mask=valid[:, None], other=0.0).to(tl.float32)
        v = tl.load(v_ptr + offsets, mask=valid[:, None], other=0.0).to(tl.float32)
        logits = tl.sum(k * q[None, :], axis=1) * scale
        logits += tl.where(valid, 0.0, float("-inf"))
        m_curr = tl.maximum(m_prev, tl.max(logits, axis=0))
        p = tl.exp(logits - m_curr)
        alpha = tl.exp(m_prev - m_curr)
        l_prev = alpha * l_prev + tl.sum(p, axis=0)
        acc = alpha * acc + tl.sum(p[:, None] * v, axis=0)
        m_prev = m_curr
    tl.store(out_ptr + q_offsets, acc / l_prev)


def custom_op(q, k_cache, v_cache, table, lengths):
    q, k_cache, v_cache = q.contiguous(), k_cache.contiguous(), v_cache.contiguous()
    table, lengths = table.contiguous(), lengths.contiguous()
    batch, heads, dim = q.shape
    assert dim in (16, 32, 64, 128)
    out = torch.empty_like(q)
    scale = dim**-0.5
    stride_page = k_cache.stride(0)
    stride_slot = k_cache.stride(1)
    paged_kernel[(batch, heads)](
        q, k_cache, v_cache, table, lengths, out, stride_page, stride_slot, table.stride(0), scale, D=dim, PAGE=PAGE
    )
    return out
