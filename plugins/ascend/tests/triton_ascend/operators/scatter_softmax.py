"""A softmax of each row, sent to the row that an index names, from blocks of 6 by 120."""

import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl

from operator_api import LaunchPlan, OperatorCase

DTYPE = torch.float32


def make_cases(runtime):
    return [OperatorCase(((20, 100),), {"ROWS": 20})]


def input_factory(case, runtime):
    (shape,) = case.input_shapes
    return torch.randn(shape).npu(), torch.randperm(shape[0], device=runtime.device).int()


def golden(x, places):
    return torch.zeros_like(x).index_copy(0, places.long(), torch.softmax(x, dim=1))


@triton.jit
def kernel(x_ptr, places_ptr, out_ptr, rows, width, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    start = tl.program_id(0) * ROWS
    row = start + tl.arange(0, ROWS)
    column = tl.arange(0, BLOCK)
    inside = (row[:, None] < rows) & (column[None, :] < width)
    x = tl.load(x_ptr + row[:, None] * width + column[None, :], mask=inside, care_padding=False)
    x = tl.where(column[None, :] < width, x, -float("inf"))
    top = tl.max(x, axis=1)
    powers = tl.exp(x - top[:, None])
    total = tl.sum(powers, axis=1)
    result = powers / total[:, None]
    places = tl.load(places_ptr + row, mask=row < rows)
    for i in range(tl.minimum(ROWS, rows - start)):
        place = tl.get_element(places, (i,))
        line = tl.extract_slice(result, (i, 0), (1, BLOCK), (1, 1))
        tl.store(out_ptr + place * width + column[None, :], line, mask=column[None, :] < width)


def build_plan(context):
    x, places = (each.contiguous() for each in context.inputs.args)
    rows, width = x.shape
    out = context.empty(x.shape, dtype=x.dtype)
    block = triton.cdiv(width, 24) * 24
    return LaunchPlan(lambda: kernel[(triton.cdiv(rows, 6),)](x, places, out, rows, width, 6, block), out)
