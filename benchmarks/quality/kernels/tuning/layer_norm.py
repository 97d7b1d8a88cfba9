"""Layer norm and its backward pass, with a second kernel for the gradients of the weight and the bias."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.float32
GRADIENTS = True


def make_cases(runtime):
    return [OperatorCase(input_shapes=((19, 75), (75,), (75,)), labels={"M": 19, "N": 75})]


def golden(x, weight, bias):
    return F.layer_norm(x, weight.shape, weight, bias, eps=1e-5)


@triton.jit
def forward_kernel(X, W, B, Y, Mean, Rstd, N, eps, BLOCK_N: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK_N)
    mask = cols < N
    x = tl.load(X + row * N + cols, mask=mask, other=0.0).to(tl.float32)
    mean = tl.sum(x, axis=0) / N
    centred = tl.where(mask, x - mean, 0.0)
    var = tl.sum(centred * centred, axis=0) / N
    rstd = 1 / tl.sqrt(var + eps)
    tl.store(Mean + row, mean)
    tl.store(Rstd + row, rstd)
    w = tl.load(W + cols, mask=mask, other=0.0)
    b = tl.load(B + cols, mask=mask, other=0.0)
    y = centred * rstd * w + b
    tl.store(Y + row * N + cols, y, mask=mask)


@triton.jit
def dx_kernel(X, W, DY, DX, Mean, Rstd, N, BLOCK_N: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK_N)
    mask = cols < N
    x = tl.load(X + row * N + cols, mask=mask, other=0.0).to(tl.float32)
    dy = tl.load(DY + row * N + cols, mask=mask, other=0.0).to(tl.float32)
    w = tl.load(W + cols, mask=mask, other=0.0)
    mean = tl.load(Mean + row)
    rstd = tl.load(Rstd + row)
    xhat = (x - mean) * rstd
    wdy = w * dy
    c1 = tl.sum(xhat * wdy, axis=0) / N
    c2 = tl.sum(wdy, axis=0) / N
    dx = (wdy - (xhat * c1 + c2)) * rstd
    tl.store(DX + row * N + cols, dx, mask=mask)


@triton.jit
def dwdb_kernel(X, DY, DW, DB, Mean, Rstd, M, N, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    cols = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    dw = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    db = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for start in range(0, M, BLOCK_M):
        rows = start + tl.arange(0, BLOCK_M)
        mask = (rows[:, None] < M) & (cols[None, :] < N)
        offsets = rows[:, None] * N + cols[None, :]
        x = tl.load(X + offsets, mask=mask, other=0.0)
        dy = tl.load(DY + offsets, mask=mask, other=0.0)
        mean = tl.load(Mean + rows, mask=rows < M, other=0.0)
        rstd = tl.load(Rstd + rows, mask=rows < M, other=0.0)
        dw += dy * (x - mean[:, None]) * rstd[:, None]
        db += dy
    tl.store(DW + cols, tl.sum(dw, axis=0), mask=cols < N)
    tl.store(DB + cols, tl.sum(db, axis=0), mask=cols < N)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias, eps):
        M, N = x.shape
        y = torch.empty_like(x)
        mean = torch.empty(M, dtype=torch.float32, device=x.device)
        rstd = torch.empty(M, dtype=torch.float32, device=x.device)
        forward_kernel[(M,)](x, weight, bias, y, mean, rstd, N, eps, BLOCK_N=triton.next_power_of_2(N))
        ctx.save_for_backward(x, weight, mean, rstd)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, weight, mean, rstd = ctx.saved_tensors
        M, N = x.shape
        dy = dy.contiguous()
        dx = torch.empty_like(x)
        dw = torch.empty_like(weight)
        db = torch.empty_like(weight)
        dx_kernel[(M,)](x, weight, dy, dx, mean, rstd, N, BLOCK_N=triton.next_power_of_2(N))
        dwdb_kernel[(triton.cdiv(N, 32),)](x, dy, dw, db, mean, rstd, M, N, BLOCK_M=8, BLOCK_N=32)
        return dx, dw, db, None


def custom_op(x, weight, bias):
    return LayerNorm.apply(x.contiguous(), weight.contiguous(), bias.contiguous(), 1e-5)
