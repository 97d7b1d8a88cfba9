"""Symmetric int8 quantisation of each row, after a smoothing factor for each column."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from operator_api import OperatorCase

DTYPE = torch.float32


def make_cases(runtime):
    return [OperatorCase(input_shapes=((6, 149), (149,)), labels={"ROWS": 6, "COLS": 149})]


def golden(x, smooth):
    x = x * smooth
    scale = x.abs().amax(dim=1, keepdim=True).clamp(min=1e-8) / 127
    return (x / scale).round().clamp(-127, 127).to(torch.int8), scale.squeeze(1)


@triton.jit
def load_smoothed(row_ptr, smooth_ptr, cols, stride_col, n_cols):
    mask = cols < n_cols
    x = tl.load(row_ptr + cols * stride_col, mask=mask, other=0.0).to(tl.float32)
    smooth = tl.load(smooth_ptr + cols, mask=mask, other=1.0)
    return x * smooth


@triton.jit
def quantise_kernel(x_ptr, smooth_ptr, q_ptr, scale_ptr, stride_row, stride_col, n_cols, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    row_ptr = x_ptr + row * stride_row
    largest = tl.zeros((BLOCK,), dtype=tl.float32)
    for start in range(0, n_cols, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = load_smoothed(row_ptr, smooth_ptr, cols, stride_col, n_cols)
        largest = tl.maximum(largest, tl.abs(x))
    amax = tl.maximum(tl.max(largest, axis=0), 1e-8)
    scale = amax / 127.0
    tl.store(scale_ptr + row, scale)
    for start in range(0, n_cols, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = load_smoothed(row_ptr, smooth_ptr, cols, stride_col, n_cols)
        codes = libdevice.rint(x / scale)
        codes = tl.minimum(tl.maximum(codes, -127.0), 127.0)
        tl.store(q_ptr + row * n_cols + cols, codes.to(tl.int8), mask=cols < n_cols)


def custom_op(x, smooth):
    n_rows, n_cols = x.shape
    codes = torch.empty((n_rows, n_cols), dtype=torch.int8, device=x.device)
    scales = torch.empty(n_rows, dtype=torch.float32, device=x.device)
    quantise_kernel[(n_rows,)](x, smooth.contiguous(), codes, scales, x.stride(0), x.stride(1), n_cols, BLOCK=64)
    return codes, scales
