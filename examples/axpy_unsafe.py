"""2x + y, as a launch plan. It is `unsafe`: the store has no mask, so the last block writes past the output."""

import torch
import triton
import triton.language as tl

from operator_api import LaunchPlan, OperatorCase

OPERATOR_NAME = "axpy"
DTYPE = torch.float32


def make_cases(runtime):
    return [OperatorCase(input_shapes=((n,), (n,)), labels={"N": n}) for n in (1024, 1000)]


def golden(x, y):
    return 2 * x + y


@triton.jit
def axpy_kernel(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < n, other=0.0)
    y = tl.load(y_ptr + offsets, mask=offsets < n, other=0.0)
    tl.store(out_ptr + offsets, 2 * x + y)


def build_plan(context):
    x, y = context.inputs.args
    n = context.label("N")
    out = context.empty((n,), dtype=x.dtype)
    return LaunchPlan(launch=lambda: axpy_kernel[(triton.cdiv(n, 256),)](x, y, out, n, BLOCK=256), outputs=out)
