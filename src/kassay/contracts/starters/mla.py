"""Latent attention for decoding, over a paged cache that is both the keys and the values.

The contract supplies the golden, the inputs and the hard cases: `kassay check` this file after each change.
"""

import torch
import triton
import triton.language as tl

from kassay import contracts

CONTRACT = contracts.mla(latent_dim=128, rope_dim=32, page_size=128)
BLOCK_H, BLOCK_K = 16, 32


@triton.jit(do_not_specialize=["queries", "heads", "table_width"])
def mla_kernel(
    q_ptr, q_rope_ptr, latent_ptr, k_rope_ptr, lengths_ptr, table_ptr, out_ptr, scale, queries, heads, table_width,
    D: tl.constexpr, DR: tl.constexpr, PAGE: tl.constexpr, BLOCK_H: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    token = tl.program_id(0).to(tl.int64)
    sequence, query = token // queries, tl.program_id(0) % queries
    # All heads share the cache, so they are the rows of the tile.
    rows = tl.program_id(1).to(tl.int64) * BLOCK_H + tl.arange(0, BLOCK_H)[:, None]
    d, dr = tl.arange(0, D), tl.arange(0, DR)
    q = tl.load(q_ptr + (token * heads + rows) * D + d, mask=rows < heads, other=0.0)
    q_rope = tl.load(q_rope_ptr + (token * heads + rows) * DR + dr, mask=rows < heads, other=0.0)
    seen = tl.load(lengths_ptr + sequence) - (queries - 1 - query)
    maximum = tl.full((BLOCK_H,), -float("inf"), tl.float32)
    total = tl.zeros((BLOCK_H,), tl.float32)
    acc = tl.zeros((BLOCK_H, D), tl.float32)
    for start in range(0, seen, BLOCK_K):
        cols = start + tl.arange(0, BLOCK_K)
        page = tl.load(table_ptr + sequence * table_width + cols // PAGE, mask=cols < seen, other=0)
        slots = (page.to(tl.int64) * PAGE + cols % PAGE)[:, None]
        v = tl.load(latent_ptr + slots * D + d, mask=cols[:, None] < seen, other=0.0)
        k_rope = tl.load(k_rope_ptr + slots * DR + dr, mask=cols[:, None] < seen, other=0.0)
        products = tl.dot(q, tl.trans(v)) + tl.dot(q_rope, tl.trans(k_rope))
        scores = tl.where(cols < seen, products * scale, -float("inf"))
        new_maximum = tl.maximum(maximum, tl.max(scores, axis=1))
        # Until a row sees a key its maximum is -inf, and -inf minus -inf is NaN.
        shift = tl.where(new_maximum == -float("inf"), 0.0, new_maximum)
        weights = tl.exp(scores - shift[:, None])
        rescale = tl.exp(maximum - shift)
        total = total * rescale + tl.sum(weights, axis=1)
        acc = acc * rescale[:, None] + tl.dot(weights.to(v.dtype), v)
        maximum = new_maximum
    out = acc / tl.where(total == 0, 1.0, total)[:, None]
    tl.store(out_ptr + (token * heads + rows) * D + d, out, mask=rows < heads)


def custom_op(q, q_rope, latent, k_rope, kv_lengths, block_table):
    inputs = [each.contiguous() for each in (q, q_rope, latent, k_rope, kv_lengths, block_table)]
    batch, queries, heads, width = q.shape
    out = torch.empty_like(inputs[0])
    mla_kernel[(batch * queries, triton.cdiv(heads, BLOCK_H))](
        *inputs, out, CONTRACT.score_scale, queries, heads, block_table.shape[1],
        width, q_rope.shape[3], latent.shape[1], BLOCK_H, BLOCK_K,
    )  # fmt: skip
    return out
