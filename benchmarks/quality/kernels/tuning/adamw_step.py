"""One step of AdamW in place, after clipping the gradient by its norm."""

import torch
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.float32
LR, BETA1, BETA2, EPS, WEIGHT_DECAY, MAX_NORM, STEP = 0.01, 0.9, 0.95, 1e-6, 0.1, 5.0, 3


def make_cases(runtime):
    return [OperatorCase(input_shapes=((300,),) * 4, labels={"N": 300})]


def input_factory(case, runtime):
    param, grad, exp_avg, noise = (torch.randn(shape, device=runtime.device) for shape in case.input_shapes)
    return param, grad, 0.1 * exp_avg, 0.01 * noise.square()


def golden(param, grad, exp_avg, exp_avg_sq):
    grad = grad * (MAX_NORM / (grad.norm() + 1e-6)).clamp(max=1.0)
    param.mul_(1 - LR * WEIGHT_DECAY)
    exp_avg.lerp_(grad, 1 - BETA1)
    exp_avg_sq.mul_(BETA2).addcmul_(grad, grad, value=1 - BETA2)
    denom = (exp_avg_sq / (1 - BETA2**STEP)).sqrt() + EPS
    param.addcdiv_(exp_avg, denom, value=-LR / (1 - BETA1**STEP))
    return param


@triton.jit
def sum_of_squares_kernel(grad_ptr, partial_ptr, n, BLOCK: tl.constexpr):
    pid = tl.program_id(0)
    offsets = pid * BLOCK + tl.arange(0, BLOCK)
    grad = tl.load(grad_ptr + offsets, mask=offsets < n, other=0.0)
    tl.store(partial_ptr + pid, tl.sum(grad * grad, axis=0))


@triton.jit
def adamw_kernel(
    p_ptr, g_ptr, m_ptr, v_ptr, clip_ptr, n, lr, beta1, beta2, eps, decay, bias1, bias2, BLOCK: tl.constexpr
):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    p = tl.load(p_ptr + offsets, mask=mask)
    g = tl.load(g_ptr + offsets, mask=mask)
    m = tl.load(m_ptr + offsets, mask=mask)
    v = tl.load(v_ptr + offsets, mask=mask)
    g *= tl.load(clip_ptr)
    m_new = beta1 * m + (1 - beta1) * g
    v_new = beta2 * v + (1 - beta2) * g * g
    m_hat = m_new / bias1
    v_hat = v_new / bias2
    update = m_hat / (tl.sqrt(v_hat) + eps)
    p -= lr * (update + decay * p)
    tl.store(p_ptr + offsets, p, mask=mask)
    tl.store(m_ptr + offsets, m_new, mask=mask)
    tl.store(v_ptr + offsets, v_new, mask=mask)


def custom_op(param, grad, exp_avg, exp_avg_sq):
    assert all(tensor.is_contiguous() for tensor in (param, grad, exp_avg, exp_avg_sq))
    n = param.numel()
    n_blocks = triton.cdiv(n, 128)
    partial = torch.empty(n_blocks, dtype=torch.float32, device=param.device)
    sum_of_squares_kernel[(n_blocks,)](grad, partial, n, BLOCK=128)
    norm = partial.sum().sqrt()
    clip = torch.clamp(MAX_NORM / (norm + 1e-6), max=1.0)
    bias1 = 1 - BETA1**STEP
    bias2 = 1 - BETA2**STEP
    adamw_kernel[(n_blocks,)](
        param, grad, exp_avg, exp_avg_sq, clip, n, LR, BETA1, BETA2, EPS, WEIGHT_DECAY, bias1, bias2, BLOCK=128
    )
    return param
