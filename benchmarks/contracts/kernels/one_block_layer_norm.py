"""Layer norm with the whole row in one block, so that the tile's size changes with the case."""

import torch
import triton
import triton.language as tl

CONTRACT = "layer_norm"


@triton.jit(do_not_specialize=["n"])
def norm(X, W, B, Y, n, N: tl.constexpr):
    i = tl.arange(0, N)
    live, at = i < n, tl.program_id(0) * n + i
    x = tl.load(X + at, live, 0.0).to(tl.float32)
    mu = tl.sum(x) / n
    d = tl.where(live, x - mu, 0.0)
    y = d * tl.rsqrt(tl.sum(d * d) / n + 1e-5)
    tl.store(Y + at, y * tl.load(W + i, live, 0.0) + tl.load(B + i, live, 0.0), live)


def custom_op(x, w, b):
    y = torch.empty_like(x := x.contiguous())
    norm[(x.shape[0],)](x, w.contiguous(), b.contiguous(), y, x.shape[1], triton.next_power_of_2(x.shape[1]))
    return y
