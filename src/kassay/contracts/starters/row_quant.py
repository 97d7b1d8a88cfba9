"""int8 codes with one scale for each row, in two passes so that a row may have any width.

The contract supplies the golden, the inputs and the hard cases: `kassay check` this file after each change.
"""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from kassay import contracts

CONTRACT = contracts.row_quant()
BLOCK = 128


@triton.jit(do_not_specialize=["width"])
def row_quant_kernel(x_ptr, codes_ptr, scale_ptr, width, floor, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    largest = 0.0
    for start in range(0, width, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * width + cols, mask=cols < width, other=0.0).to(tl.float32)
        largest = tl.maximum(largest, tl.max(tl.abs(x), axis=0))
    scale = tl.maximum(largest, floor) / 127.0
    for start in range(0, width, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * width + cols, mask=cols < width, other=0.0).to(tl.float32)
        tl.store(codes_ptr + row * width + cols, libdevice.rint(x / scale).to(tl.int8), mask=cols < width)
    tl.store(scale_ptr + row, scale)


def custom_op(x):
    x = x.contiguous()
    codes, scale = torch.empty_like(x, dtype=torch.int8), x.new_empty(len(x), dtype=torch.float32)
    row_quant_kernel[(len(x),)](x, codes, scale, x.shape[1], CONTRACT.floor, BLOCK)
    return codes, scale
