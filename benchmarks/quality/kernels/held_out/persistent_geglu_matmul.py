"""Two matmuls and a GELU gate in one persistent kernel, whose programs each take several tiles."""

import math

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.float16


def make_cases(runtime):
    shapes = ((37, 75), (75, 43), (75, 43), (43,))
    return [OperatorCase(input_shapes=shapes, labels={"M": 37, "K": 75, "N": 43})]


def golden(x, w_gate, w_up, bias):
    gate = F.gelu(x.float() @ w_gate.float() / math.sqrt(x.shape[1]) + bias.float())
    return (gate * (x.float() @ w_up.float())).to(x.dtype)


@triton.jit
def gelu(x):
    return 0.5 * x * (1.0 + tl.erf(x * 0.7071067811865476))


@triton.jit
def geglu_kernel(
    x_ptr,
    gate_ptr,
    up_ptr,
    bias_ptr,
    out_ptr,
    M,
    N,
    K,
    stride_xm,
    stride_xk,
    gate_scale,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
):
    tiles_n = tl.cdiv(N, TILE)
    n_tiles = tl.cdiv(M, TILE) * tiles_n
    for tile in range(tl.program_id(0), n_tiles, tl.num_programs(0)):
        tile_m = tile // tiles_n
        tile_n = tile % tiles_n
        rows = tile_m * TILE + tl.arange(0, TILE)
        cols = tile_n * TILE + tl.arange(0, TILE)
        row_ok = rows[:, None] < M
        col_ok = cols[None, :] < N
        gate = tl.zeros((TILE, TILE), dtype=tl.float32)
        up = tl.zeros((TILE, TILE), dtype=tl.float32)
        for k in range(0, K, DEPTH):
            inner = k + tl.arange(0, DEPTH)
            x_offsets = rows[:, None] * stride_xm + inner[None, :] * stride_xk
            x = tl.load(x_ptr + x_offsets, mask=row_ok & (inner[None, :] < K), other=0.0)
            w_offsets = inner[:, None] * N + cols[None, :]
            w_mask = (inner[:, None] < K) & col_ok
            w_gate = tl.load(gate_ptr + w_offsets, mask=w_mask, other=0.0)
            w_up = tl.load(up_ptr + w_offsets, mask=w_mask, other=0.0)
            gate += tl.dot(x, w_gate)
            up += tl.dot(x, w_up)
        bias = tl.load(bias_ptr + cols, mask=cols < N, other=0.0).to(tl.float32)
        gate = gate * gate_scale + bias[None, :]
        out = gelu(gate) * up
        tl.store(out_ptr + rows[:, None] * N + cols[None, :], out.to(tl.float16), mask=row_ok & col_ok)


def custom_op(x, w_gate, w_up, bias):
    w_gate, w_up, bias = w_gate.contiguous(), w_up.contiguous(), bias.contiguous()
    M, K = x.shape
    N = w_gate.shape[1]
    out = torch.empty((M, N), dtype=x.dtype, device=x.device)
    programs = min(4, triton.cdiv(M, 16) * triton.cdiv(N, 16))
    gate_scale = 1 / math.sqrt(K)
    geglu_kernel[(programs,)](
        x, w_gate, w_up, bias, out, M, N, K, x.stride(0), x.stride(1), gate_scale, TILE=16, DEPTH=32
    )
    return out
