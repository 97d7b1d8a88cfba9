"""A cumulative sum in three steps: within chunks, over the chunks' totals, and a correction."""

import torch
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.float32


def make_cases(runtime):
    return [OperatorCase(input_shapes=((5, 107),), labels={"ROWS": 5, "LENGTH": 107})]


def golden(x):
    return x.cumsum(dim=1)


@triton.jit
def local_scan_kernel(x_ptr, out_ptr, totals_ptr, stride_row, stride_col, length, n_chunks, CHUNK: tl.constexpr):
    row = tl.program_id(0)
    chunk = tl.program_id(1)
    cols = chunk * CHUNK + tl.arange(0, CHUNK)
    mask = cols < length
    x = tl.load(x_ptr + row * stride_row + cols * stride_col, mask=mask, other=0.0).to(tl.float32)
    scanned = tl.cumsum(x, axis=0)
    tl.store(out_ptr + row * length + cols, scanned, mask=mask)
    total = tl.sum(x, axis=0)
    tl.store(totals_ptr + row * n_chunks + chunk, total)


@triton.jit
def add_carry_kernel(out_ptr, carries_ptr, length, n_chunks, CHUNK: tl.constexpr):
    row = tl.program_id(0)
    chunk = tl.program_id(1) + 1
    cols = chunk * CHUNK + tl.arange(0, CHUNK)
    mask = cols < length
    carry = tl.load(carries_ptr + row * n_chunks + chunk - 1)
    pointers = out_ptr + row * length + cols
    values = tl.load(pointers, mask=mask, other=0.0)
    values += carry
    tl.store(pointers, values, mask=mask)


def custom_op(x):
    rows, length = x.shape
    chunk = 32
    n_chunks = triton.cdiv(length, chunk)
    out = torch.empty((rows, length), dtype=x.dtype, device=x.device)
    totals = torch.empty((rows, n_chunks), dtype=torch.float32, device=x.device)
    local_scan_kernel[(rows, n_chunks)](x, out, totals, x.stride(0), x.stride(1), length, n_chunks, CHUNK=chunk)
    if n_chunks > 1:
        carries = torch.cumsum(totals, dim=1)
        add_carry_kernel[(rows, n_chunks - 1)](out, carries, length, n_chunks, CHUNK=chunk)
    return out
