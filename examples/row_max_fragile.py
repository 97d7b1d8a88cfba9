"""The largest value of each row. It is `fragile`: the padding is zero, which beats a row of negative values."""

import torch
import triton
import triton.language as tl

from operator_api import OperatorCase

OPERATOR_NAME = "row_max"
DTYPE = torch.float32


def make_cases(runtime):
    return [OperatorCase(input_shapes=((16, width),), labels={"ROWS": 16, "WIDTH": width}) for width in (64, 100)]


def golden(x):
    return x.amax(dim=1)


@triton.jit
def row_max_kernel(x_ptr, out_ptr, width, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * width + cols, mask=cols < width, other=0.0)
    tl.store(out_ptr + row, tl.max(x, axis=0))


def custom_op(x):
    x = x.contiguous()
    rows, width = x.shape
    out = x.new_empty(rows)
    row_max_kernel[(rows,)](x, out, width, BLOCK=triton.next_power_of_2(width))
    return out
