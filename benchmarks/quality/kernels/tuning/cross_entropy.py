"""Mean cross entropy with an ignored index and label smoothing, and its backward pass."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.float32
GRADIENTS = True
IGNORE_INDEX = -100
SMOOTHING = 0.1


def make_cases(runtime):
    return [OperatorCase(input_shapes=((11, 150), (11,)), labels={"TOKENS": 11, "VOCAB": 150})]


def input_factory(case, runtime):
    tokens, vocab = case.input_shapes[0]
    logits = 2 * torch.randn(tokens, vocab, device=runtime.device)
    target = torch.randint(vocab, (tokens,), device=runtime.device)
    target[2::4] = IGNORE_INDEX
    return logits, target


def golden(logits, target):
    return F.cross_entropy(logits, target, ignore_index=IGNORE_INDEX, label_smoothing=SMOOTHING)


@triton.jit
def loss_kernel(logits_ptr, target_ptr, loss_ptr, lse_ptr, vocab, smoothing, ignore_index, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    logits_ptr += row * vocab
    target = tl.load(target_ptr + row)
    running_max = float("-inf")
    sum_exp = 0.0
    sum_logits = 0.0
    for start in range(0, vocab, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        logits = tl.load(logits_ptr + cols, mask=cols < vocab, other=float("-inf")).to(tl.float32)
        new_max = tl.maximum(running_max, tl.max(logits))
        sum_exp *= tl.exp(running_max - new_max)
        sum_exp += tl.sum(tl.exp(logits - new_max))
        sum_logits += tl.sum(tl.where(cols < vocab, logits, 0.0))
        running_max = new_max
    lse = running_max + tl.log(sum_exp)
    loss = 0.0
    if target != ignore_index:
        picked = tl.load(logits_ptr + target).to(tl.float32)
        loss = lse - (1 - smoothing) * picked - smoothing * sum_logits / vocab
    tl.store(loss_ptr + row, loss)
    tl.store(lse_ptr + row, lse)


@triton.jit
def gradient_kernel(
    logits_ptr, target_ptr, lse_ptr, scale_ptr, grad_ptr, vocab, smoothing, ignore_index, BLOCK: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    mask = cols < vocab
    target = tl.load(target_ptr + row)
    logits = tl.load(logits_ptr + row * vocab + cols, mask=mask, other=0.0).to(tl.float32)
    probs = tl.exp(logits - tl.load(lse_ptr + row))
    grad = probs - smoothing / vocab
    grad = tl.where(cols == target, grad - (1 - smoothing), grad)
    scale = tl.where(target == ignore_index, 0.0, tl.load(scale_ptr))
    tl.store(grad_ptr + row * vocab + cols, grad * scale, mask=mask)


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, target):
        tokens, vocab = logits.shape
        losses = torch.empty(tokens, dtype=torch.float32, device=logits.device)
        lse = torch.empty_like(losses)
        loss_kernel[(tokens,)](logits, target, losses, lse, vocab, SMOOTHING, IGNORE_INDEX, BLOCK=64)
        n_valid = (target != IGNORE_INDEX).sum()
        ctx.save_for_backward(logits, target, lse, n_valid)
        return losses.sum() / n_valid

    @staticmethod
    def backward(ctx, grad_loss):
        logits, target, lse, n_valid = ctx.saved_tensors
        tokens, vocab = logits.shape
        scale = grad_loss / n_valid
        grad = torch.empty_like(logits)
        grid = (tokens, triton.cdiv(vocab, 64))
        gradient_kernel[grid](logits, target, lse, scale, grad, vocab, SMOOTHING, IGNORE_INDEX, BLOCK=64)
        return grad, None


def custom_op(logits, target):
    return CrossEntropy.apply(logits.contiguous(), target.contiguous())
