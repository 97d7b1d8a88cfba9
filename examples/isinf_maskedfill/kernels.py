"""Replace what is infinite or masked: as one Triton kernel, and as three torch ops."""

import torch
import triton
import triton.language as tl


@triton.jit
def fused_kernel(x_ptr, mask_ptr, value_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < n
    x = tl.load(x_ptr + offsets, mask=inside, other=0.0)
    masked = tl.load(mask_ptr + offsets, mask=inside, other=0) != 0
    value = tl.load(value_ptr + offsets, mask=inside, other=0.0)
    infinite = tl.abs(x) == float("inf")
    replaced = infinite | masked
    tl.store(out_ptr + offsets, tl.where(replaced, value, x), mask=inside)


def fused(x, mask, value):
    out = torch.empty_like(x)
    fused_kernel[(triton.cdiv(x.numel(), 1024),)](x, mask, value, out, x.numel(), BLOCK=1024)
    return out


def isinf(x):
    return torch.isinf(x)


def either(a, b):
    return torch.logical_or(a, b)


def fill(x, mask, value):
    return torch.where(mask, value, x)
