"""A softmax over each row. It is right: `kassay check examples/softmax.py` passes."""

import torch
import triton
import triton.language as tl

from operator_api import OperatorCase

OPERATOR_NAME = "softmax"
DTYPE = torch.float16


def make_cases(runtime):
    return [
        OperatorCase(input_shapes=((rows, width),), labels={"ROWS": rows, "WIDTH": width})
        for rows, width in ((8, 128), (33, 1000))
    ]


def golden(x):
    return torch.softmax(x.float(), dim=1).to(x.dtype)


@triton.jit
def softmax_kernel(x_ptr, out_ptr, width, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    inside = cols < width
    x = tl.load(x_ptr + row * width + cols, mask=inside, other=-float("inf")).to(tl.float32)
    weights = tl.exp(x - tl.max(x, axis=0))
    tl.store(out_ptr + row * width + cols, weights / tl.sum(weights, axis=0), mask=inside)


def custom_op(x):
    x = x.contiguous()
    rows, width = x.shape
    out = torch.empty_like(x)
    softmax_kernel[(rows,)](x, out, width, BLOCK=triton.next_power_of_2(width))
    return out
