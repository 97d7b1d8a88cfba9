"""Softmax with a temperature over rows of several blocks, and its backward pass."""

import torch
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.float16
GRADIENTS = True
TEMPERATURE = 0.7


def make_cases(runtime):
    return [OperatorCase(input_shapes=((6, 83),), labels={"ROWS": 6, "COLS": 83})]


def golden(x):
    return torch.softmax(x.float() / TEMPERATURE, dim=-1).to(x.dtype)


@triton.jit
def softmax_kernel(x_ptr, y_ptr, lse_ptr, n_cols, inv_temperature, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    base = row * n_cols
    m_old = float("-inf")
    total = 0.0
    for block in range(tl.cdiv(n_cols, BLOCK)):
        cols = block * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + base + cols, mask=cols < n_cols, other=float("-inf")).to(tl.float32)
        z = x * inv_temperature
        m_new = tl.maximum(m_old, tl.max(z, axis=0))
        total = total * tl.exp(m_old - m_new) + tl.sum(tl.exp(z - m_new), axis=0)
        m_old = m_new
    lse = m_old + tl.log(total)
    tl.store(lse_ptr + row, lse)
    for block in range(tl.cdiv(n_cols, BLOCK)):
        cols = block * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + base + cols, mask=cols < n_cols, other=0.0).to(tl.float32)
        y = tl.exp(x * inv_temperature - lse)
        tl.store(y_ptr + base + cols, y, mask=cols < n_cols)


@triton.jit
def softmax_backward_kernel(x_ptr, lse_ptr, dy_ptr, dx_ptr, n_cols, inv_temperature, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    mask = cols < n_cols
    offsets = row * n_cols + cols
    x = tl.load(x_ptr + offsets, mask=mask, other=float("-inf")).to(tl.float32)
    dy = tl.load(dy_ptr + offsets, mask=mask, other=0.0).to(tl.float32)
    y = tl.exp(x * inv_temperature - tl.load(lse_ptr + row))
    projection = tl.sum(y * dy, axis=0)
    dx = y * (dy - projection) * inv_temperature
    tl.store(dx_ptr + offsets, dx, mask=mask)


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, temperature):
        n_rows, n_cols = x.shape
        y = torch.empty_like(x)
        lse = torch.empty(n_rows, dtype=torch.float32, device=x.device)
        ctx.inv_temperature = 1.0 / temperature
        softmax_kernel[(n_rows,)](x, y, lse, n_cols, ctx.inv_temperature, BLOCK=32)
        ctx.save_for_backward(x, lse)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, lse = ctx.saved_tensors
        n_rows, n_cols = x.shape
        dx = torch.empty_like(x)
        block = triton.next_power_of_2(n_cols)
        softmax_backward_kernel[(n_rows,)](x, lse, dy.contiguous(), dx, n_cols, ctx.inv_temperature, BLOCK=block)
        return dx, None


def custom_op(x):
    return Softmax.apply(x.contiguous(), TEMPERATURE)
