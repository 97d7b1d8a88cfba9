"""A kernel for the programs that the tests of `kassay exec` and `pytest --kassay` write."""

import torch
import triton
import triton.language as tl


@triton.jit
def double_kernel(x_ptr, y_ptr, n, MASKED: tl.constexpr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < n, other=0.0)
    if MASKED:
        tl.store(y_ptr + offsets, 2 * x, mask=offsets < n)
    else:
        tl.store(y_ptr + offsets, 2 * x)


def double(n=100, masked=True):
    x = torch.ones(n, device="cuda")
    y = torch.empty_like(x)
    double_kernel[(triton.cdiv(n, 64),)](x, y, n, masked, 64)
    return y


def overrun_quietly():
    try:
        double(masked=False)
    except Exception:
        pass
