"""RMSNorm with a residual in bfloat16: casts, nested expressions, and one name used again and again."""

import pypto
import torch

from operator_api import OperatorCase

DTYPE = torch.bfloat16
TILE, WIDTH, EPS = 8, 64, 1e-5


def make_cases(runtime):
    return [OperatorCase(((27, WIDTH), (27, WIDTH), (1, WIDTH)), {"ROWS": 27})]


def golden(x, residual, gamma):
    hidden = x.float() + residual.float()
    variance = hidden.pow(2).mean(-1, keepdim=True)
    return (hidden * torch.rsqrt(variance + EPS) * gamma.float()).to(x.dtype)


@pypto.frontend.jit()
def kernel(
    x: pypto.Tensor([pypto.DYNAMIC, WIDTH], pypto.DT_BF16),
    residual: pypto.Tensor([pypto.DYNAMIC, WIDTH], pypto.DT_BF16),
    gamma: pypto.Tensor([1, WIDTH], pypto.DT_BF16),
    out: pypto.Tensor([pypto.DYNAMIC, WIDTH], pypto.DT_BF16),
    eps: float,
):
    rows = x.shape[0]
    pypto.set_vec_tile_shapes(TILE, WIDTH)
    for start in pypto.loop(0, rows, TILE):
        valid = [(rows - start).min(TILE), WIDTH]
        a = pypto.cast(pypto.view(x, [TILE, WIDTH], [start, 0], valid_shape=valid), pypto.DT_FP32)
        b = pypto.cast(pypto.view(residual, [TILE, WIDTH], [start, 0], valid_shape=valid), pypto.DT_FP32)
        a = a + b
        t = pypto.sum(a * a, -1, keepdim=True)
        t = t * (1.0 / WIDTH)
        t = pypto.sqrt(t + eps)
        a = a / t
        a *= pypto.cast(gamma, pypto.DT_FP32)
        out[start:, :] = pypto.cast(a, pypto.DT_BF16)


def custom_op(x, residual, gamma):
    out = torch.empty_like(x)
    kernel(x, residual, gamma, out, EPS)
    return out
