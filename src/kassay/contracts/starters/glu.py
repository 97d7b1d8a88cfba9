"""SwiGLU fused with its two projections, which are the halves of one weight.

The contract supplies the golden, the inputs and the hard cases: `kassay check` this file after each change.
"""

import torch
import triton
import triton.language as tl

from kassay import contracts

CONTRACT = contracts.glu(pairing="halves", activation="silu")
BLOCK, BLOCK_K = 32, 32


@triton.jit(do_not_specialize=["m", "n", "k"])
def glu_kernel(x_ptr, w_ptr, out_ptr, m, n, k, BLOCK: tl.constexpr, BLOCK_K: tl.constexpr):
    rows = (tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK))[:, None]
    cols = (tl.program_id(1).to(tl.int64) * BLOCK + tl.arange(0, BLOCK))[None, :]
    first, second = tl.zeros((BLOCK, BLOCK), tl.float32), tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, k, BLOCK_K):
        ks = (start + tl.arange(0, BLOCK_K)).to(tl.int64)
        x = tl.load(x_ptr + rows * k + ks, mask=(rows < m) & (ks < k), other=0.0)
        w_rows, inside = w_ptr + ks[:, None] * 2 * n, (ks[:, None] < k) & (cols < n)
        first += tl.dot(x, tl.load(w_rows + cols, mask=inside, other=0.0))
        second += tl.dot(x, tl.load(w_rows + n + cols, mask=inside, other=0.0))
    tl.store(out_ptr + rows * n + cols, first * tl.sigmoid(first) * second, mask=(rows < m) & (cols < n))


def custom_op(x, w):
    x, w = x.contiguous(), w.contiguous()
    (m, k), n = x.shape, w.shape[1] // 2
    out = torch.empty(m, n, dtype=x.dtype, device=x.device)
    glu_kernel[(triton.cdiv(m, BLOCK), triton.cdiv(n, BLOCK))](x, w, out, m, n, k, BLOCK, BLOCK_K)
    return out
