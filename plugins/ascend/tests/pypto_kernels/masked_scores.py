"""A kernel from a factory: a bound that comes from data, a mask, a transpose, and a workspace between two loops."""

import pypto as pto
import torch
from pypto import exp

from operator_api import InputBundle, OperatorCase

TILE, DIM = 8, 16


def make_cases(runtime):
    return [OperatorCase(labels={"ROWS": 24})]


def input_factory(case, runtime):
    x, keys = torch.randn(24, DIM, device=runtime.device), torch.randn(32, DIM, device=runtime.device)
    return InputBundle((x, keys, torch.tensor([3], dtype=torch.int32, device=runtime.device)))


def golden(x, keys, tiles):
    logits = x @ keys.T
    kept = torch.where(logits > 0, logits, logits * 0.1)
    return torch.exp(kept * 0.125)


def make_kernel(slope):
    @pto.frontend.jit()
    def kernel(
        x: pto.Tensor([24, DIM], pto.DT_FP32),
        keys: pto.Tensor([32, DIM], pto.DT_FP32),
        tiles: pto.Tensor([1], pto.DT_INT32),
        out: pto.Tensor([24, 32], pto.DT_FP32),
    ):
        pto.set_vec_tile_shapes(TILE, 32)
        pto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
        workspace = pto.tensor([24, 32], pto.DT_FP32)
        for i in pto.loop(tiles[0], unroll_list=[2]):
            block = pto.view(x, [TILE, DIM], [i * TILE, 0])
            dots = pto.matmul(block, pto.transpose(keys, 0, 1), pto.DT_FP32)
            positive = pto.gt(dots, 0.0)
            leaky = pto.where(positive, dots, dots * slope)
            pto.assemble(leaky, [i * TILE, 0], workspace)
        for j in pto.loop(3):
            part = pto.view(workspace, [TILE, 32], [j * TILE, 0])
            out[j * TILE : (j + 1) * TILE, :] = exp(part * 0.125)

    return kernel


def custom_op(x, keys, tiles):
    out = x.new_empty((24, 32))
    make_kernel(0.1)(x, keys, tiles, out)
    return out
