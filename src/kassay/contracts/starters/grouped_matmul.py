"""A product of each group of rows with its own weight, where groups may be empty.

The contract supplies the golden, the inputs and the hard cases: `kassay check` this file after each change.
"""

import torch
import triton
import triton.language as tl

from kassay import contracts

CONTRACT = contracts.grouped_matmul(lengths="counts")
BLOCK, BLOCK_K = 32, 32


@triton.jit(do_not_specialize=["n", "k"])
def grouped_kernel(a_ptr, b_ptr, counts_ptr, out_ptr, n, k, BLOCK: tl.constexpr, BLOCK_K: tl.constexpr):
    group = tl.program_id(0)
    cols = (tl.program_id(1).to(tl.int64) * BLOCK + tl.arange(0, BLOCK))[None, :]
    first = 0
    for earlier in range(group):
        first += tl.load(counts_ptr + earlier)
    end = first + tl.load(counts_ptr + group)
    weight_ptr = b_ptr + group.to(tl.int64) * k * n
    for tile in range(first, end, BLOCK):  # Tiles start anew in each group, so none spans two.
        rows = (tile + tl.arange(0, BLOCK)).to(tl.int64)[:, None]
        acc = tl.zeros((BLOCK, BLOCK), tl.float32)
        for start in range(0, k, BLOCK_K):
            ks = (start + tl.arange(0, BLOCK_K)).to(tl.int64)
            a = tl.load(a_ptr + rows * k + ks, mask=(rows < end) & (ks < k), other=0.0)
            b = tl.load(weight_ptr + ks[:, None] * n + cols, mask=(ks[:, None] < k) & (cols < n), other=0.0)
            acc += tl.dot(a, b)
        tl.store(out_ptr + rows * n + cols, acc, mask=(rows < end) & (cols < n))


def custom_op(a, b, groups):
    a, b, groups = a.contiguous(), b.contiguous(), groups.contiguous()
    count, k, n = b.shape
    out = torch.empty(len(a), n, dtype=a.dtype, device=a.device)
    grouped_kernel[(count, triton.cdiv(n, BLOCK))](a, b, groups, out, n, k, BLOCK, BLOCK_K)
    return out
