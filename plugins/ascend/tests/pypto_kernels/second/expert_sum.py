"""A weighted sum of experts: an accumulator that is_loop_begin starts and is_loop_end stores, in bfloat16."""

import pypto
import torch

from operator_api import OperatorCase

DTYPE = torch.bfloat16
ROWS, WIDTH, EXPERTS = 16, 32, 3


def make_cases(runtime):
    return [OperatorCase(((32, WIDTH), (EXPERTS * WIDTH, WIDTH), (32, EXPERTS)), {"TOKENS": 32})]


def golden(x, w, gates):
    each = torch.einsum("tk,ekn->ten", x.float(), w.float().view(EXPERTS, WIDTH, WIDTH))
    return (each.relu() * gates.float().sigmoid()[:, :, None]).sum(1).to(x.dtype)


@pypto.frontend.jit()
def kernel(
    tokens: pypto.Tensor([pypto.DYNAMIC, WIDTH], pypto.DT_BF16),
    stack: pypto.Tensor([EXPERTS * WIDTH, WIDTH], pypto.DT_BF16),
    routing: pypto.Tensor([pypto.DYNAMIC, EXPERTS], pypto.DT_BF16),
    merged: pypto.Tensor([pypto.DYNAMIC, WIDTH], pypto.DT_BF16),
):
    pypto.set_vec_tile_shapes(ROWS, WIDTH)
    pypto.set_cube_tile_shapes([16, 16], [32, 32], [32, 32])
    for b in pypto.loop(tokens.shape[0] // ROWS, name="blocks", idx_name="b"):
        total = pypto.tensor([ROWS, WIDTH], pypto.DT_FP32, "total")
        for e in pypto.loop(EXPERTS, name="experts", idx_name="e"):
            rows = tokens[b * ROWS : (b + 1) * ROWS, :]
            matrix = pypto.view(stack, [WIDTH, WIDTH], [e * WIDTH, 0])
            opening = pypto.view(routing, [ROWS, 1], [b * ROWS, e])
            share = pypto.sigmoid(pypto.cast(opening, pypto.DT_FP32))
            fired = pypto.maximum(pypto.matmul(rows, matrix, pypto.DT_FP32), 0.0)
            term = fired * share
            if pypto.is_loop_begin(e):
                total[:] = term
            else:
                total[:] = total + term
            if pypto.is_loop_end(e):
                merged[b * ROWS :, :] = pypto.cast(total, pypto.DT_BF16)


def custom_op(x, w, gates):
    out = torch.empty_like(x)
    kernel(x, w, gates, out)
    return out
