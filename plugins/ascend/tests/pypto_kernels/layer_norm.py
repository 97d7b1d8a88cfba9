"""LayerNorm on whole tensors, with no loop and with out.move, against torch's own layer_norm."""

import pypto
import torch

from operator_api import OperatorCase

DTYPE = torch.float32
ROWS, WIDTH = 12, 48


def make_cases(runtime):
    return [OperatorCase(((ROWS, WIDTH), (WIDTH,), (WIDTH,)))]


def golden(x, gamma, beta):
    return torch.nn.functional.layer_norm(x, (WIDTH,), gamma, beta, 1e-3)


@pypto.frontend.jit
def kernel(
    x: pypto.Tensor([ROWS, WIDTH], pypto.DT_FP32),
    gamma: pypto.Tensor([WIDTH], pypto.DT_FP32),
    beta: pypto.Tensor([WIDTH], pypto.DT_FP32),
    out: pypto.Tensor([ROWS, WIDTH], pypto.DT_FP32),
):
    pypto.set_vec_tile_shapes(8, 16)
    mu = x.sum(-1, keepdim=True) / WIDTH
    centred = x - mu
    squares = (centred * centred).sum(-1, keepdim=True)
    spread = squares / WIDTH
    sigma = pypto.sqrt(spread + 1e-3)
    unit = centred / sigma
    scaled = unit * pypto.reshape(gamma, [1, WIDTH])
    out.move(scaled + pypto.reshape(beta, [1, WIDTH]))


def custom_op(x, gamma, beta):
    out = torch.empty_like(x)
    kernel(x, gamma, beta, out)
    return out
