"""Causal flash attention in base 2, with the blocks off the diagonal apart. It also returns the logsumexp."""

import math

import torch
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.float16


def make_cases(runtime):
    return [OperatorCase(input_shapes=((2, 3, 43, 32),) * 3, labels={"B": 2, "H": 3, "T": 43, "D": 32})]


def golden(q, k, v):
    scores = q.float() @ k.float().transpose(-1, -2) / math.sqrt(q.shape[-1])
    future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
    scores = scores.masked_fill(future, float("-inf"))
    return (scores.softmax(dim=-1) @ v.float()).to(q.dtype), scores.logsumexp(dim=-1)


@triton.jit
def attend(
    acc, l_i, m_i, q, K, V, offs_m, lo, hi, T, qk_scale, D: tl.constexpr, BLOCK: tl.constexpr, DIAGONAL: tl.constexpr
):
    offs_d = tl.arange(0, D)
    for start_n in range(lo, hi, BLOCK):
        offs_n = start_n + tl.arange(0, BLOCK)
        k = tl.load(K + offs_n[None, :] * D + offs_d[:, None], mask=offs_n[None, :] < T, other=0.0)
        qk = tl.dot(q, k) * qk_scale
        if DIAGONAL:
            qk = tl.where(offs_m[:, None] >= offs_n[None, :], qk, float("-inf"))
        m_ij = tl.maximum(m_i, tl.max(qk, 1))
        p = tl.exp2(qk - m_ij[:, None])
        alpha = tl.exp2(m_i - m_ij)
        l_i = l_i * alpha + tl.sum(p, 1)
        acc = acc * alpha[:, None]
        v = tl.load(V + offs_n[:, None] * D + offs_d[None, :], mask=offs_n[:, None] < T, other=0.0)
        acc += tl.dot(p.to(v.dtype), v)
        m_i = m_ij
    return acc, l_i, m_i


@triton.jit
def attention_kernel(Q, K, V, Out, Lse, T, sm_scale, D: tl.constexpr, BLOCK: tl.constexpr):
    start_m = tl.program_id(0) * BLOCK
    head = tl.program_id(1)
    base = head * T * D
    offs_m = start_m + tl.arange(0, BLOCK)
    tile = base + offs_m[:, None] * D + tl.arange(0, D)[None, :]
    q = tl.load(Q + tile, mask=offs_m[:, None] < T, other=0.0)
    qk_scale = sm_scale * 1.4426950408889634
    m_i = tl.full((BLOCK,), float("-inf"), dtype=tl.float32)
    l_i = tl.zeros((BLOCK,), dtype=tl.float32)
    acc = tl.zeros((BLOCK, D), dtype=tl.float32)
    K += base
    V += base
    end_m = start_m + BLOCK
    acc, l_i, m_i = attend(acc, l_i, m_i, q, K, V, offs_m, 0, start_m, T, qk_scale, D, BLOCK, False)
    acc, l_i, m_i = attend(acc, l_i, m_i, q, K, V, offs_m, start_m, end_m, T, qk_scale, D, BLOCK, True)
    acc = acc / l_i[:, None]
    lse = (m_i + tl.log2(l_i)) * 0.6931471805599453
    tl.store(Lse + head * T + offs_m, lse, mask=offs_m < T)
    tl.store(Out + tile, acc.to(Out.dtype.element_ty), mask=offs_m[:, None] < T)


def custom_op(q, k, v):
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    batch, heads, seq_len, dim = q.shape
    assert dim in (16, 32, 64, 128)
    out = torch.empty_like(q)
    lse = torch.empty((batch, heads, seq_len), dtype=torch.float32, device=q.device)
    sm_scale = 1.0 / math.sqrt(dim)
    grid = (triton.cdiv(seq_len, 16), batch * heads)
    attention_kernel[grid](q, k, v, out, lse, seq_len, sm_scale, D=dim, BLOCK=16)
    return out, lse
