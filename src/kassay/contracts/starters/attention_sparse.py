"""Attention over a list of keys for each query, with the heads of a group as the rows of a tile.

The contract supplies the golden, the inputs and the hard cases: `kassay check` this file after each change.
"""

import triton
import triton.language as tl

from kassay import contracts

CONTRACT = contracts.attention(layout="BSND", sparse="tokens", duplicates="count")
BLOCK_K = 32


@triton.jit(do_not_specialize=["kv_heads", "group", "queries", "keys", "listed"])
def attention_kernel(
    q_ptr, k_ptr, v_ptr, indices_ptr, out_ptr, scale, kv_heads, group, queries, keys, listed,
    D: tl.constexpr, BLOCK_H: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    token, kv_head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    members, d = tl.arange(0, BLOCK_H), tl.arange(0, D)
    q_places = ((token * kv_heads + kv_head) * group + members[:, None]) * D + d
    q = tl.load(q_ptr + q_places, mask=members[:, None] < group, other=0.0)
    maximum = tl.full((BLOCK_H,), -float("inf"), tl.float32)
    total = tl.zeros((BLOCK_H,), tl.float32)
    acc = tl.zeros((BLOCK_H, D), tl.float32)
    for start in range(0, listed, BLOCK_K):
        entries = start + tl.arange(0, BLOCK_K)
        cols = tl.load(indices_ptr + token * listed + entries, mask=entries < listed, other=-1)
        visible = cols >= 0
        kv_places = ((token // queries * keys + cols[:, None]) * kv_heads + kv_head) * D + d
        k = tl.load(k_ptr + kv_places, mask=visible[:, None], other=0.0)
        v = tl.load(v_ptr + kv_places, mask=visible[:, None], other=0.0)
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
    tl.store(out_ptr + q_places, out, mask=members[:, None] < group)


def custom_op(q, k, v, indices):
    inputs = [each.contiguous() for each in (q, k, v, indices)]
    (batch, queries, heads, width), (_, keys, kv_heads, _) = q.shape, k.shape
    out, group = q.new_empty(q.shape), heads // kv_heads
    attention_kernel[(batch * queries, kv_heads)](
        *inputs, out, CONTRACT.score_scale, kv_heads, group, queries, keys, indices.shape[2],
        width, max(triton.next_power_of_2(group), 16), BLOCK_K,
    )  # fmt: skip
    return out
