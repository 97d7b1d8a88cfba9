"""Attention whose scores come from int8 codes of q and of smoothed k.

The contract supplies the golden, the inputs and the hard cases: `kassay check` this file after each change.
"""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from kassay import contracts

CONTRACT = contracts.sage_attention(q_block=64, k_block=64, causal="bottom_right", head_dim=32)


@triton.jit
def quantise(x, largest):
    factor = 127.0 / tl.where(largest == 0, 1.0, largest)
    return libdevice.rint(x * factor).to(tl.int8), factor


@triton.jit(do_not_specialize=["group", "queries", "keys"])
def sage_kernel(
    q_ptr, k_ptr, v_ptr, out_ptr, scale, group, queries, keys,
    D: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    head = tl.program_id(1).to(tl.int64)  # It counts on through the batch, and so does kv_head.
    kv_head = head // group
    rows, d = tl.program_id(0).to(tl.int64) * BLOCK_Q + tl.arange(0, BLOCK_Q), tl.arange(0, D)
    q_places = (head * queries + rows[:, None]) * D + d
    q = tl.load(q_ptr + q_places, mask=rows[:, None] < queries, other=0.0).to(tl.float32)
    q_codes, q_factor = quantise(q, tl.max(tl.abs(q)))
    maximum = tl.full((BLOCK_Q,), -float("inf"), tl.float32)
    total = tl.zeros((BLOCK_Q,), tl.float32)
    acc = tl.zeros((BLOCK_Q, D), tl.float32)
    for start in range(0, keys, BLOCK_K):
        cols = start + tl.arange(0, BLOCK_K)
        inside, kv_places = cols[:, None] < keys, (kv_head * keys + cols[:, None]) * D + d
        k = tl.load(k_ptr + kv_places, mask=inside, other=0.0).to(tl.float32)
        v = tl.load(v_ptr + kv_places, mask=inside, other=0.0)
        mean = tl.sum(k, axis=0) / tl.minimum(keys - start, BLOCK_K)
        centred = tl.where(inside, k - mean, 0.0)
        k_codes, k_factor = quantise(centred, tl.maximum(tl.max(tl.abs(centred)), tl.max(tl.abs(mean))))
        # Each block has its own mean, so that does not cancel in the softmax.
        compensation = tl.sum(q_codes * mean, axis=1)
        products = (tl.dot(q_codes, tl.trans(k_codes)) / k_factor + compensation[:, None]) / q_factor
        visible = (cols < keys) & (cols <= rows[:, None] + keys - queries)
        scores = tl.where(visible, products * scale, -float("inf"))
        new_maximum = tl.maximum(maximum, tl.max(scores, axis=1))
        # Until a row sees a key its maximum is -inf, and -inf minus -inf is NaN.
        shift = tl.where(new_maximum == -float("inf"), 0.0, new_maximum)
        weights = tl.exp(scores - shift[:, None])
        rescale = tl.exp(maximum - shift)
        total = total * rescale + tl.sum(weights, axis=1)
        acc = acc * rescale[:, None] + tl.dot(weights.to(v.dtype), v)
        maximum = new_maximum
    out = acc / tl.where(total == 0, 1.0, total)[:, None]
    tl.store(out_ptr + q_places, out, mask=rows[:, None] < queries)


def custom_op(q, k, v):
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    (batch, heads, queries, width), (_, kv_heads, keys, _) = q.shape, k.shape
    out = torch.empty_like(q)
    sage_kernel[(triton.cdiv(queries, CONTRACT.q_block), batch * heads)](
        q, k, v, out, CONTRACT.score_scale, heads // kv_heads, queries, keys, width, CONTRACT.q_block, CONTRACT.k_block
    )
    return out
