"""Attention on tensors of rank 4, with a ragged batch, and pypto's own softmax in a helper."""

import pypto
import torch

from operator_api import OperatorCase

DTYPE = torch.float32
HEADS, LENGTH, DEPTH, GROUP = 2, 16, 16, 2


def make_cases(runtime):
    return [OperatorCase(((3, HEADS, LENGTH, DEPTH),) * 3, {"BATCH": 3})]


def golden(q, k, v):
    logits = q @ k.transpose(-1, -2) / DEPTH**0.5
    return logits.softmax(-1) @ v


def attend(a, b, c, factor):
    flipped = pypto.transpose(b, 2, 3)
    raw = pypto.matmul(a, flipped, out_dtype=pypto.DT_FP32)
    damped = raw * factor
    shares = pypto.softmax(damped, dim=-1)
    return pypto.matmul(shares, c, out_dtype=pypto.DT_FP32)


@pypto.frontend.jit()
def kernel(
    query: pypto.Tensor([pypto.DYNAMIC, ...], pypto.DT_FP32),
    key: pypto.Tensor([pypto.DYNAMIC, ...], pypto.DT_FP32),
    value: pypto.Tensor([pypto.DYNAMIC, ...], pypto.DT_FP32),
    answer: pypto.Tensor([pypto.DYNAMIC, ...], pypto.DT_FP32),
):
    batch = query.shape[0]
    factor = 1.0 / DEPTH**0.5
    block = [GROUP, HEADS, LENGTH, DEPTH]
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
    pypto.set_vec_tile_shapes(1, 2, 16, 16)
    for n in pypto.loop((batch + GROUP - 1) // GROUP):
        at = n * GROUP
        live = [pypto.min(at + GROUP, batch) - at, HEADS, LENGTH, DEPTH]
        q_part = pypto.view(query, block, [at, 0, 0, 0], valid_shape=live)
        k_part = pypto.view(key, block, [at, 0, 0, 0], valid_shape=live)
        v_part = pypto.view(value, block, [at, 0, 0, 0], valid_shape=live)
        mixed = attend(q_part, k_part, v_part, factor)
        pypto.assemble(mixed, [at, 0, 0, 0], answer)


def custom_op(q, k, v):
    out = torch.empty_like(q)
    kernel(q, k, v, out)
    return out
