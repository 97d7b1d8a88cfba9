"""Attention with an online softmax over heads: running values that the golden never has, and branches."""

import pypto
import torch

from operator_api import OperatorCase

DTYPE = torch.float32
HEADS, LENGTH, DIM, BLOCK = 2, 48, 32, 16
FP32 = pypto.DT_FP32


def make_cases(runtime):
    return [OperatorCase(((HEADS, LENGTH, DIM),) * 3)]


def golden(q, k, v):
    return torch.nn.functional.scaled_dot_product_attention(q, k, v)


@pypto.frontend.jit()
def kernel(
    q: pypto.Tensor([pypto.DYNAMIC, DIM], FP32),
    k: pypto.Tensor([pypto.DYNAMIC, DIM], FP32),
    v: pypto.Tensor([pypto.DYNAMIC, DIM], FP32),
    out: pypto.Tensor([pypto.DYNAMIC, DIM], FP32),
):
    pypto.set_vec_tile_shapes(BLOCK, DIM)
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
    for head in pypto.loop(HEADS):
        for i in pypto.loop(LENGTH // BLOCK):
            row = head * LENGTH + i * BLOCK
            top = pypto.tensor([BLOCK, 1], FP32)
            total = pypto.tensor([BLOCK, 1], FP32)
            acc = pypto.tensor([BLOCK, DIM], FP32)
            for j in pypto.loop(LENGTH // BLOCK):
                column = head * LENGTH + j * BLOCK
                qi = pypto.view(q, [BLOCK, DIM], [row, 0])
                kj = pypto.view(k, [BLOCK, DIM], [column, 0])
                vj = pypto.view(v, [BLOCK, DIM], [column, 0])
                s = pypto.matmul(qi, kj, FP32, b_trans=True) * DIM**-0.5
                local = pypto.amax(s, -1, keepdim=True)
                if pypto.is_loop_begin(j):
                    first = pypto.exp(s - local)
                    total[:] = pypto.sum(first, -1, keepdim=True)
                    acc[:] = pypto.matmul(first, vj, FP32)
                    top[:] = local
                else:
                    peak = pypto.maximum(top, local)
                    p = pypto.exp(s - peak)
                    fade = pypto.exp(top - peak)
                    total[:] = total * fade + pypto.sum(p, -1, keepdim=True)
                    acc[:] = acc * fade + pypto.matmul(p, vj, FP32)
                    top[:] = peak
            result = acc / total
            pypto.assemble(result, [row, 0], out)


def custom_op(q, k, v):
    out = torch.empty_like(q)
    kernel(q.view(-1, DIM), k.view(-1, DIM), v.view(-1, DIM), out.view(-1, DIM))
    return out
