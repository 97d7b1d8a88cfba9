"""RMS norm over rows of any width.

The contract supplies the golden, the inputs and the hard cases: `kassay check` this file after each change.
"""

import torch
import triton
import triton.language as tl

from kassay import contracts

CONTRACT = contracts.rms_norm(eps=1e-6)
BLOCK = 128


@triton.jit(do_not_specialize=["width"])
def rms_norm_kernel(x_ptr, weight_ptr, out_ptr, width, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, width, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * width + cols, mask=cols < width, other=0.0).to(tl.float32)
        squares += x * x
    deviation = tl.sqrt(tl.sum(squares, axis=0) / width + eps)
    for start in range(0, width, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * width + cols, mask=cols < width, other=0.0).to(tl.float32)
        weight = tl.load(weight_ptr + cols, mask=cols < width, other=0.0)
        tl.store(out_ptr + row * width + cols, x / deviation * weight, mask=cols < width)


def custom_op(x, weight):
    x = x.contiguous()
    out = torch.empty_like(x)
    rms_norm_kernel[(len(x),)](x, weight.contiguous(), out, x.shape[1], CONTRACT.eps, BLOCK)
    return out
