"""A matmul and a softmax over ragged row tiles, under the golden's own names."""

import pypto
import torch

from operator_api import OperatorCase

OPERATOR_NAME = "projected_softmax"
DTYPE = torch.float32
TILE, WIDTH = 16, 32


def make_cases(runtime):
    return [OperatorCase(input_shapes=((40, WIDTH), (WIDTH, WIDTH)), labels={"ROWS": 40})]


def golden(x, w):
    scores = x @ w
    scaled = scores * 0.25
    peak = scaled.amax(-1, keepdim=True)
    weights = torch.exp(scaled - peak)
    norm = weights.sum(-1, keepdim=True)
    return weights / norm


@pypto.frontend.jit()
def kernel(
    x: pypto.Tensor([pypto.DYNAMIC, WIDTH], pypto.DT_FP32),
    w: pypto.Tensor([WIDTH, WIDTH], pypto.DT_FP32),
    out: pypto.Tensor([pypto.DYNAMIC, WIDTH], pypto.DT_FP32),
):
    rows = x.shape[0]
    pypto.set_vec_tile_shapes(TILE, WIDTH)
    pypto.set_cube_tile_shapes([16, 16], [32, 32], [32, 32])
    for i in pypto.loop((rows + TILE - 1) // TILE, name="tiles", idx_name="i"):
        tile = pypto.view(x, [TILE, WIDTH], [i * TILE, 0], valid_shape=[(rows - i * TILE).min(TILE), WIDTH])
        scores = pypto.matmul(tile, w, pypto.DT_FP32)
        scaled = scores * 0.25
        peak = pypto.amax(scaled, -1, keepdim=True)
        weights = pypto.exp(scaled - peak)
        norm = pypto.sum(weights, -1, keepdim=True)
        result = weights / norm
        pypto.assemble(result, [i * TILE, 0], out)


def custom_op(x, w):
    out = torch.empty_like(x)
    kernel(x, w, out)
    return out
