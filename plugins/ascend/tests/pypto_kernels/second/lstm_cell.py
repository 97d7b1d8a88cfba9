"""An LSTM cell: views of a computed tile, like ops on several branches, two outputs and a ragged tail."""

import pypto
import torch

from operator_api import OperatorCase

DTYPE = torch.float16
STEP, UNITS = 8, 16


def make_cases(runtime):
    return [OperatorCase(((19, 4 * UNITS), (19, UNITS)), {"BATCH": 19})]


def golden(gates, c):
    i, f, g, o = gates.float().chunk(4, -1)
    c_next = torch.sigmoid(f + 1.0) * c.float() + torch.sigmoid(i) * torch.tanh(g)
    h_next = torch.sigmoid(o) * torch.tanh(c_next)
    return h_next.to(c.dtype), c_next.to(c.dtype)


def squash(z):
    return pypto.sigmoid(z * 2.0) * 2.0 - 1.0


@pypto.frontend.jit()
def kernel(
    packed: pypto.Tensor([pypto.DYNAMIC, 4 * UNITS], pypto.DT_FP16),
    memory: pypto.Tensor([pypto.DYNAMIC, UNITS], pypto.DT_FP16),
    shown: pypto.Tensor([pypto.DYNAMIC, UNITS], pypto.DT_FP16),
    kept: pypto.Tensor([pypto.DYNAMIC, UNITS], pypto.DT_FP16),
):
    pypto.set_vec_tile_shapes(STEP, 4 * UNITS)
    for at in pypto.loop(0, packed.shape[0], STEP):
        live = (packed.shape[0] - at).min(STEP)
        four = pypto.cast(pypto.view(packed, [STEP, 4 * UNITS], [at, 0], valid_shape=[live, 4 * UNITS]), pypto.DT_FP32)
        old = pypto.cast(pypto.view(memory, [STEP, UNITS], [at, 0], valid_shape=[live, UNITS]), pypto.DT_FP32)
        admit = pypto.sigmoid(pypto.view(four, [STEP, UNITS], [0, 0]))
        retain = pypto.sigmoid(pypto.view(four, [STEP, UNITS], [0, UNITS]) + 1.0)
        fresh = squash(pypto.view(four, [STEP, UNITS], [0, 2 * UNITS]))
        reveal = pypto.sigmoid(pypto.view(four, [STEP, UNITS], [0, 3 * UNITS]))
        new = retain * old + admit * fresh
        visible = reveal * squash(new)
        pypto.assemble(pypto.cast(visible, pypto.DT_FP16), [at, 0], shown)
        pypto.assemble(pypto.cast(new, pypto.DT_FP16), [at, 0], kept)


def custom_op(gates, c):
    h_next, c_next = torch.empty_like(c), torch.empty_like(c)
    kernel(gates, c, h_next, c_next)
    return h_next, c_next
