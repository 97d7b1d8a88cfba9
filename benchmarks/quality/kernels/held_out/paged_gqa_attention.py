"""Grouped-query decoding from a paged cache whose page lists are packed end to end. A tile spans pages."""

import math

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.float16
PAGE_SIZE = 6
GROUP = 4


def make_cases(runtime):
    return [OperatorCase(input_shapes=((3, 2, GROUP, 32),), labels={"B": 3, "HKV": 2, "D": 32})]


def input_factory(case, runtime):
    batch, kv_heads, _, dim = case.input_shapes[0]
    device = runtime.device
    counts = torch.tensor([(7, 2, 4)[index % 3] for index in range(batch)], device=device)
    indptr = F.pad(counts.cumsum(0), (1, 0)).int()
    used = int(indptr[-1])
    q = torch.randn(case.input_shapes[0], device=device).to(DTYPE)
    cache = torch.randn(used + 3, 2, kv_heads, PAGE_SIZE, dim, device=device).to(DTYPE)
    indices = torch.randperm(used + 3, device=device)[:used].int()
    last_len = torch.tensor([(5, 6, 1)[index % 3] for index in range(batch)], dtype=torch.int32, device=device)
    return q, cache, indptr, indices, last_len


def golden(q, cache, indptr, indices, last_len):
    outputs = []
    for index, query in enumerate(q.float()):
        pages = cache[indices[indptr[index] : indptr[index + 1]].long()].float()
        length = (len(pages) - 1) * PAGE_SIZE + int(last_len[index])
        keys, values = pages.permute(1, 2, 0, 3, 4).flatten(2, 3)[:, :, :length]
        outputs.append(torch.softmax(query @ keys.mT / math.sqrt(q.shape[-1]), dim=-1) @ values)
    return torch.stack(outputs).to(q.dtype)


@triton.jit
def decode_kernel(
    Q,
    Cache,
    Indptr,
    Indices,
    LastLen,
    Out,
    stride_page,
    stride_kv,
    stride_head,
    kv_heads,
    group,
    log2_scale,
    page_size,
    D: tl.constexpr,
    TILE: tl.constexpr,
):
    request = tl.program_id(0)
    kv_head = tl.program_id(1)
    members = tl.arange(0, 16)
    dims = tl.arange(0, D)
    first_page = tl.load(Indptr + request)
    n_pages = tl.load(Indptr + request + 1) - first_page
    kv_len = (n_pages - 1) * page_size + tl.load(LastLen + request)
    q_rows = (request * kv_heads + kv_head) * group + members
    q_mask = members[:, None] < group
    q = tl.load(Q + q_rows[:, None] * D + dims[None, :], mask=q_mask, other=0.0)
    running_max = tl.full((16,), float("-inf"), dtype=tl.float32)
    running_sum = tl.zeros((16,), dtype=tl.float32)
    acc = tl.zeros((16, D), dtype=tl.float32)
    for tile_start in range(0, kv_len, TILE):
        positions = tile_start + tl.arange(0, TILE)
        live = positions < kv_len
        pages = tl.load(Indices + first_page + positions // page_size, mask=live, other=0)
        token_offsets = pages * stride_page + kv_head * stride_head + positions % page_size * D
        k_ptrs = Cache + token_offsets[:, None] + dims[None, :]
        k = tl.load(k_ptrs, mask=live[:, None], other=0.0)
        v = tl.load(k_ptrs + stride_kv, mask=live[:, None], other=0.0)
        scores = tl.dot(q, tl.trans(k)) * log2_scale
        scores = tl.where(live[None, :], scores, float("-inf"))
        tile_max = tl.maximum(running_max, tl.max(scores, axis=1))
        p = tl.exp2(scores - tile_max[:, None])
        adjust = tl.exp2(running_max - tile_max)
        running_sum *= adjust
        running_sum += tl.sum(p, axis=1)
        acc *= adjust[:, None]
        acc += tl.dot(p.to(v.dtype), v)
        running_max = tile_max
    acc /= running_sum[:, None]
    tl.store(Out + q_rows[:, None] * D + dims[None, :], acc, mask=q_mask)


def custom_op(q, cache, indptr, indices, last_len):
    q, cache = q.contiguous(), cache.contiguous()
    indptr, indices, last_len = indptr.contiguous(), indices.contiguous(), last_len.contiguous()
    batch, kv_heads, group, dim = q.shape
    assert dim in (16, 32, 64, 128) and group <= 16
    page_size = cache.shape[3]
    log2_scale = math.log2(math.e) / math.sqrt(dim)
    stride_page, stride_kv, stride_head = cache.stride()[:3]
    out = torch.empty_like(q)
    decode_kernel[(batch, kv_heads)](
        q,
        cache,
        indptr,
        indices,
        last_len,
        out,
        stride_page,
        stride_kv,
        stride_head,
        kv_heads,
        group,
        log2_scale,
        page_size,
        D=dim,
        TILE=16,
    )
    return out
