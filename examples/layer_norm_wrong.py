"""A layer norm that forgets its padding. In float16 the error is close to the rounding noise."""

import torch
import triton
import triton.language as tl

from operator_api import OperatorCase

OPERATOR_NAME = "layer_norm"
DTYPE = torch.float16


def make_cases(runtime):
    return [OperatorCase(input_shapes=((5, 100),), labels={"ROWS": 5, "WIDTH": 100})]


def golden(x):
    return torch.nn.functional.layer_norm(x, x.shape[1:])


@triton.jit
def layer_norm_kernel(x_ptr, out_ptr, width, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    inside = cols < width
    x = tl.load(x_ptr + row * width + cols, mask=inside, other=0.0).to(tl.float32)
    mean = tl.sum(x, axis=0) / width
    centred = x - mean
    variance = tl.sum(centred * centred, axis=0) / width
    tl.store(out_ptr + row * width + cols, centred * tl.rsqrt(variance + 1e-5), mask=inside)


def custom_op(x):
    rows, width = x.shape
    out = torch.empty_like(x)
    layer_norm_kernel[(rows,)](x, out, width, BLOCK=triton.next_power_of_2(width))
    return out
