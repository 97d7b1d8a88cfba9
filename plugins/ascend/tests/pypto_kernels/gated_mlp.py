"""A gated MLP in bfloat16 as two kernels, with a plain helper, an inlined one, and a step on the host."""

import pypto
import torch

from operator_api import OperatorCase

DTYPE = torch.bfloat16
TILE, WIDTH, INNER = 16, 32, 64
BF16, FP32 = pypto.DT_BF16, pypto.DT_FP32


def make_cases(runtime):
    return [OperatorCase(((37, WIDTH), (WIDTH, INNER), (WIDTH, INNER), (INNER, WIDTH)), {"ROWS": 37})]


def golden(x, w_gate, w_up, w_down):
    hidden = torch.nn.functional.silu(x.float() @ w_gate.float()) * (x.float() @ w_up.float())
    return (hidden.bfloat16().float() @ w_down.float()).to(x.dtype) * 0.5


def swish(z):
    decay = pypto.exp(z * -1.0)
    denominator = decay + 1.0
    return z / denominator


@pypto.frontend.function
def store(value: pypto.Tensor([], FP32), target: pypto.Tensor([], BF16), row):
    narrow = pypto.cast(value, BF16)
    pypto.assemble(narrow, [row, 0], target)


@pypto.frontend.jit()
def expand(
    x: pypto.Tensor([pypto.DYNAMIC, WIDTH], BF16),
    w_gate: pypto.Tensor([WIDTH, INNER], BF16),
    w_up: pypto.Tensor([WIDTH, INNER], BF16),
    mid: pypto.Tensor([pypto.DYNAMIC, INNER], BF16),
):
    pypto.set_vec_tile_shapes(TILE, INNER)
    pypto.set_cube_tile_shapes([16, 16], [32, 32], [32, 32])
    for i in pypto.loop((x.shape[0] + TILE - 1) // TILE):
        rows = x[i * TILE : (i + 1) * TILE, :]
        g = pypto.matmul(rows, w_gate, FP32)
        u = pypto.matmul(rows, w_up, FP32)
        product = swish(g) * u
        store(product, mid, i * TILE)


@pypto.frontend.jit()
def contract(
    mid: pypto.Tensor([pypto.DYNAMIC, INNER], BF16),
    w_down: pypto.Tensor([INNER, WIDTH], BF16),
    out: pypto.Tensor([pypto.DYNAMIC, WIDTH], BF16),
):
    pypto.set_vec_tile_shapes(TILE, WIDTH)
    pypto.set_cube_tile_shapes([16, 16], [32, 32], [32, 32])
    for j in pypto.loop((mid.shape[0] + TILE - 1) // TILE):
        block = pypto.view(mid, [TILE, INNER], [j * TILE, 0])
        y = pypto.matmul(block, w_down, FP32)
        store(y, out, j * TILE)


def custom_op(x, w_gate, w_up, w_down):
    mid = x.new_empty((len(x), INNER))
    expand(x, w_gate, w_up, mid)
    out = torch.empty_like(x)
    contract(mid, w_down, out)
    return out * 0.5
