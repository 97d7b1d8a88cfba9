"""Causal flash attention with grouped heads, and its three gradients.

The contract supplies the golden, the inputs and the hard cases: `kassay check` this file after each change.
"""

import torch
import triton
import triton.language as tl

from kassay import contracts

CONTRACT = contracts.attention(causal="bottom_right", backward=True, head_dim=32)
BLOCK_Q, BLOCK_K = 32, 32


@triton.jit(do_not_specialize=["group", "queries", "keys"])
def attention_kernel(
    q_ptr, k_ptr, v_ptr, out_ptr, lse_ptr, scale, group, queries, keys,
    D: tl.constexpr, DV: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    head = tl.program_id(1).to(tl.int64)  # It counts on through the batch, and so does kv_head.
    kv_head = head // group
    first_row = tl.program_id(0).to(tl.int64) * BLOCK_Q
    rows = first_row + tl.arange(0, BLOCK_Q)
    d, dv = tl.arange(0, D), tl.arange(0, DV)
    q = tl.load(q_ptr + (head * queries + rows[:, None]) * D + d, mask=rows[:, None] < queries, other=0.0)
    offset = keys - queries  # Bottom-right alignment: the last query sees the last key.
    maximum = tl.full((BLOCK_Q,), -float("inf"), tl.float32)
    total = tl.zeros((BLOCK_Q,), tl.float32)
    acc = tl.zeros((BLOCK_Q, DV), tl.float32)
    for start in range(0, tl.minimum(keys, first_row + BLOCK_Q + offset), BLOCK_K):
        cols = start + tl.arange(0, BLOCK_K)
        k = tl.load(k_ptr + (kv_head * keys + cols[:, None]) * D + d, mask=cols[:, None] < keys, other=0.0)
        v = tl.load(v_ptr + (kv_head * keys + cols[:, None]) * DV + dv, mask=cols[:, None] < keys, other=0.0)
        visible = (cols < keys) & (cols <= rows[:, None] + offset)
        scores = tl.where(visible, tl.dot(q, tl.trans(k)) * scale, -float("inf"))
        new_maximum = tl.maximum(maximum, tl.max(scores, axis=1))
        # Until a row sees a key its maximum is -inf, and -inf minus -inf is NaN.
        shift = tl.where(new_maximum == -float("inf"), 0.0, new_maximum)
        weights = tl.exp(scores - shift[:, None])
        rescale = tl.exp(maximum - shift)
        total = total * rescale + tl.sum(weights, axis=1)
        acc = acc * rescale[:, None] + tl.dot(weights.to(v.dtype), v)
        maximum = new_maximum
    out = acc / tl.where(total == 0, 1.0, total)[:, None]
    tl.store(out_ptr + (head * queries + rows[:, None]) * DV + dv, out, mask=rows[:, None] < queries)
    tl.store(lse_ptr + head * queries + rows, maximum + tl.log(total), mask=rows < queries)


@triton.jit
def load_rows(ptr, head, rows, count, D: tl.constexpr):
    return tl.load(ptr + (head * count + rows[:, None]) * D + tl.arange(0, D), mask=rows[:, None] < count, other=0.0)


@triton.jit
def tile_gradients(q, k, v, dout, lse_ptr, delta_ptr, head, rows, cols, scale, queries, keys):
    """A tile's weights, made again from the LSE, and the gradient of its products."""
    lse = tl.load(lse_ptr + head * queries + rows, mask=rows < queries, other=0.0)
    delta = tl.load(delta_ptr + head * queries + rows, mask=rows < queries, other=0.0)
    visible = (rows[:, None] < queries) & (cols <= rows[:, None] + keys - queries)
    weights = tl.where(visible, tl.exp(tl.dot(q, tl.trans(k)) * scale - lse[:, None]), 0.0)
    dproducts = weights * (tl.dot(dout, tl.trans(v)) - delta[:, None]) * scale
    return weights.to(q.dtype), dproducts.to(q.dtype)


@triton.jit(do_not_specialize=["group", "queries", "keys"])
def dq_kernel(
    q_ptr, k_ptr, v_ptr, dout_ptr, lse_ptr, delta_ptr, dq_ptr, scale, group, queries, keys,
    D: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    head = tl.program_id(1).to(tl.int64)
    rows = tl.program_id(0).to(tl.int64) * BLOCK_Q + tl.arange(0, BLOCK_Q)
    q, dout = load_rows(q_ptr, head, rows, queries, D), load_rows(dout_ptr, head, rows, queries, D)
    dq = tl.zeros((BLOCK_Q, D), tl.float32)
    for start in range(0, keys, BLOCK_K):
        cols = start + tl.arange(0, BLOCK_K)
        k, v = load_rows(k_ptr, head // group, cols, keys, D), load_rows(v_ptr, head // group, cols, keys, D)
        _, dproducts = tile_gradients(q, k, v, dout, lse_ptr, delta_ptr, head, rows, cols, scale, queries, keys)
        dq += tl.dot(dproducts, k)
    tl.store(dq_ptr + (head * queries + rows[:, None]) * D + tl.arange(0, D), dq, mask=rows[:, None] < queries)


@triton.jit(do_not_specialize=["group", "queries", "keys"])
def dkv_kernel(
    q_ptr, k_ptr, v_ptr, dout_ptr, lse_ptr, delta_ptr, dk_ptr, dv_ptr, scale, group, queries, keys,
    D: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    kv_head = tl.program_id(1).to(tl.int64)
    cols = tl.program_id(0).to(tl.int64) * BLOCK_K + tl.arange(0, BLOCK_K)
    k, v = load_rows(k_ptr, kv_head, cols, keys, D), load_rows(v_ptr, kv_head, cols, keys, D)
    dk, dv = tl.zeros((BLOCK_K, D), tl.float32), tl.zeros((BLOCK_K, D), tl.float32)
    for member in range(group):  # One program owns a key head, and sums over all that read it.
        head = kv_head * group + member
        for start in range(0, queries, BLOCK_Q):
            rows = start + tl.arange(0, BLOCK_Q)
            q, dout = load_rows(q_ptr, head, rows, queries, D), load_rows(dout_ptr, head, rows, queries, D)
            weights, dproducts = tile_gradients(
                q, k, v, dout, lse_ptr, delta_ptr, head, rows, cols, scale, queries, keys
            )
            dv += tl.dot(tl.trans(weights), dout)
            dk += tl.dot(tl.trans(dproducts), q)
    places = (kv_head * keys + cols[:, None]) * D + tl.arange(0, D)
    tl.store(dk_ptr + places, dk, mask=cols[:, None] < keys)
    tl.store(dv_ptr + places, dv, mask=cols[:, None] < keys)


def attend(q, k, v):
    (batch, heads, queries, width), (_, kv_heads, keys, value_width) = q.shape, v.shape
    out = q.new_empty(batch, heads, queries, value_width)
    lse = q.new_empty(batch, heads, queries, dtype=torch.float32)
    attention_kernel[(triton.cdiv(queries, BLOCK_Q), batch * heads)](
        q, k, v, out, lse, CONTRACT.score_scale, heads // kv_heads, queries, keys, width, value_width, BLOCK_Q, BLOCK_K
    )
    return out, lse


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v):
        out, lse = attend(q, k, v)
        ctx.save_for_backward(q, k, v, out, lse)
        return out

    @staticmethod
    def backward(ctx, dout):
        q, k, v, out, lse = ctx.saved_tensors
        (batch, heads, queries, width), (_, kv_heads, keys, _) = q.shape, k.shape
        dout = dout.contiguous()
        delta = (dout.float() * out.float()).sum(-1)
        dq, dk, dv = torch.empty_like(q), torch.empty_like(k), torch.empty_like(v)
        sizes = CONTRACT.score_scale, heads // kv_heads, queries, keys, width, BLOCK_Q, BLOCK_K
        dq_kernel[(triton.cdiv(queries, BLOCK_Q), batch * heads)](q, k, v, dout, lse, delta, dq, *sizes)
        dkv_kernel[(triton.cdiv(keys, BLOCK_K), batch * kv_heads)](q, k, v, dout, lse, delta, dk, dv, *sizes)
        return dq, dk, dv


def custom_op(q, k, v):
    return Attention.apply(q.contiguous(), k.contiguous(), v.contiguous())
