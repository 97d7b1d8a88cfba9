"""Rotary position embedding at given positions.

The contract supplies the golden, the inputs and the hard cases: `kassay check` this file after each change.
"""

import torch
import triton
import triton.language as tl

from kassay import contracts

CONTRACT = contracts.rope(pairing="halves", positions=True)


@triton.jit(do_not_specialize=["heads"])
def rope_kernel(x_ptr, cos_ptr, sin_ptr, positions_ptr, out_ptr, heads, PAIRS: tl.constexpr):
    token, head, pairs = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.arange(0, PAIRS)
    position = tl.load(positions_ptr + token).to(tl.int64)
    cos, sin = tl.load(cos_ptr + position * PAIRS + pairs), tl.load(sin_ptr + position * PAIRS + pairs)
    start = (token * heads + head) * 2 * PAIRS
    firsts, seconds = start + pairs, start + PAIRS + pairs
    first, second = tl.load(x_ptr + firsts), tl.load(x_ptr + seconds)
    tl.store(out_ptr + firsts, first * cos - second * sin)
    tl.store(out_ptr + seconds, second * cos + first * sin)


def custom_op(x, cos, sin, positions):
    x, cos, sin, positions = (each.contiguous() for each in (x, cos, sin, positions))
    batch, tokens, heads, width = x.shape
    out = torch.empty_like(x)
    rope_kernel[(batch * tokens, heads)](x, cos, sin, positions, out, heads, width // 2)
    return out
