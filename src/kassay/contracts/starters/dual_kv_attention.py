"""Attention of a grid of queries over the keys of their row and of their column.

The contract supplies the golden, the inputs and the hard cases: `kassay check` this file after each change.
"""

import torch
import triton
import triton.language as tl

from kassay import contracts

CONTRACT = contracts.dual_kv_attention(mask="drop")
BLOCK_K = 32


@triton.jit(do_not_specialize=["heads", "rows", "columns", "keys"])
def dual_kv_kernel(
    q_ptr, k1_ptr, v1_ptr, k2_ptr, v2_ptr, mask_ptr, out_ptr, scale, heads, rows, columns, keys,
    D: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    column, row, plane = tl.program_id(0), tl.program_id(1), tl.program_id(2).to(tl.int64)
    d = tl.arange(0, D)
    q_places = ((plane * rows + row) * columns + column) * D + d
    q = tl.load(q_ptr + q_places).to(tl.float32)
    maximum = -float("inf")
    total = 0.0
    acc = tl.zeros((D,), tl.float32)
    for start in range(0, keys, BLOCK_K):
        cols = start + tl.arange(0, BLOCK_K)
        inside = cols[:, None] < keys
        of_row = ((plane * rows + row) * keys + cols[:, None]) * D + d
        of_column = ((plane * columns + column) * keys + cols[:, None]) * D + d
        k1 = tl.load(k1_ptr + of_row, mask=inside, other=0.0).to(tl.float32)
        v1 = tl.load(v1_ptr + of_row, mask=inside, other=0.0).to(tl.float32)
        k2 = tl.load(k2_ptr + of_column, mask=inside, other=0.0).to(tl.float32)
        v2 = tl.load(v2_ptr + of_column, mask=inside, other=0.0).to(tl.float32)
        dropped = tl.load(mask_ptr + (plane // heads * rows + row) * keys + cols, mask=cols < keys, other=1)
        # One score for each k, and so one softmax, serves both sets of values.
        scores = tl.where(dropped == 0, tl.sum((k1 + k2) * q, axis=1) * scale, -float("inf"))
        new_maximum = tl.maximum(maximum, tl.max(scores, axis=0))
        shift = tl.where(new_maximum == -float("inf"), 0.0, new_maximum)
        weights, rescale = tl.exp(scores - shift), tl.exp(maximum - shift)
        total = total * rescale + tl.sum(weights, axis=0)
        acc = acc * rescale + tl.sum(weights[:, None] * (v1 + v2), axis=0)
        maximum = new_maximum
    tl.store(out_ptr + q_places, acc / tl.where(total == 0, 1.0, total))


def custom_op(q, k1, v1, k2, v2, mask):
    inputs = [each.contiguous() for each in (q, k1, v1, k2, v2, mask)]
    batch, heads, rows, columns, width = q.shape
    out = torch.empty_like(inputs[0])
    dual_kv_kernel[(columns, rows, batch * heads)](
        *inputs, out, CONTRACT.score_scale, heads, rows, columns, k1.shape[3], width, BLOCK_K
    )
    return out
