"""The parts of the problems and answers that the tests write."""

import textwrap

IMPORTS = "import torch\nimport torch.nn as nn\n"
KERNEL = """
import triton
import triton.language as tl

@triton.jit
def kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < n, other=0.0)
    y = FORMULA  # here
    tl.store(out_ptr + offsets, y, mask=offsets < n)

def apply(x, out=None, n=None):
    x = x.contiguous()
    out = torch.empty_like(x) if out is None else out
    kernel[(triton.cdiv(x.numel(), 128),)](x, out, n or x.numel(), BLOCK=128)
    return out
"""
RELU = "tl.maximum(x, 0.0)"
SMALL = """
batch_size, width = 6, 20
def get_inputs():
    return [torch.randn(batch_size, width)]
def get_init_inputs():
    return [width]
"""


def model(name, forward, init="pass"):
    init, forward = (textwrap.indent(text.replace("; ", "\n"), " " * 8) for text in (init, forward))
    head = f"class {name}(nn.Module):\n    def __init__(self, n=None):\n        super().__init__()"
    return f"\n{head}\n{init}\n    def forward(self, x, *rest):\n{forward}\n"
