"""Attention over a paged int8 cache.

The contract supplies the golden, the inputs and the hard cases: `kassay check` this file after each change.
"""

import triton
import triton.language as tl

from kassay import contracts

CONTRACT = contracts.attention(causal="bottom_right", page_size=16, kv_quant="multiply")
BLOCK_Q, BLOCK_K = 16, 32


@triton.jit(do_not_specialize=["heads", "kv_heads", "queries", "table_width"])
def attention_kernel(
    q_ptr, k_ptr, v_ptr, lengths_ptr, table_ptr, k_scale_ptr, v_scale_ptr, out_ptr,
    scale, heads, kv_heads, queries, table_width,
    D: tl.constexpr, PAGE: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    head, sequence = tl.program_id(1), tl.program_id(2).to(tl.int64)
    kv_head = head // (heads // kv_heads)
    rows, d = tl.program_id(0).to(tl.int64) * BLOCK_Q + tl.arange(0, BLOCK_Q), tl.arange(0, D)
    q_places = ((sequence * heads + head) * queries + rows[:, None]) * D + d
    q = tl.load(q_ptr + q_places, mask=rows[:, None] < queries, other=0.0)
    keys = tl.load(lengths_ptr + sequence)
    maximum = tl.full((BLOCK_Q,), -float("inf"), tl.float32)
    total = tl.zeros((BLOCK_Q,), tl.float32)
    acc = tl.zeros((BLOCK_Q, D), tl.float32)
    for start in range(0, keys, BLOCK_K):
        cols = start + tl.arange(0, BLOCK_K)
        inside = cols < keys
        page = tl.load(table_ptr + sequence * table_width + cols // PAGE, mask=inside, other=0)
        slots = (page.to(tl.int64) * PAGE + cols % PAGE) * kv_heads + kv_head
        k = tl.load(k_ptr + slots[:, None] * D + d, mask=inside[:, None], other=0)
        v = tl.load(v_ptr + slots[:, None] * D + d, mask=inside[:, None], other=0)
        k = (k * tl.load(k_scale_ptr + slots, mask=inside, other=1.0)[:, None]).to(q.dtype)
        v = (v * tl.load(v_scale_ptr + slots, mask=inside, other=1.0)[:, None]).to(q.dtype)
        # The causal test is on positions in the sequence, never on slots.
        visible = inside & (cols <= rows[:, None] + keys - queries)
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
    tl.store(out_ptr + q_places, out, mask=rows[:, None] < queries)


def custom_op(q, k, v, kv_lengths, block_table, k_scale, v_scale):
    inputs = [each.contiguous() for each in (q, k, v, kv_lengths, block_table, k_scale, v_scale)]
    (batch, heads, queries, width), (_, page_size, kv_heads, _) = q.shape, k.shape
    out = q.new_empty(q.shape)
    attention_kernel[(triton.cdiv(queries, BLOCK_Q), heads, batch)](
        *inputs, out, CONTRACT.score_scale, heads, kv_heads, queries, block_table.shape[1],
        width, page_size, BLOCK_Q, BLOCK_K,
    )  # fmt: skip
    return out
