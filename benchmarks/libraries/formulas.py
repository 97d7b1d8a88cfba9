"""Goldens in plain PyTorch that more than one entry point computes."""

import torch


def rms_norm(x, weight=1.0, eps=1e-6):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight


def rotate(x, cos, sin):
    """A rotary embedding that pairs each element with the one half a head away."""
    first, second = x.chunk(2, -1)
    return torch.cat((first * cos - second * sin, second * cos + first * sin), -1)


def attention(q, k, v, bias=0.0, *, allowed=None):
    """Softmax attention over (batch, head, time, width). `allowed` is given query position minus key position."""
    scores = q @ k.mT / q.shape[-1] ** 0.5 + bias
    if allowed is not None:
        position = torch.arange(q.shape[-2], device=q.device)
        scores = scores.masked_fill(~allowed(position[:, None] - position), -torch.inf)
    return scores.softmax(-1) @ v


def causal(distance):
    return distance >= 0


def first(function):
    """The function, with only its first result."""
    return lambda *args, **kwargs: function(*args, **kwargs)[0]
