"""Kernels modelled in torch, with the roundings and orders that real kernels have."""

import math

import numpy as np
import torch
import torch.nn.functional as F

F32, F16, BF16, FP8 = torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn
LOG2E = math.log2(math.e)


def in_float32(function):
    """Load, compute in float32, and round once on the store."""

    def kernel(*inputs):
        result = function(*(x.float() for x in inputs))
        return tuple(r.to(inputs[0].dtype) for r in result) if type(result) is tuple else result.to(inputs[0].dtype)

    return kernel


def off_by(values, ulps):
    """The result of an instruction whose error is anywhere within `ulps` of float32."""
    return values * (1 + (torch.rand_like(values).double() * 2 - 1) * ulps * 2.0**-23).float()


def fast_exp(x):
    """`ex2.approx.ftz` after a multiplication."""
    result = off_by(torch.exp2(x * LOG2E), 2)
    return result * (result >= 2.0**-126)


def fast_divide(x, y):
    return off_by(x / y, 2)


def fast_log(x):
    """`lg2.approx`, whose error near 1 is absolute."""
    return (off_by(x.log2(), 2) + (torch.rand_like(x) * 2 - 1) * 2.0**-22.6 * (x != 1)) * math.log(2)


def fast_tanh(x):
    """`tanh.approx`."""
    return off_by(x.tanh(), 2**12 * (x.abs() < 4)).clamp(-1, 1)


def fast_sigmoid(x):
    return fast_divide(1, 1 + fast_exp(-x))


def serial_sum(x):
    """Along the last dimension, one term after another. Torch's own cumsum keeps more bits than it shows."""
    return serial_scan(x)[..., -1]


def serial_scan(x):
    return torch.from_numpy(np.add.accumulate(x.numpy(), axis=-1))


def narrow_sum(x):
    total = torch.zeros_like(x[..., 0])
    for term in x.unbind(-1):
        total += term
    return total


def cut_to_tf32(x):
    return (x.view(torch.int32) & -(1 << 13)).view(F32)


def through(dtype, function):
    return lambda *inputs: function(*inputs).to(dtype).to(inputs[0].dtype)


def edited(function, edit):
    def kernel(*inputs):
        result = function(*inputs).clone()
        edit(result)
        return result

    return kernel


def scale_smallest_row(factor):
    return lambda y: y[y.float().abs().amax(-1).argmin()].mul_(factor)


def softmax(x):
    weights = fast_exp(x - x.amax(-1, keepdim=True))
    return fast_divide(weights, serial_sum(weights)[..., None])


def layer_norm(x, w, b, *, lost=0):
    centred = x - (serial_sum(x) / x.shape[-1])[..., None]
    variance = serial_sum(centred * centred) / (x.shape[-1] - lost)
    return centred * off_by(torch.rsqrt(variance + 1e-5), 2)[..., None] * w + b


def one_pass_layer_norm(x, w, b):
    mean = x.mean(-1, keepdim=True)
    return (x - mean) * torch.rsqrt((x * x).mean(-1, keepdim=True) - mean * mean + 1e-5) * w + b


def rms_norm(x, w):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * w


def with_gradients(function):
    """The last input is the gradient of the output."""

    def run(*inputs):
        leaves = [x.detach().requires_grad_() for x in inputs[:-1]]
        output = function(*leaves)
        return (output.detach(), *torch.autograd.grad(output, leaves, inputs[-1]))

    return run


def rms_norm_by_hand(x, w, dy):
    scale = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-6)
    normed, m = (x.float() * scale).to(x.dtype), (dy * w).float()
    dx = scale * (m - scale * scale * (m * x.float()).mean(-1, keepdim=True) * x.float())
    return normed * w, dx.to(x.dtype), (dy.float() * normed.float()).sum(0).to(x.dtype)


def serial_matmul(a, b):
    return serial_sum(a[:, None, :] * b.T[None])


def split_k(a, b):
    parts = [x @ y for x, y in zip(a.split(64, 1), b.split(64, 0), strict=True)]
    return serial_sum(torch.stack(parts, -1)[..., torch.randperm(len(parts))])


def causal_scores(q, k, shift=0):
    visible = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril(shift)
    return (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(~visible, -math.inf)


def attention(q, k, v):
    return causal_scores(q, k).softmax(-1) @ v


def flash(q, k, v, do, *, shift=0, scale=1.0):
    """Forward and backward, with the probabilities and their gradients rounded before each matmul."""
    dtype = q.dtype
    q, k, v, do = (x.float() for x in (q, k, v, do))
    scores = causal_scores(q, k, shift)
    peak = scores.amax(-1, keepdim=True)
    weights = fast_exp(scores - peak)
    total = weights.sum(-1, keepdim=True)
    out = (weights.to(dtype).float() @ v / total).to(dtype)
    p = fast_exp(scores - (peak + total.log()))
    ds = (p * (do @ v.mT - (out.float() * do).sum(-1, keepdim=True))).to(dtype).float()
    factor = scale * q.shape[-1] ** -0.5
    return out, (ds @ k * factor).to(dtype), (ds.mT @ q * factor).to(dtype), (p.to(dtype).float().mT @ do).to(dtype)


def recurrence(x, gate):
    decay, state, states = torch.sigmoid(gate), torch.zeros_like(x[..., 0]), []
    for t in range(x.shape[-1]):
        state = state * decay[..., t] + x[..., t]
        states.append(state)
    return torch.stack(states, -1)


def doubling_scan(x, gate):
    decay, step = fast_sigmoid(gate), 1
    while step < x.shape[-1]:
        x = x + decay * F.pad(x, (step, 0))[..., :-step]
        decay, step = decay * F.pad(decay, (step, 0), value=1.0)[..., :-step], step * 2
    return x


def rope(x, angles=lambda position, i: position * 10000**-i):
    half = x.shape[-1] // 2
    angle = angles(torch.arange(x.shape[0]).float()[:, None], torch.arange(half) / half)
    a, b = x.split(half, -1)
    return torch.cat([a * angle.cos() - b * angle.sin(), b * angle.cos() + a * angle.sin()], -1)


def quantise(x, rounding=torch.round, *, reciprocal=False, dtype=torch.int8):
    top, x = (127 if dtype is torch.int8 else 448), x.float()
    peak = x.abs().amax(-1, keepdim=True).clamp(min=1e-12)
    scaled = x * fast_divide(top, peak) if reciprocal else x / (peak / top)
    return (rounding(scaled) if dtype is torch.int8 else scaled.clamp(-top, top)).to(dtype), peak / top


def fake_quantise(x, *args, **kwargs):
    codes, scale = quantise(x, *args, **kwargs)
    return (codes.float() * scale).to(x.dtype)


def quantised_matmul(a, b, **kwargs):
    (a8, a_scale), (b8, b_scale) = quantise(a, dtype=FP8, **kwargs), quantise(b.T, dtype=FP8, **kwargs)
    return (a8.float() @ b8.float().T * a_scale * b_scale.T).to(a.dtype)


def route(x, w, matmul=torch.matmul, k=2):
    weights, experts = matmul(x.float(), w.float()).softmax(-1).topk(k)
    return weights, experts, w.float().T[experts].mul(weights[..., None]).sum(1)


def gelu_tanh(x, tanh):
    return 0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def buckets(x):
    return torch.arange(x.shape[0]) % 3


def atomic_buckets(x):
    order = torch.randperm(x.shape[0])
    return torch.stack([serial_sum(F.pad(x[order][buckets(x)[order] == i].T, (1, 0))) for i in range(3)])


def causal_fill(x):
    return (x * 0.3).masked_fill(torch.ones_like(x, dtype=torch.bool).triu(1), torch.finfo(x.dtype).min / 2)


def relu_layer(x, w, matmul=torch.matmul):
    return matmul(x, w).relu()
