"""Int8 by token: a helper with two results, a chain of casts, two outputs and a ragged tail."""

import pypto
import torch

from operator_api import OperatorCase

DTYPE = torch.bfloat16
STEP, HIDDEN = 8, 64


def make_cases(runtime):
    return [OperatorCase(((21, HIDDEN), (1, HIDDEN)), {"TOKENS": 21})]


def golden(x, smooth):
    y = x.float() * smooth.float()
    scale = y.abs().amax(-1, keepdim=True) / 127
    return torch.round(y / scale).to(torch.int8), scale


def to_codes(wide):
    magnitude = pypto.abs(wide)
    top = pypto.amax(magnitude, -1, True)
    unit = pypto.div(top, 127.0)
    stretched = pypto.div(wide, unit)
    whole = pypto.cast(stretched, pypto.DT_INT32, pypto.CastMode.CAST_RINT)
    half = pypto.cast(whole, pypto.DT_FP16)
    return pypto.cast(half, pypto.DT_INT8, pypto.CastMode.CAST_TRUNC), unit


@pypto.frontend.jit()
def kernel(
    hidden: pypto.Tensor([pypto.DYNAMIC, HIDDEN], pypto.DT_BF16),
    factors: pypto.Tensor([1, HIDDEN], pypto.DT_BF16),
    codes: pypto.Tensor([pypto.DYNAMIC, HIDDEN], pypto.DT_INT8),
    units: pypto.Tensor([pypto.DYNAMIC, 1], pypto.DT_FP32),
):
    count = hidden.shape[0]
    pypto.set_vec_tile_shapes(STEP, HIDDEN)
    for t in pypto.loop((count + STEP - 1) // STEP, name="tokens", idx_name="t"):
        first = t * STEP
        end = pypto.min(first + STEP, count)
        piece = pypto.view(hidden, [STEP, HIDDEN], [first, 0], valid_shape=[end - first, HIDDEN])
        evened = pypto.mul(pypto.cast(piece, pypto.DT_FP32), pypto.cast(factors, pypto.DT_FP32))
        q, s = to_codes(evened)
        pypto.assemble(q, [first, 0], codes)
        pypto.assemble(s, [first, 0], units)


def custom_op(x, smooth):
    codes, units = torch.empty_like(x, dtype=torch.int8), x.new_empty((len(x), 1), dtype=torch.float32)
    kernel(x, smooth, codes, units)
    return codes, units
