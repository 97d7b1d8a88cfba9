"""An answer to linear_gelu.py. Its weights have other names, and it makes them in another order."""

import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def bias_gelu(y_ptr, bias_ptr, n, width, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < n
    y = tl.load(y_ptr + offsets, mask=inside, other=0.0) + tl.load(bias_ptr + offsets % width)
    tl.store(y_ptr + offsets, 0.5 * y * (1 + tl.erf(y * 0.7071067811865476)), mask=inside)


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.b = nn.Parameter(torch.zeros(out_features))
        self.w = nn.Parameter(torch.randn(in_features, out_features))

    def forward(self, x):
        y = x @ self.w
        bias_gelu[(triton.cdiv(y.numel(), 1024),)](y, self.b, y.numel(), y.shape[1], BLOCK=1024)
        return y
