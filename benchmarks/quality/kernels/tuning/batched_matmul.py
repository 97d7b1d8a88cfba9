"""baddbmm through block pointers."""

import torch
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.float32
ALPHA, BETA = 0.75, 0.5


def make_cases(runtime):
    shapes = ((3, 35, 22), (3, 35, 41), (3, 41, 22))
    return [OperatorCase(input_shapes=shapes, labels={"B": 3, "M": 35, "N": 22, "K": 41})]


def golden(c, a, b):
    return torch.baddbmm(c, a, b, beta=BETA, alpha=ALPHA)


@triton.jit
def baddbmm_kernel(
    a_ptr, b_ptr, c_ptr, out_ptr, M, N, K, alpha, beta, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    row = tl.program_id(0) * BM
    col = tl.program_id(1) * BN
    batch = tl.program_id(2)
    a_block = tl.make_block_ptr(a_ptr + batch * M * K, (M, K), (K, 1), (row, 0), (BM, BK), (1, 0))
    b_block = tl.make_block_ptr(b_ptr + batch * K * N, (K, N), (N, 1), (0, col), (BK, BN), (1, 0))
    acc = tl.zeros((BM, BN), dtype=tl.float32)
    for _ in range(0, K, BK):
        a = tl.load(a_block, boundary_check=(0, 1), padding_option="zero")
        b = tl.load(b_block, boundary_check=(0, 1), padding_option="zero")
        acc += tl.dot(a, b, input_precision="ieee")
        a_block = tl.advance(a_block, (0, BK))
        b_block = tl.advance(b_block, (BK, 0))
    out_offset = batch * M * N
    c_block = tl.make_block_ptr(c_ptr + out_offset, (M, N), (N, 1), (row, col), (BM, BN), (1, 0))
    c = tl.load(c_block, boundary_check=(0, 1), padding_option="zero")
    result = alpha * acc + beta * c
    out_block = tl.make_block_ptr(out_ptr + out_offset, (M, N), (N, 1), (row, col), (BM, BN), (1, 0))
    tl.store(out_block, result.to(out_ptr.dtype.element_ty), boundary_check=(0, 1))


def custom_op(c, a, b):
    a, b, c = a.contiguous(), b.contiguous(), c.contiguous()
    batch, M, K = a.shape
    N = b.shape[2]
    out = torch.empty_like(c)
    grid = (triton.cdiv(M, 16), triton.cdiv(N, 16), batch)
    baddbmm_kernel[grid](a, b, c, out, M, N, K, ALPHA, BETA, BM=16, BN=16, BK=16)
    return out
