"""Causal flash attention with its backward pass: one kernel for dk and dv, and one for dq."""

import math

import torch
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.float16
GRADIENTS = True


def make_cases(runtime):
    return [OperatorCase(input_shapes=((2, 39, 32),) * 3, labels={"H": 2, "T": 39, "D": 32})]


def golden(q, k, v):
    scores = q.float() @ k.float().mT / math.sqrt(q.shape[-1])
    causal = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).tril()
    return (torch.softmax(scores.masked_fill(~causal, float("-inf")), dim=-1) @ v.float()).to(q.dtype)


@triton.jit
def load_rows(ptr, rows, T, D: tl.constexpr):
    return tl.load(ptr + rows[:, None] * D + tl.arange(0, D)[None, :], mask=rows[:, None] < T, other=0.0)


@triton.jit
def store_rows(ptr, values, rows, T, D: tl.constexpr):
    tl.store(ptr + rows[:, None] * D + tl.arange(0, D)[None, :], values, mask=rows[:, None] < T)


@triton.jit
def forward_kernel(Q, K, V, Out, Lse, T, scale, D: tl.constexpr, BLOCK: tl.constexpr):
    block = tl.program_id(0)
    head = tl.program_id(1)
    base = head * T * D
    rows = block * BLOCK + tl.arange(0, BLOCK)
    q = load_rows(Q + base, rows, T, D)
    m = tl.full((BLOCK,), float("-inf"), dtype=tl.float32)
    denom = tl.zeros((BLOCK,), dtype=tl.float32)
    acc = tl.zeros((BLOCK, D), dtype=tl.float32)
    for j in range(block + 1):
        cols = j * BLOCK + tl.arange(0, BLOCK)
        k = load_rows(K + base, cols, T, D)
        v = load_rows(V + base, cols, T, D)
        s = tl.dot(q, tl.trans(k)) * scale
        s = tl.where(cols[None, :] <= rows[:, None], s, float("-inf"))
        m_new = tl.maximum(m, tl.max(s, axis=1))
        p = tl.exp(s - m_new[:, None])
        alpha = tl.exp(m - m_new)
        denom = alpha * denom + tl.sum(p, axis=1)
        acc = alpha[:, None] * acc + tl.dot(p.to(v.dtype), v)
        m = m_new
    store_rows(Out + base, acc / denom[:, None], rows, T, D)
    tl.store(Lse + head * T + rows, m + tl.log(denom), mask=rows < T)


@triton.jit
def dkdv_kernel(Q, K, V, DO, Lse, Delta, DK, DV, T, scale, D: tl.constexpr, BLOCK: tl.constexpr):
    start = tl.program_id(0) * BLOCK
    head = tl.program_id(1)
    base = head * T * D
    cols = start + tl.arange(0, BLOCK)
    k = load_rows(K + base, cols, T, D)
    v = load_rows(V + base, cols, T, D)
    dk = tl.zeros((BLOCK, D), dtype=tl.float32)
    dv = tl.zeros((BLOCK, D), dtype=tl.float32)
    for i in range(start, T, BLOCK):
        rows = i + tl.arange(0, BLOCK)
        q = load_rows(Q + base, rows, T, D)
        do = load_rows(DO + base, rows, T, D)
        lse = tl.load(Lse + head * T + rows, mask=rows < T, other=0.0)
        delta = tl.load(Delta + head * T + rows, mask=rows < T, other=0.0)
        s_t = tl.dot(k, tl.trans(q)) * scale
        p_t = tl.where(cols[:, None] <= rows[None, :], tl.exp(s_t - lse[None, :]), 0.0)
        dv += tl.dot(p_t.to(do.dtype), do)
        dp_t = tl.dot(v, tl.trans(do))
        ds_t = p_t * (dp_t - delta[None, :])
        dk += tl.dot(ds_t.to(q.dtype), q)
    store_rows(DK + base, dk * scale, cols, T, D)
    store_rows(DV + base, dv, cols, T, D)


@triton.jit
def dq_kernel(Q, K, V, DO, Lse, Delta, DQ, T, scale, D: tl.constexpr, BLOCK: tl.constexpr):
    start = tl.program_id(0) * BLOCK
    head = tl.program_id(1)
    base = head * T * D
    rows = start + tl.arange(0, BLOCK)
    q = load_rows(Q + base, rows, T, D)
    do = load_rows(DO + base, rows, T, D)
    lse = tl.load(Lse + head * T + rows, mask=rows < T, other=0.0)
    delta = tl.load(Delta + head * T + rows, mask=rows < T, other=0.0)
    dq = tl.zeros((BLOCK, D), dtype=tl.float32)
    for j in range(0, start + BLOCK, BLOCK):
        cols = j + tl.arange(0, BLOCK)
        k = load_rows(K + base, cols, T, D)
        v = load_rows(V + base, cols, T, D)
        s = tl.dot(q, tl.trans(k)) * scale
        p = tl.where(cols[None, :] <= rows[:, None], tl.exp(s - lse[:, None]), 0.0)
        dp = tl.dot(do, tl.trans(v))
        ds = p * (dp - delta[:, None])
        dq += tl.dot(ds.to(k.dtype), k)
    dq *= scale
    store_rows(DQ + base, dq, rows, T, D)


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v):
        heads, seq_len, dim = q.shape
        assert dim in (16, 32, 64, 128)
        out = torch.empty(q.shape, dtype=torch.float32, device=q.device)
        lse = torch.empty((heads, seq_len), dtype=torch.float32, device=q.device)
        ctx.scale = 1 / math.sqrt(dim)
        forward_kernel[(triton.cdiv(seq_len, 16), heads)](q, k, v, out, lse, seq_len, ctx.scale, D=dim, BLOCK=16)
        ctx.save_for_backward(q, k, v, out, lse)
        return out.to(q.dtype)

    @staticmethod
    def backward(ctx, do):
        q, k, v, out, lse = ctx.saved_tensors
        heads, seq_len, dim = q.shape
        do = do.contiguous()
        delta = (out * do.float()).sum(dim=-1)
        dq, dk, dv = torch.empty_like(q), torch.empty_like(k), torch.empty_like(v)
        grid = (triton.cdiv(seq_len, 16), heads)
        dkdv_kernel[grid](q, k, v, do, lse, delta, dk, dv, seq_len, ctx.scale, D=dim, BLOCK=16)
        dq_kernel[grid](q, k, v, do, lse, delta, dq, seq_len, ctx.scale, D=dim, BLOCK=16)
        return dq, dk, dv


def custom_op(q, k, v):
    return Attention.apply(q.contiguous(), k.contiguous(), v.contiguous())
