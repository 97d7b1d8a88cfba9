"""A split-K product with int8 weights, whose epilogue waits for the whole sum.

The contract supplies the golden, the inputs and the hard cases: `kassay check` this file after each change.
"""

import torch
import triton
import triton.language as tl

from kassay import contracts

CONTRACT = contracts.matmul(split_k=4, dequant="group", offset="add", bias="per_column", activation="relu")
BLOCK, BLOCK_K = 32, 32


@triton.jit(do_not_specialize=["m", "n", "k"])
def partial_kernel(
    a_ptr, b_ptr, scale_ptr, offset_ptr, parts_ptr, m, n, k,
    GROUP: tl.constexpr, SPLITS: tl.constexpr, BLOCK: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    rows = (tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK))[:, None]
    cols = (tl.program_id(1).to(tl.int64) * BLOCK + tl.arange(0, BLOCK))[None, :]
    split = tl.program_id(2)
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(split * BLOCK_K, k, SPLITS * BLOCK_K):
        ks = (start + tl.arange(0, BLOCK_K)).to(tl.int64)
        inside, groups = (ks[:, None] < k) & (cols < n), ks[:, None] // GROUP * n + cols
        a = tl.load(a_ptr + rows * k + ks, mask=(rows < m) & (ks < k), other=0.0)
        codes = tl.load(b_ptr + ks[:, None] * n + cols, mask=inside, other=0).to(a.dtype)
        scale = tl.load(scale_ptr + groups, mask=inside, other=0.0)
        offset = tl.load(offset_ptr + groups, mask=inside, other=0.0)
        acc += tl.dot(a, (codes + offset) * scale)
    tl.store(parts_ptr + (rows * n + cols) * SPLITS + split, acc, mask=(rows < m) & (cols < n))


@triton.jit(do_not_specialize=["count", "n"])
def epilogue_kernel(parts_ptr, bias_ptr, out_ptr, count, n, SPLITS: tl.constexpr, BLOCK: tl.constexpr):
    places = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    parts = tl.load(parts_ptr + places[:, None] * SPLITS + tl.arange(0, SPLITS), places[:, None] < count, other=0.0)
    bias = tl.load(bias_ptr + places % n)
    tl.store(out_ptr + places, tl.maximum(tl.sum(parts, axis=1) + bias, 0.0), mask=places < count)


def custom_op(a, b, b_scale, b_offset, bias):
    a, b, b_scale, b_offset, bias = (each.contiguous() for each in (a, b, b_scale, b_offset, bias))
    (m, k), n, splits = a.shape, b.shape[1], CONTRACT.split_k
    parts, out = a.new_empty(m, n, splits, dtype=torch.float32), a.new_empty(m, n)
    partial_kernel[(triton.cdiv(m, BLOCK), triton.cdiv(n, BLOCK), splits)](
        a, b, b_scale, b_offset, parts, m, n, k, CONTRACT.group_size, splits, BLOCK, BLOCK_K
    )
    epilogue_kernel[(triton.cdiv(m * n, 256),)](parts, bias, out, m * n, n, splits, 256)
    return out
