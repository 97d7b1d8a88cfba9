"""Generalised advantage estimation: a discounted sum from the end, by chunks with a carry."""

import math

import torch
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.float32
GAMMA, LAMBDA = 0.99, 0.9


def make_cases(runtime):
    return [OperatorCase(input_shapes=((5, 43), (5, 44)), labels={"B": 5, "T": 43})]


def golden(rewards, values):
    running = torch.zeros_like(rewards[:, 0])
    advantages = []
    for t in reversed(range(rewards.shape[1])):
        running = rewards[:, t] + GAMMA * values[:, t + 1] - values[:, t] + GAMMA * LAMBDA * running
        advantages.append(running)
    advantage = torch.stack(advantages[::-1], dim=1)
    return advantage, advantage + values[:, :-1]


@triton.jit
def advantage_kernel(r_ptr, v_ptr, adv_ptr, stride_r, stride_v, T, gamma, log_discount, CHUNK: tl.constexpr):
    row = tl.program_id(0)
    r_ptr += row * stride_r
    v_ptr += row * stride_v
    lanes = tl.arange(0, CHUNK)
    gap = lanes[None, :] - lanes[:, None]
    weights = tl.where(gap >= 0, tl.exp(gap * log_discount), 0.0)
    carry_weights = tl.exp((CHUNK - lanes) * log_discount)
    carry = 0.0
    n_chunks = tl.cdiv(T, CHUNK)
    for step in range(n_chunks):
        times = (n_chunks - 1 - step) * CHUNK + lanes
        mask = times < T
        reward = tl.load(r_ptr + times, mask=mask, other=0.0)
        value = tl.load(v_ptr + times, mask=mask, other=0.0)
        next_value = tl.load(v_ptr + times + 1, mask=mask, other=0.0)
        td_error = reward + gamma * next_value - value
        advantage = tl.sum(weights * td_error[None, :], axis=1)
        advantage += carry * carry_weights
        tl.store(adv_ptr + row * T + times, advantage, mask=mask)
        carry = tl.sum(tl.where(lanes == 0, advantage, 0.0), axis=0)


def custom_op(rewards, values):
    rewards, values = rewards.contiguous(), values.contiguous()
    batch, steps = rewards.shape
    assert values.shape == (batch, steps + 1)
    advantage = torch.empty_like(rewards)
    log_discount = math.log(GAMMA * LAMBDA)
    stride_r = rewards.stride(0)
    stride_v = values.stride(0)
    advantage_kernel[(batch,)](rewards, values, advantage, stride_r, stride_v, steps, GAMMA, log_discount, CHUNK=16)
    returns = advantage + values[:, :steps]
    return advantage, returns
