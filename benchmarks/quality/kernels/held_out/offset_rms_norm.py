"""RMS norm with a weight that is stored less one. Each program of the backward pass takes several rows."""

import torch
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.float32
GRADIENTS = True


def make_cases(runtime):
    return [OperatorCase(input_shapes=((14, 53), (53,)), labels={"ROWS": 14, "DIM": 53})]


def golden(x, weight):
    return x * torch.rsqrt(x.pow(2).mean(dim=-1, keepdim=True) + 1e-6) * (1 + weight)


@triton.jit
def rms_forward_kernel(x_ptr, w_ptr, y_ptr, inv_rms_ptr, n_rows, dim, eps, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    cols = tl.arange(0, BLOCK)
    mask = (rows[:, None] < n_rows) & (cols[None, :] < dim)
    offsets = rows[:, None] * dim + cols[None, :]
    x = tl.load(x_ptr + offsets, mask=mask, other=0.0).to(tl.float32)
    gain = 1.0 + tl.load(w_ptr + cols, mask=cols < dim, other=0.0)
    variance = tl.sum(x * x, axis=1) / dim
    inv_rms = tl.rsqrt(variance + eps)
    tl.store(inv_rms_ptr + rows, inv_rms, mask=rows < n_rows)
    y = x * inv_rms[:, None] * gain[None, :]
    tl.store(y_ptr + offsets, y, mask=mask)


@triton.jit
def rms_backward_kernel(
    x_ptr, w_ptr, inv_rms_ptr, dy_ptr, dx_ptr, dw_ptr, n_rows, dim, rows_per_program, BLOCK: tl.constexpr
):
    pid = tl.program_id(0)
    row_start = pid * rows_per_program
    row_end = tl.minimum(row_start + rows_per_program, n_rows)
    cols = tl.arange(0, BLOCK)
    mask = cols < dim
    gain = 1.0 + tl.load(w_ptr + cols, mask=mask, other=0.0)
    dw = tl.zeros((BLOCK,), dtype=tl.float32)
    for row in range(row_start, row_end):
        x = tl.load(x_ptr + row * dim + cols, mask=mask, other=0.0).to(tl.float32)
        dy = tl.load(dy_ptr + row * dim + cols, mask=mask, other=0.0).to(tl.float32)
        inv_rms = tl.load(inv_rms_ptr + row)
        normed = x * inv_rms
        dnormed = dy * gain
        overlap = tl.sum(dnormed * normed, axis=0) / dim
        dx = inv_rms * (dnormed - normed * overlap)
        tl.store(dx_ptr + row * dim + cols, dx, mask=mask)
        dw += dy * normed
    tl.store(dw_ptr + pid * dim + cols, dw, mask=mask)


class RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        n_rows, dim = x.shape
        y = torch.empty_like(x)
        inv_rms = torch.empty(n_rows, dtype=torch.float32, device=x.device)
        block = triton.next_power_of_2(dim)
        rms_forward_kernel[(triton.cdiv(n_rows, 4),)](x, weight, y, inv_rms, n_rows, dim, 1e-6, ROWS=4, BLOCK=block)
        ctx.save_for_backward(x, weight, inv_rms)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, weight, inv_rms = ctx.saved_tensors
        n_rows, dim = x.shape
        programs = min(n_rows, 3)
        rows_per_program = triton.cdiv(n_rows, programs)
        dy = dy.contiguous()
        dx = torch.empty_like(x)
        partial_dw = torch.empty((programs, dim), dtype=torch.float32, device=x.device)
        block = triton.next_power_of_2(dim)
        rms_backward_kernel[(programs,)](
            x, weight, inv_rms, dy, dx, partial_dw, n_rows, dim, rows_per_program, BLOCK=block
        )
        dw = partial_dw.sum(dim=0).to(weight.dtype)
        return dx, dw


def custom_op(x, weight):
    return RmsNorm.apply(x.contiguous(), weight.contiguous())
