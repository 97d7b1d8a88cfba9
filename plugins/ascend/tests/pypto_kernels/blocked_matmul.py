"""A matmul with a bias and a ReLU: three nested loops, slices, an accumulator and a ragged K."""

import pypto
import torch

from operator_api import OperatorCase

DTYPE = torch.float16
TM, TN, TK = 16, 32, 32


def make_cases(runtime):
    return [OperatorCase(((32, 80), (80, 64), (1, 64)), {"M": 32, "K": 80, "N": 64})]


def golden(a, b, bias):
    return torch.relu(a.float() @ b.float() + bias.float()).to(a.dtype)


@pypto.frontend.jit()
def kernel(
    a: pypto.Tensor([pypto.DYNAMIC, pypto.DYNAMIC], pypto.DT_FP16),
    b: pypto.Tensor([pypto.DYNAMIC, pypto.DYNAMIC], pypto.DT_FP16),
    bias: pypto.Tensor([1, pypto.DYNAMIC], pypto.DT_FP16),
    out: pypto.Tensor([pypto.DYNAMIC, pypto.DYNAMIC], pypto.DT_FP16),
):
    pypto.set_vec_tile_shapes(TM, TN)
    pypto.set_cube_tile_shapes([16, 16], [32, 32], [32, 32])
    depth = a.shape[1]
    for m in pypto.loop(a.shape[0] // TM):
        for n in pypto.loop(b.shape[1] // TN):
            acc = pypto.full([TM, TN], 0.0, pypto.DT_FP32)
            for k in pypto.loop((depth + TK - 1) // TK):
                left = pypto.view(a, [TM, TK], [m * TM, k * TK])
                right = pypto.view(b, [TK, TN], [k * TK, n * TN])
                part = pypto.matmul(left, right, pypto.DT_FP32)
                acc[:] = acc + part
            shift = pypto.cast(bias[0:1, n * TN : n * TN + TN], pypto.DT_FP32)
            biased = acc + shift
            active = pypto.maximum(biased, 0.0)
            pypto.assemble(pypto.cast(active, pypto.DT_FP16), [m * TM, n * TN], out)


def custom_op(a, b, bias):
    out = a.new_empty((a.shape[0], b.shape[1]))
    kernel(a, b, bias, out)
    return out
