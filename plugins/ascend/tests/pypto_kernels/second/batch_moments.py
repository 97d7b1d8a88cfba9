"""Batch norm in two kernels: sums carried by a loop, the variance from the mean square, and loop_unroll."""

import pypto
import torch

from operator_api import OperatorCase

DTYPE = torch.bfloat16
STEP, CHANNELS, COUNT = 8, 32, 40


def make_cases(runtime):
    return [OperatorCase(((COUNT, CHANNELS), (1, CHANNELS)), {"N": COUNT})]


def golden(x, gamma):
    var, mean = torch.var_mean(x.float(), 0, correction=0, keepdim=True)
    return ((x.float() - mean) * torch.rsqrt(var + 1e-5) * gamma.float()).to(x.dtype)


@pypto.frontend.jit()
def moments(
    data: pypto.Tensor([pypto.DYNAMIC, CHANNELS], pypto.DT_BF16),
    centre: pypto.Tensor([1, CHANNELS], pypto.DT_FP32),
    spread: pypto.Tensor([1, CHANNELS], pypto.DT_FP32),
):
    pypto.set_vec_tile_shapes(STEP, CHANNELS)
    s1 = pypto.full([1, CHANNELS], 0.0, pypto.DT_FP32)
    s2 = pypto.full([1, CHANNELS], 0.0, pypto.DT_FP32)
    for j in pypto.loop(data.shape[0] // STEP):
        chunk = pypto.cast(pypto.view(data, [STEP, CHANNELS], [j * STEP, 0]), pypto.DT_FP32)
        s1[:] = s1 + pypto.sum(chunk, 0, keepdim=True)
        s2[:] = s2 + pypto.sum(chunk * chunk, 0, keepdim=True)
    mu = s1 / float(COUNT)
    sigma2 = s2 / float(COUNT) - mu * mu
    pypto.assemble(mu, [0, 0], centre)
    pypto.assemble(pypto.sqrt(sigma2 + 1e-5), [0, 0], spread)


@pypto.frontend.jit()
def normalise(
    data: pypto.Tensor([pypto.DYNAMIC, CHANNELS], pypto.DT_BF16),
    centre: pypto.Tensor([1, CHANNELS], pypto.DT_FP32),
    spread: pypto.Tensor([1, CHANNELS], pypto.DT_FP32),
    gain: pypto.Tensor([1, CHANNELS], pypto.DT_BF16),
    result: pypto.Tensor([pypto.DYNAMIC, CHANNELS], pypto.DT_BF16),
):
    pypto.set_vec_tile_shapes(STEP, CHANNELS)
    for at, size in pypto.loop_unroll(0, data.shape[0], 1, unroll_list=[16, 8]):
        part = pypto.cast(data[at : at + size, :], pypto.DT_FP32)
        moved = part - centre
        unit = moved / spread
        result[at:, :] = pypto.cast(unit * pypto.cast(gain, pypto.DT_FP32), pypto.DT_BF16)


def custom_op(x, gamma):
    centre, spread = (x.new_empty((1, CHANNELS), dtype=torch.float32) for _ in range(2))
    out = torch.empty_like(x)
    moments(x, centre, spread)
    normalise(x, centre, spread, gamma, out)
    return out
