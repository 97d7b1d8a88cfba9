"""Attention with an explicit mask, a bias and sink logits.

The contract supplies the golden, the inputs and the hard cases: `kassay check` this file after each change.
"""

import triton
import triton.language as tl

from kassay import contracts

CONTRACT = contracts.attention(mask="keep", bias="after_scale", sinks="logits")
BLOCK_Q, BLOCK_K = 32, 32


@triton.jit(do_not_specialize=["heads", "group", "queries", "keys"])
def attention_kernel(
    q_ptr, k_ptr, v_ptr, mask_ptr, bias_ptr, sinks_ptr, out_ptr, scale, heads, group, queries, keys,
    D: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    head = tl.program_id(1).to(tl.int64)  # It counts on through the batch, and so does kv_head.
    kv_head = head // group
    rows, d = tl.program_id(0).to(tl.int64) * BLOCK_Q + tl.arange(0, BLOCK_Q), tl.arange(0, D)
    q_places = (head * queries + rows[:, None]) * D + d
    q = tl.load(q_ptr + q_places, mask=rows[:, None] < queries, other=0.0)
    # The sink is a first key with no value. It also keeps the maximum finite in rows that see nothing else.
    sink = tl.load(sinks_ptr + head % heads)
    maximum = tl.zeros((BLOCK_Q,), tl.float32) + sink
    total = tl.full((BLOCK_Q,), 1.0, tl.float32)
    acc = tl.zeros((BLOCK_Q, D), tl.float32)
    for start in range(0, keys, BLOCK_K):
        cols = start + tl.arange(0, BLOCK_K)
        k = tl.load(k_ptr + (kv_head * keys + cols[:, None]) * D + d, mask=cols[:, None] < keys, other=0.0)
        v = tl.load(v_ptr + (kv_head * keys + cols[:, None]) * D + d, mask=cols[:, None] < keys, other=0.0)
        inside = (rows[:, None] < queries) & (cols < keys)
        kept = tl.load(mask_ptr + (head // heads * queries + rows[:, None]) * keys + cols, mask=inside, other=0)
        bias = tl.load(bias_ptr + (head * queries + rows[:, None]) * keys + cols, mask=inside, other=0.0)
        scores = tl.where(inside & (kept != 0), tl.dot(q, tl.trans(k)) * scale + bias, -float("inf"))
        new_maximum = tl.maximum(maximum, tl.max(scores, axis=1))
        weights = tl.exp(scores - new_maximum[:, None])
        rescale = tl.exp(maximum - new_maximum)
        total = total * rescale + tl.sum(weights, axis=1)
        acc = acc * rescale[:, None] + tl.dot(weights.to(v.dtype), v)
        maximum = new_maximum
    tl.store(out_ptr + q_places, acc / total[:, None], mask=rows[:, None] < queries)


def custom_op(q, k, v, mask, bias, sinks):
    inputs = [each.contiguous() for each in (q, k, v, mask, bias, sinks)]
    (batch, heads, queries, width), (_, kv_heads, keys, _) = q.shape, k.shape
    out = q.new_empty(q.shape)
    attention_kernel[(triton.cdiv(queries, BLOCK_Q), batch * heads)](
        *inputs, out, CONTRACT.score_scale, heads, heads // kv_heads, queries, keys, width, BLOCK_Q, BLOCK_K
    )
    return out
