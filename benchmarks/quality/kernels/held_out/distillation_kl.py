"""The KL divergence of a student from a teacher at a temperature, with the gradients of both logits."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.float32
GRADIENTS = True
TEMPERATURE = 2.0


def make_cases(runtime):
    return [OperatorCase(input_shapes=((7, 141), (7, 141)), labels={"TOKENS": 7, "VOCAB": 141})]


def golden(student, teacher):
    log_q = F.log_softmax(student / TEMPERATURE, dim=-1)
    log_p = F.log_softmax(teacher / TEMPERATURE, dim=-1)
    return F.kl_div(log_q, log_p, reduction="batchmean", log_target=True) * TEMPERATURE**2


@triton.jit
def row_logsumexp(ptr, vocab, inv_t, BLOCK: tl.constexpr):
    peak = float("-inf")
    mass = 0.0
    for start in range(0, vocab, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        z = tl.load(ptr + cols, mask=cols < vocab, other=float("-inf")).to(tl.float32) * inv_t
        next_peak = tl.maximum(peak, tl.max(z, axis=0))
        mass = mass * tl.exp(peak - next_peak) + tl.sum(tl.exp(z - next_peak), axis=0)
        peak = next_peak
    return peak + tl.log(mass)


@triton.jit
def kl_forward_kernel(s_ptr, t_ptr, kl_ptr, stats_ptr, vocab, inv_t, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    s_ptr += row * vocab
    t_ptr += row * vocab
    s_lse = row_logsumexp(s_ptr, vocab, inv_t, BLOCK)
    t_lse = row_logsumexp(t_ptr, vocab, inv_t, BLOCK)
    terms = tl.zeros((BLOCK,), dtype=tl.float32)
    for start in range(0, vocab, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        mask = cols < vocab
        log_q = tl.load(s_ptr + cols, mask=mask, other=0.0) * inv_t - s_lse
        log_p = tl.load(t_ptr + cols, mask=mask, other=0.0) * inv_t - t_lse
        terms += tl.where(mask, tl.exp(log_p) * (log_p - log_q), 0.0)
    tl.store(kl_ptr + row, tl.sum(terms, axis=0))
    tl.store(stats_ptr + 2 * row, s_lse)
    tl.store(stats_ptr + 2 * row + 1, t_lse)


@triton.jit
def kl_backward_kernel(
    s_ptr, t_ptr, kl_ptr, stats_ptr, upstream_ptr, ds_ptr, dt_ptr, vocab, inv_t, BLOCK: tl.constexpr
):
    row = tl.program_id(0)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    mask = cols < vocab
    offsets = row * vocab + cols
    s_lse = tl.load(stats_ptr + 2 * row)
    t_lse = tl.load(stats_ptr + 2 * row + 1)
    log_q = tl.load(s_ptr + offsets, mask=mask, other=0.0) * inv_t - s_lse
    log_p = tl.load(t_ptr + offsets, mask=mask, other=0.0) * inv_t - t_lse
    p = tl.exp(log_p)
    factor = tl.load(upstream_ptr) * inv_t
    ds = (tl.exp(log_q) - p) * factor
    dt = p * (log_p - log_q - tl.load(kl_ptr + row)) * factor
    tl.store(ds_ptr + offsets, ds, mask=mask)
    tl.store(dt_ptr + offsets, dt, mask=mask)


class Distillation(torch.autograd.Function):
    @staticmethod
    def forward(ctx, student, teacher):
        tokens, vocab = student.shape
        kl = torch.empty(tokens, dtype=torch.float32, device=student.device)
        stats = torch.empty((tokens, 2), dtype=torch.float32, device=student.device)
        kl_forward_kernel[(tokens,)](student, teacher, kl, stats, vocab, 1 / TEMPERATURE, BLOCK=64)
        ctx.save_for_backward(student, teacher, kl, stats)
        return kl.mean() * TEMPERATURE**2

    @staticmethod
    def backward(ctx, grad_loss):
        student, teacher, kl, stats = ctx.saved_tensors
        tokens, vocab = student.shape
        upstream = grad_loss * TEMPERATURE**2 / tokens
        d_student = torch.empty_like(student)
        d_teacher = torch.empty_like(teacher)
        grid = (tokens, triton.cdiv(vocab, 64))
        inv_t = 1 / TEMPERATURE
        kl_backward_kernel[grid](student, teacher, kl, stats, upstream, d_student, d_teacher, vocab, inv_t, BLOCK=64)
        return d_student, d_teacher


def custom_op(student, teacher):
    return Distillation.apply(student.contiguous(), teacher.contiguous())
