"""A residual sum and RMS norm, in two passes over the blocks of a row."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.float16


def make_cases(runtime):
    return [OperatorCase(input_shapes=((5, 150), (5, 150), (150,)), labels={"ROWS": 5, "COLS": 150})]


def golden(x, residual, weight):
    hidden = x.float() + residual.float()
    out = F.rms_norm(hidden, weight.shape, weight.float(), eps=1e-5)
    return out.to(x.dtype), hidden.to(x.dtype)


@triton.jit
def add_rms_norm_kernel(
    x_ptr, res_ptr, w_ptr, out_ptr, hidden_ptr, stride_x, stride_res, n_cols, eps, BLOCK: tl.constexpr
):
    row = tl.program_id(0)
    x_ptr += row * stride_x
    res_ptr += row * stride_res
    squares = tl.zeros((BLOCK,), dtype=tl.float32)
    for start in range(0, n_cols, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        mask = cols < n_cols
        x = tl.load(x_ptr + cols, mask=mask, other=0.0).to(tl.float32)
        res = tl.load(res_ptr + cols, mask=mask, other=0.0).to(tl.float32)
        hidden = x + res
        tl.store(hidden_ptr + row * n_cols + cols, hidden, mask=mask)
        squares += hidden * hidden
    mean_square = tl.sum(squares, axis=0) / n_cols
    rstd = tl.rsqrt(mean_square + eps)
    for start in range(0, n_cols, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        mask = cols < n_cols
        x = tl.load(x_ptr + cols, mask=mask, other=0.0).to(tl.float32)
        res = tl.load(res_ptr + cols, mask=mask, other=0.0).to(tl.float32)
        w = tl.load(w_ptr + cols, mask=mask, other=0.0).to(tl.float32)
        out = (x + res) * rstd * w
        tl.store(out_ptr + row * n_cols + cols, out, mask=mask)


def with_dense_rows(tensor):
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


def custom_op(x, residual, weight):
    x = with_dense_rows(x)
    residual = with_dense_rows(residual)
    weight = weight.contiguous()
    n_rows, n_cols = x.shape
    out = torch.empty((n_rows, n_cols), dtype=x.dtype, device=x.device)
    hidden = torch.empty_like(out)
    eps = 1e-5
    add_rms_norm_kernel[(n_rows,)](
        x, residual, weight, out, hidden, x.stride(0), residual.stride(0), n_cols, eps, BLOCK=64
    )
    return out, hidden
