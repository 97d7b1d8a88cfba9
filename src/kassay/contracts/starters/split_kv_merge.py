"""The merge of raw split-KV accumulators by their maxima and sums.

The contract supplies the golden, the inputs and the hard cases: `kassay check` this file after each change.
"""

import torch
import triton
import triton.language as tl

from kassay import contracts

CONTRACT = contracts.split_kv_merge(partials="unnormalised", split_counts=True, lse=True)


@triton.jit(do_not_specialize=["rows"])
def merge_kernel(partial_ptr, maxima_ptr, sums_ptr, counts_ptr, out_ptr, lse_ptr, rows, D: tl.constexpr):
    row, d = tl.program_id(0).to(tl.int64), tl.arange(0, D)
    written = tl.load(counts_ptr + row).to(tl.int64)
    maximum = -float("inf")
    for split in range(written):
        maximum = tl.maximum(maximum, tl.load(maxima_ptr + split * rows + row))
    # If every split is empty the maximum is -inf, and -inf minus -inf is NaN.
    shift = tl.where(maximum == -float("inf"), 0.0, maximum)
    total = 0.0
    acc = tl.zeros((D,), tl.float32)
    for split in range(written):
        slot = split * rows + row
        weight = tl.exp(tl.load(maxima_ptr + slot) - shift)
        total += weight * tl.load(sums_ptr + slot)
        acc += weight * tl.load(partial_ptr + slot * D + d)
    tl.store(out_ptr + row * D + d, acc / tl.where(total == 0, 1.0, total))
    tl.store(lse_ptr + row, maximum + tl.log(total))


def custom_op(partial, maxima, sums, counts):
    inputs = [each.contiguous() for each in (partial, maxima, sums, counts)]
    _, rows, width = partial.shape
    out, lse = partial.new_empty(rows, width, dtype=getattr(torch, CONTRACT.dtype)), partial.new_empty(rows)
    merge_kernel[(rows,)](*inputs, out, lse, rows, width)
    return out, lse
