"""A rotary embedding on three dimensions: halves by slices, concat, and a loop that pypto unrolls."""

import pypto
import torch

from operator_api import OperatorCase

DTYPE = torch.float32
HEADS, DIM, HALF = 4, 32, 16
FP32 = pypto.DT_FP32


def make_cases(runtime):
    return [OperatorCase(((7, HEADS, DIM), (7, 1, HALF), (7, 1, HALF)), {"TOKENS": 7})]


def golden(x, cos, sin):
    even, odd = x.chunk(2, -1)
    return torch.cat((even * cos - odd * sin, odd * cos + even * sin), -1)


@pypto.frontend.jit()
def kernel(
    x: pypto.Tensor([pypto.DYNAMIC, HEADS, DIM], FP32),
    cos: pypto.Tensor([pypto.DYNAMIC, 1, HALF], FP32),
    sin: pypto.Tensor([pypto.DYNAMIC, 1, HALF], FP32),
    out: pypto.Tensor([pypto.DYNAMIC, HEADS, DIM], FP32),
):
    pypto.set_vec_tile_shapes(1, HEADS, DIM)
    for t, count in pypto.loop_unroll(x.shape[0], unroll_list=[2, 1]):
        c = pypto.view(cos, [count, 1, HALF], [t, 0, 0])
        s = pypto.view(sin, [count, 1, HALF], [t, 0, 0])
        lo = pypto.view(x, [count, HEADS, HALF], [t, 0, 0])
        hi = pypto.view(x, [count, HEADS, HALF], [t, 0, HALF])
        front = lo * c - hi * s
        back = hi * c + lo * s
        pypto.assemble(pypto.concat([front, back], -1), [t, 0, 0], out)


def custom_op(x, cos, sin):
    out = torch.empty_like(x)
    kernel(x, cos, sin, out)
    return out
