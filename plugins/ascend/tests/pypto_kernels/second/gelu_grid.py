"""A biased GELU in its sigmoid form, over two loops that are both ragged, with tile sizes as arguments."""

import pypto
import torch

from operator_api import OperatorCase

DTYPE = torch.bfloat16


def make_cases(runtime):
    return [OperatorCase(((20, 72), (1, 72)), {"M": 20, "N": 72})]


def golden(x, bias):
    return torch.nn.functional.gelu(x.float() + bias.float(), approximate="tanh").to(x.dtype)


@pypto.frontend.jit()
def kernel(
    src: pypto.Tensor([pypto.DYNAMIC, pypto.DYNAMIC], pypto.DT_BF16),
    shift: pypto.Tensor([1, pypto.DYNAMIC], pypto.DT_BF16),
    dst: pypto.Tensor([pypto.DYNAMIC, pypto.DYNAMIC], pypto.DT_BF16),
    tall: int,
    wide: int,
):
    height, width = src.shape[0], src.shape[1]
    pypto.set_vec_tile_shapes(tall, wide)
    for r in pypto.loop((height + tall - 1) // tall):
        top = r * tall
        live_rows = (height - top).min(tall)
        for c in pypto.loop((width + wide - 1) // wide):
            left = c * wide
            live_columns = (width - left).min(wide)
            patch = pypto.view(src, [tall, wide], [top, left], valid_shape=[live_rows, live_columns])
            strip = pypto.view(shift, [1, wide], [0, left], valid_shape=[1, live_columns])
            u = pypto.cast(patch, pypto.DT_FP32) + pypto.cast(strip, pypto.DT_FP32)
            cube = u * u * u
            inner = u + cube * 0.044715
            decay = pypto.exp(inner * -1.5957691216)
            gated = u / (decay + 1.0)
            pypto.assemble(pypto.cast(gated, pypto.DT_BF16), [top, left], dst)


def custom_op(x, bias):
    out = torch.empty_like(x)
    kernel(x, bias, out, 8, 32)
    return out
