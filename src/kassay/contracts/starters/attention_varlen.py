"""Attention over packed sequences of unequal lengths, with a sliding window.

The contract supplies the golden, the inputs and the hard cases: `kassay check` this file after each change.
"""

import torch
import triton
import triton.language as tl

from kassay import contracts

CONTRACT = contracts.attention(layout="TND", lengths="offsets", causal="bottom_right", window=48)
BLOCK_Q, BLOCK_K = 32, 32


@triton.jit(do_not_specialize=["heads", "kv_heads"])
def attention_kernel(
    q_ptr, k_ptr, v_ptr, q_offsets_ptr, kv_offsets_ptr, out_ptr, scale, heads, kv_heads, window,
    D: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    first_row, head, sequence = tl.program_id(0).to(tl.int64) * BLOCK_Q, tl.program_id(1), tl.program_id(2)
    kv_head = head // (heads // kv_heads)
    q_start, kv_start = tl.load(q_offsets_ptr + sequence), tl.load(kv_offsets_ptr + sequence)
    queries = tl.load(q_offsets_ptr + sequence + 1) - q_start
    keys = tl.load(kv_offsets_ptr + sequence + 1) - kv_start
    if first_row >= queries:
        return
    rows, d = first_row + tl.arange(0, BLOCK_Q), tl.arange(0, D)
    q_places = ((q_start + rows[:, None]) * heads + head) * D + d
    q = tl.load(q_ptr + q_places, mask=rows[:, None] < queries, other=0.0)
    offset = keys - queries  # Positions count within the sequence, and its last query sees its last key.
    oldest = tl.maximum(first_row + offset - window, 0) // BLOCK_K * BLOCK_K
    maximum = tl.full((BLOCK_Q,), -float("inf"), tl.float32)
    total = tl.zeros((BLOCK_Q,), tl.float32)
    acc = tl.zeros((BLOCK_Q, D), tl.float32)
    for start in range(oldest, tl.minimum(keys, first_row + BLOCK_Q + offset), BLOCK_K):
        cols = start + tl.arange(0, BLOCK_K)
        kv_places = ((kv_start + cols[:, None]).to(tl.int64) * kv_heads + kv_head) * D + d
        k = tl.load(k_ptr + kv_places, mask=cols[:, None] < keys, other=0.0)
        v = tl.load(v_ptr + kv_places, mask=cols[:, None] < keys, other=0.0)
        behind = rows[:, None] + offset - cols
        visible = (cols < keys) & (behind >= 0) & (behind < window)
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


def custom_op(q, k, v, q_lengths, kv_lengths):
    q, k, v, q_lengths, kv_lengths = (each.contiguous() for each in (q, k, v, q_lengths, kv_lengths))
    tokens, heads, width = q.shape
    out = torch.empty_like(q)
    # No sequence is longer than all together. A caller that knows the longest can launch fewer programs.
    attention_kernel[(triton.cdiv(tokens, BLOCK_Q), heads, len(q_lengths) - 1)](
        q, k, v, q_lengths, kv_lengths, out, CONTRACT.score_scale, heads, k.shape[1], CONTRACT.window,
        width, BLOCK_Q, BLOCK_K,
    )  # fmt: skip
    return out
