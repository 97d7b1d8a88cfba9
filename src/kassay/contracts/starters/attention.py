"""Flash attention with grouped heads, a causal mask and the LSE.

The contract supplies the golden, the inputs and the hard cases: `kassay check` this file after each change.
"""

import torch
import triton
import triton.language as tl

from kassay import contracts

CONTRACT = contracts.attention(causal="bottom_right", lse=True, head_dim=64, value_dim=32)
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


def custom_op(q, k, v):
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    (batch, heads, queries, width), (_, kv_heads, keys, value_width) = q.shape, v.shape
    out = q.new_empty(batch, heads, queries, value_width)
    lse = q.new_empty(batch, heads, queries, dtype=torch.float32)
    attention_kernel[(triton.cdiv(queries, BLOCK_Q), batch * heads)](
        q, k, v, out, lse, CONTRACT.score_scale, heads // kv_heads, queries, keys, width, value_width, BLOCK_Q, BLOCK_K
    )
    return out, lse
