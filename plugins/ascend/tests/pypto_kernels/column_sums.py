"""Sums of squares by column: Python's own loop inside pypto's, and out.move of the accumulator."""

import pypto
import torch

from operator_api import OperatorCase

DTYPE = torch.float32
TILE, WIDTH = 8, 32


def make_cases(runtime):
    return [OperatorCase(((48, WIDTH),), {"ROWS": 48})]


def golden(x):
    return (x * x).sum(0, keepdim=True)


@pypto.frontend.jit()
def kernel(x: pypto.Tensor([pypto.DYNAMIC, WIDTH], pypto.DT_FP32), out: pypto.Tensor([1, WIDTH], pypto.DT_FP32)):
    pypto.set_vec_tile_shapes(TILE, WIDTH)
    y = pypto.full([1, WIDTH], 0.0, pypto.DT_FP32)
    for i in pypto.loop(x.shape[0] // (2 * TILE)):
        for half in range(2):
            tile = pypto.view(x, [TILE, WIDTH], [(2 * i + half) * TILE, 0])
            square = tile * tile
            y[:] = y + pypto.sum(square, 0, keepdim=True)
    out.move(y)


def custom_op(x):
    out = x.new_empty((1, WIDTH))
    kernel(x, out)
    return out
