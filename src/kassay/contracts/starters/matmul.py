"""A matrix product with a bias and SiLU in its epilogue.

The contract supplies the golden, the inputs and the hard cases: `kassay check` this file after each change.
"""

import torch
import triton
import triton.language as tl

from kassay import contracts

CONTRACT = contracts.matmul(bias="per_column", activation="silu")
BLOCK, BLOCK_K = 32, 32


@triton.jit(do_not_specialize=["m", "n", "k"])
def matmul_kernel(a_ptr, b_ptr, bias_ptr, out_ptr, m, n, k, BLOCK: tl.constexpr, BLOCK_K: tl.constexpr):
    rows = (tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK))[:, None]
    cols = (tl.program_id(1).to(tl.int64) * BLOCK + tl.arange(0, BLOCK))[None, :]
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, k, BLOCK_K):
        ks = (start + tl.arange(0, BLOCK_K)).to(tl.int64)
        a = tl.load(a_ptr + rows * k + ks, mask=(rows < m) & (ks < k), other=0.0)
        b = tl.load(b_ptr + ks[:, None] * n + cols, mask=(ks[:, None] < k) & (cols < n), other=0.0)
        acc += tl.dot(a, b)
    bias = tl.load(bias_ptr + cols, mask=cols < n, other=0.0)
    out = (acc + bias) * tl.sigmoid(acc + bias)
    tl.store(out_ptr + rows * n + cols, out, mask=(rows < m) & (cols < n))


def custom_op(a, b, bias):
    a, b, bias = a.contiguous(), b.contiguous(), bias.contiguous()
    (m, k), n = a.shape, b.shape[1]
    out = torch.empty(m, n, dtype=a.dtype, device=a.device)
    matmul_kernel[(triton.cdiv(m, BLOCK), triton.cdiv(n, BLOCK))](a, b, bias, out, m, n, k, BLOCK, BLOCK_K)
    return out
