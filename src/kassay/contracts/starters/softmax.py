"""An online softmax over rows of any width.

The contract supplies the golden, the inputs and the hard cases: `kassay check` this file after each change.
"""

import torch
import triton
import triton.language as tl

from kassay import contracts

CONTRACT = contracts.softmax()
BLOCK = 128


@triton.jit(do_not_specialize=["width"])
def softmax_kernel(x_ptr, out_ptr, width, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    maximum = -float("inf")
    total = 0.0
    for start in range(0, width, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * width + cols, mask=cols < width, other=-float("inf")).to(tl.float32)
        new_maximum = tl.maximum(maximum, tl.max(x, axis=0))
        # While all so far is -inf so is the maximum, and -inf minus -inf is NaN.
        shift = tl.where(new_maximum == -float("inf"), 0.0, new_maximum)
        total = total * tl.exp(maximum - shift) + tl.sum(tl.exp(x - shift), axis=0)
        maximum = new_maximum
    for start in range(0, width, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * width + cols, mask=cols < width, other=0.0).to(tl.float32)
        tl.store(out_ptr + row * width + cols, tl.exp(x - maximum) / total, mask=cols < width)


def custom_op(x):
    x = x.contiguous()
    out = torch.empty_like(x)
    softmax_kernel[(len(x),)](x, out, x.shape[1], BLOCK)
    return out
