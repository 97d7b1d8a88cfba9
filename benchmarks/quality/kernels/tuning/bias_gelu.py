"""A bias and the tanh form of GELU, with their backward pass."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.float32
GRADIENTS = True


def make_cases(runtime):
    return [OperatorCase(input_shapes=((7, 45), (45,)), labels={"ROWS": 7, "COLS": 45})]


def golden(x, bias):
    return F.gelu(x + bias, approximate="tanh")


@triton.jit
def tanh(x):
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def gelu_forward_kernel(x_ptr, bias_ptr, y_ptr, n_elements, n_cols, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n_elements
    x = tl.load(x_ptr + offsets, mask=mask, other=0.0)
    bias = tl.load(bias_ptr + offsets % n_cols, mask=mask, other=0.0)
    z = x + bias
    inner = 0.7978845608028654 * (z + 0.044715 * z * z * z)
    y = 0.5 * z * (1 + tanh(inner))
    tl.store(y_ptr + offsets, y, mask=mask)


@triton.jit
def gelu_backward_kernel(x_ptr, bias_ptr, dy_ptr, dx_ptr, n_elements, n_cols, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n_elements
    x = tl.load(x_ptr + offsets, mask=mask, other=0.0)
    bias = tl.load(bias_ptr + offsets % n_cols, mask=mask, other=0.0)
    dy = tl.load(dy_ptr + offsets, mask=mask, other=0.0)
    z = x + bias
    z_squared = z * z
    t = tanh(0.7978845608028654 * z * (1 + 0.044715 * z_squared))
    d_inner = 0.7978845608028654 * (1 + 3 * 0.044715 * z_squared)
    slope = 0.5 * (1 + t) + 0.5 * z * (1 - t * t) * d_inner
    tl.store(dx_ptr + offsets, dy * slope, mask=mask)


class BiasGelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, bias):
        y = torch.empty_like(x)
        grid = (triton.cdiv(x.numel(), 128),)
        gelu_forward_kernel[grid](x, bias, y, x.numel(), x.shape[1], BLOCK=128)
        ctx.save_for_backward(x, bias)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, bias = ctx.saved_tensors
        dy = dy.contiguous()
        dx = torch.empty_like(x)
        grid = (triton.cdiv(x.numel(), 128),)
        gelu_backward_kernel[grid](x, bias, dy, dx, x.numel(), x.shape[1], BLOCK=128)
        dbias = dx.sum(dim=0)
        return dx, dbias


def custom_op(x, bias):
    return BiasGelu.apply(x.contiguous(), bias.contiguous())
