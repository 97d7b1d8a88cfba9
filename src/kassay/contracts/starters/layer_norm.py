"""Layer norm over rows of any width.

The contract supplies the golden, the inputs and the hard cases: `kassay check` this file after each change.
"""

import torch
import triton
import triton.language as tl

from kassay import contracts

CONTRACT = contracts.layer_norm(eps=1e-5)
BLOCK = 128


@triton.jit(do_not_specialize=["width"])
def layer_norm_kernel(x_ptr, weight_ptr, bias_ptr, out_ptr, width, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    sums, squares = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    for start in range(0, width, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * width + cols, mask=cols < width, other=0.0).to(tl.float32)
        sums += x
    mean = tl.sum(sums, axis=0) / width
    for start in range(0, width, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * width + cols, mask=cols < width, other=0.0).to(tl.float32)
        centred = tl.where(cols < width, x - mean, 0.0)  # Or else each lane past the end would be -mean.
        squares += centred * centred
    deviation = tl.sqrt(tl.sum(squares, axis=0) / width + eps)
    for start in range(0, width, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * width + cols, mask=cols < width, other=0.0).to(tl.float32)
        weight = tl.load(weight_ptr + cols, mask=cols < width, other=0.0)
        bias = tl.load(bias_ptr + cols, mask=cols < width, other=0.0)
        tl.store(out_ptr + row * width + cols, (x - mean) / deviation * weight + bias, mask=cols < width)


def custom_op(x, weight, bias):
    x = x.contiguous()
    out = torch.empty_like(x)
    layer_norm_kernel[(len(x),)](x, weight.contiguous(), bias.contiguous(), out, x.shape[1], CONTRACT.eps, BLOCK)
    return out
