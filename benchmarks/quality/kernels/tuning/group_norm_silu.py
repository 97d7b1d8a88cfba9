"""Group norm and SiLU. The statistics of a group's blocks are merged by Welford's rule."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.float32
GROUPS = 3


def make_cases(runtime):
    return [OperatorCase(input_shapes=((2, 12, 37), (12,), (12,)), labels={"B": 2, "C": 12, "L": 37})]


def golden(x, weight, bias):
    return F.silu(F.group_norm(x, GROUPS, weight, bias, eps=1e-5))


@triton.jit
def welford_merge(mean_a, m2_a, count_a, mean_b, m2_b, count_b):
    count = count_a + count_b
    delta = mean_b - mean_a
    mean = mean_a + delta * count_b / count
    m2 = m2_a + m2_b + delta * delta * count_a * count_b / count
    return mean, m2, count


@triton.jit
def statistics_kernel(x_ptr, mean_ptr, var_ptr, group_size, BLOCK: tl.constexpr):
    group = tl.program_id(0)
    mean = 0.0
    m2 = 0.0
    count = 0.0
    for start in range(0, group_size, BLOCK):
        offsets = start + tl.arange(0, BLOCK)
        mask = offsets < group_size
        x = tl.load(x_ptr + group * group_size + offsets, mask=mask, other=0.0).to(tl.float32)
        block_count = tl.minimum(group_size - start, BLOCK).to(tl.float32)
        block_mean = tl.sum(x) / block_count
        deviation = tl.where(mask, x - block_mean, 0.0)
        block_m2 = tl.sum(deviation * deviation)
        mean, m2, count = welford_merge(mean, m2, count, block_mean, block_m2, block_count)
    tl.store(mean_ptr + group, mean)
    tl.store(var_ptr + group, m2 / count)


@triton.jit
def normalise_kernel(x_ptr, w_ptr, b_ptr, mean_ptr, rstd_ptr, y_ptr, channels, per_group, length, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    offsets = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < length
    channel = row % channels
    group = row // per_group
    mean = tl.load(mean_ptr + group)
    rstd = tl.load(rstd_ptr + group)
    gain = tl.load(w_ptr + channel) * rstd
    shift = tl.load(b_ptr + channel)
    x = tl.load(x_ptr + row * length + offsets, mask=mask, other=0.0)
    y = (x - mean) * gain + shift
    y = y / (1 + tl.exp(-y))
    tl.store(y_ptr + row * length + offsets, y, mask=mask)


def custom_op(x, weight, bias):
    x, weight, bias = x.contiguous(), weight.contiguous(), bias.contiguous()
    batch, channels, length = x.shape
    assert channels % GROUPS == 0
    per_group = channels // GROUPS
    mean = torch.empty(batch * GROUPS, dtype=torch.float32, device=x.device)
    var = torch.empty_like(mean)
    statistics_kernel[(batch * GROUPS,)](x, mean, var, per_group * length, BLOCK=64)
    rstd = torch.rsqrt(var + 1e-5)
    y = torch.empty_like(x)
    grid = (batch * channels, triton.cdiv(length, 16))
    normalise_kernel[grid](x, weight, bias, mean, rstd, y, channels, per_group, length, BLOCK=16)
    return y
