"""Rotary embedding in the rotate-half form, with the angles computed in the kernel."""

import math

import torch
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.bfloat16
THETA = 10000.0
START = 5


def make_cases(runtime):
    return [OperatorCase(input_shapes=((2, 21, 3, 24),), labels={"B": 2, "T": 21, "H": 3, "D": 24})]


def golden(x):
    seq_len, dim = x.shape[1], x.shape[3]
    inv_freq = 1.0 / THETA ** (torch.arange(0, dim, 2, device=x.device).float() / dim)
    freqs = torch.outer(torch.arange(START, START + seq_len, device=x.device).float(), inv_freq)
    emb = torch.cat((freqs, freqs), dim=-1)[None, :, None, :]
    first, second = x.float().chunk(2, dim=-1)
    return (x.float() * emb.cos() + torch.cat((-second, first), dim=-1) * emb.sin()).to(x.dtype)


@triton.jit
def rope_kernel(
    x_ptr,
    out_ptr,
    stride_b,
    stride_t,
    stride_h,
    seq_len,
    n_heads,
    half,
    start,
    log_theta,
    BLOCK_T: tl.constexpr,
    BLOCK_D: tl.constexpr,
):
    batch = tl.program_id(1) // n_heads
    head = tl.program_id(1) % n_heads
    tokens = tl.program_id(0) * BLOCK_T + tl.arange(0, BLOCK_T)
    dims = tl.arange(0, BLOCK_D)
    mask = (tokens[:, None] < seq_len) & (dims[None, :] < half)
    inv_freq = tl.exp(-log_theta * dims.to(tl.float32) / half)
    positions = (tokens + start).to(tl.float32)
    angles = positions[:, None] * inv_freq[None, :]
    cos = tl.cos(angles)
    sin = tl.sin(angles)
    offsets = batch * stride_b + head * stride_h + tokens[:, None] * stride_t + dims[None, :]
    x1 = tl.load(x_ptr + offsets, mask=mask, other=0.0).to(tl.float32)
    x2 = tl.load(x_ptr + offsets + half, mask=mask, other=0.0).to(tl.float32)
    y1 = x1 * cos - x2 * sin
    y2 = x2 * cos + x1 * sin
    tl.store(out_ptr + offsets, y1, mask=mask)
    tl.store(out_ptr + offsets + half, y2, mask=mask)


def custom_op(x):
    x = x.contiguous()
    batch, seq_len, n_heads, dim = x.shape
    assert dim % 2 == 0
    half = dim // 2
    out = torch.empty_like(x)
    log_theta = math.log(THETA)
    block_d = triton.next_power_of_2(half)
    grid = (triton.cdiv(seq_len, 8), batch * n_heads)
    rope_kernel[grid](x, out, *x.stride()[:3], seq_len, n_heads, half, START, log_theta, BLOCK_T=8, BLOCK_D=block_d)
    return out
