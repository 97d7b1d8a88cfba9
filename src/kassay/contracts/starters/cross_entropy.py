"""The mean cross entropy of rows of logits, some of which are ignored.

The contract supplies the golden, the inputs and the hard cases: `kassay check` this file after each change.
"""

import torch
import triton
import triton.language as tl

from kassay import contracts

CONTRACT = contracts.cross_entropy(reduction="mean")
BLOCK = 128


@triton.jit(do_not_specialize=["width"])
def cross_entropy_kernel(x_ptr, targets_ptr, losses_ptr, width, ignore_index, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    maximum = -float("inf")
    total = 0.0
    for start in range(0, width, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * width + cols, mask=cols < width, other=-float("inf")).to(tl.float32)
        new_maximum = tl.maximum(maximum, tl.max(x, axis=0))
        # While all so far is -inf so is the maximum, and -inf minus -inf is NaN.
        shift = tl.where(new_maximum == -float("inf"), 0.0, new_maximum)
        total = total * tl.exp(maximum - shift) + tl.sum(tl.exp(x - shift), axis=0)
        maximum = new_maximum
    target = tl.load(targets_ptr + row)
    counted = target != ignore_index
    chosen = tl.load(x_ptr + row * width + target, mask=counted, other=0.0)
    tl.store(losses_ptr + row, tl.where(counted, maximum + tl.log(total) - chosen, 0.0))


def custom_op(logits, targets):
    logits, targets = logits.contiguous(), targets.contiguous()
    losses = logits.new_empty(len(logits), dtype=torch.float32)
    cross_entropy_kernel[(len(logits),)](logits, targets, losses, logits.shape[1], CONTRACT.ignore_index, BLOCK)
    return losses.sum() / (targets != CONTRACT.ignore_index).sum()
