"""Cross attention with a learned bias. One backward kernel gives all four gradients, dq by atomics."""

import torch
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.float32
GRADIENTS = True


def make_cases(runtime):
    shapes = ((2, 23, 16), (2, 41, 16), (2, 41, 16), (2, 23, 41))
    return [OperatorCase(input_shapes=shapes, labels={"H": 2, "M": 23, "N": 41, "D": 16})]


def golden(q, k, v, bias):
    return torch.softmax(q @ k.transpose(1, 2) * q.shape[-1] ** -0.5 + bias, dim=-1) @ v


@triton.jit
def fwd_kernel(q_ptr, k_ptr, v_ptr, b_ptr, o_ptr, lse_ptr, M, N, scale, D: tl.constexpr, TILE: tl.constexpr):
    h = tl.program_id(1)
    im = tl.program_id(0) * TILE + tl.arange(0, TILE)
    d = tl.arange(0, D)
    q_rows = h * M + im
    q = tl.load(q_ptr + q_rows[:, None] * D + d[None, :], mask=im[:, None] < M, other=0.0)
    top = tl.full((TILE,), float("-inf"), dtype=tl.float32)
    norm = tl.zeros((TILE,), dtype=tl.float32)
    o = tl.zeros((TILE, D), dtype=tl.float32)
    for n0 in range(0, N, TILE):
        jn = n0 + tl.arange(0, TILE)
        kv_offs = (h * N + jn[:, None]) * D + d[None, :]
        k = tl.load(k_ptr + kv_offs, mask=jn[:, None] < N, other=0.0)
        v = tl.load(v_ptr + kv_offs, mask=jn[:, None] < N, other=0.0)
        inside = (im[:, None] < M) & (jn[None, :] < N)
        bias = tl.load(b_ptr + q_rows[:, None] * N + jn[None, :], mask=inside, other=0.0)
        s = tl.dot(q, tl.trans(k), input_precision="ieee") * scale + bias
        s = tl.where(jn[None, :] < N, s, float("-inf"))
        top_next = tl.maximum(top, tl.max(s, axis=1))
        fade = tl.exp(top - top_next)
        p = tl.exp(s - top_next[:, None])
        norm = norm * fade + tl.sum(p, axis=1)
        o = o * fade[:, None] + tl.dot(p, v, input_precision="ieee")
        top = top_next
    tl.store(o_ptr + q_rows[:, None] * D + d[None, :], o / norm[:, None], mask=im[:, None] < M)
    tl.store(lse_ptr + q_rows, top + tl.log(norm), mask=im < M)


@triton.jit
def bwd_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    b_ptr,
    o_ptr,
    lse_ptr,
    do_ptr,
    dq_ptr,
    dk_ptr,
    dv_ptr,
    db_ptr,
    M,
    N,
    scale,
    D: tl.constexpr,
    TILE: tl.constexpr,
):
    h = tl.program_id(1)
    jn = tl.program_id(0) * TILE + tl.arange(0, TILE)
    d = tl.arange(0, D)
    kv_offs = (h * N + jn[:, None]) * D + d[None, :]
    kv_mask = jn[:, None] < N
    k = tl.load(k_ptr + kv_offs, mask=kv_mask, other=0.0)
    v = tl.load(v_ptr + kv_offs, mask=kv_mask, other=0.0)
    dk = tl.zeros((TILE, D), dtype=tl.float32)
    dv = tl.zeros((TILE, D), dtype=tl.float32)
    for m0 in range(0, M, TILE):
        im = m0 + tl.arange(0, TILE)
        q_rows = h * M + im
        q_offs = q_rows[:, None] * D + d[None, :]
        q_mask = im[:, None] < M
        q = tl.load(q_ptr + q_offs, mask=q_mask, other=0.0)
        o = tl.load(o_ptr + q_offs, mask=q_mask, other=0.0)
        do = tl.load(do_ptr + q_offs, mask=q_mask, other=0.0)
        lse = tl.load(lse_ptr + q_rows, mask=im < M, other=0.0)
        inside = q_mask & (jn[None, :] < N)
        b_offs = q_rows[:, None] * N + jn[None, :]
        bias = tl.load(b_ptr + b_offs, mask=inside, other=float("-inf"))
        s = tl.dot(q, tl.trans(k), input_precision="ieee") * scale + bias
        p = tl.exp(s - lse[:, None])
        dv += tl.dot(tl.trans(p), do, input_precision="ieee")
        dp = tl.dot(do, tl.trans(v), input_precision="ieee")
        row_dot = tl.sum(o * do, axis=1)
        ds = p * (dp - row_dot[:, None])
        tl.store(db_ptr + b_offs, ds, mask=inside)
        ds *= scale
        dk += tl.dot(tl.trans(ds), q, input_precision="ieee")
        tl.atomic_add(dq_ptr + q_offs, tl.dot(ds, k, input_precision="ieee"), mask=q_mask)
    tl.store(dk_ptr + kv_offs, dk, mask=kv_mask)
    tl.store(dv_ptr + kv_offs, dv, mask=kv_mask)


class BiasedAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, bias):
        heads, M, dim = q.shape
        N = k.shape[1]
        assert dim in (16, 32, 64, 128)
        out = torch.empty_like(q)
        lse = torch.empty((heads, M), dtype=torch.float32, device=q.device)
        fwd_kernel[(triton.cdiv(M, 16), heads)](q, k, v, bias, out, lse, M, N, dim**-0.5, D=dim, TILE=16)
        ctx.save_for_backward(q, k, v, bias, out, lse)
        return out

    @staticmethod
    def backward(ctx, dout):
        q, k, v, bias, out, lse = ctx.saved_tensors
        heads, M, dim = q.shape
        N = k.shape[1]
        dout = dout.contiguous()
        dq = torch.zeros_like(q)
        dk = torch.empty_like(k)
        dv = torch.empty_like(v)
        dbias = torch.empty_like(bias)
        scale = dim**-0.5
        grid = (triton.cdiv(N, 16), heads)
        bwd_kernel[grid](q, k, v, bias, out, lse, dout, dq, dk, dv, dbias, M, N, scale, D=dim, TILE=16)
        return dq, dk, dv, dbias


def custom_op(q, k, v, bias):
    return BiasedAttention.apply(q.contiguous(), k.contiguous(), v.contiguous(), bias.contiguous())
