"""Quantisation to float8 with one scale for each square block."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.float32
BLOCK = 16


def make_cases(runtime):
    return [OperatorCase(input_shapes=((37, 55),), labels={"M": 37, "N": 55})]


def golden(weight):
    rows, cols = weight.shape
    padded = F.pad(weight, (0, -cols % BLOCK, 0, -rows % BLOCK))
    blocks = padded.reshape(padded.shape[0] // BLOCK, BLOCK, padded.shape[1] // BLOCK, BLOCK)
    scales = blocks.abs().amax(dim=(1, 3), keepdim=True).clamp(min=1e-4) / 448
    codes = (blocks / scales).clamp(-448, 448).reshape(padded.shape)[:rows, :cols]
    return codes.to(torch.float8_e4m3fn), scales[:, 0, :, 0]


@triton.jit
def block_quant_kernel(w_ptr, q_ptr, s_ptr, M, N, stride_m, stride_n, fp8_max, floor, BLOCK: tl.constexpr):
    pid_m = tl.program_id(axis=0)
    pid_n = tl.program_id(axis=1)
    blocks_n = tl.cdiv(N, BLOCK)
    offs_m = pid_m * BLOCK + tl.arange(0, BLOCK)
    offs_n = pid_n * BLOCK + tl.arange(0, BLOCK)
    mask = (offs_m[:, None] < M) & (offs_n[None, :] < N)
    in_offsets = offs_m[:, None] * stride_m + offs_n[None, :] * stride_n
    w = tl.load(w_ptr + in_offsets, mask=mask, other=0.0).to(tl.float32)
    row_amax = tl.max(tl.abs(w), axis=1)
    amax = tl.max(row_amax, axis=0)
    scale = tl.maximum(amax, floor) / fp8_max
    scaled = w / scale
    scaled = tl.clamp(scaled, -fp8_max, fp8_max)
    out_offsets = offs_m[:, None] * N + offs_n[None, :]
    tl.store(q_ptr + out_offsets, scaled.to(q_ptr.dtype.element_ty), mask=mask)
    tl.store(s_ptr + pid_m * blocks_n + pid_n, scale)


def custom_op(weight):
    M, N = weight.shape
    blocks_m = triton.cdiv(M, BLOCK)
    blocks_n = triton.cdiv(N, BLOCK)
    codes = torch.empty((M, N), dtype=torch.float8_e4m3fn, device=weight.device)
    scales = torch.empty((blocks_m, blocks_n), dtype=torch.float32, device=weight.device)
    fp8_max = 448.0
    stride_m, stride_n = weight.stride()
    block_quant_kernel[(blocks_m, blocks_n)](
        weight, codes, scales, M, N, stride_m, stride_n, fp8_max, 1e-4, BLOCK=BLOCK
    )
    return codes, scales
