"""What kernels compute on the way to ops that torch takes in one step.

Torch's own decompositions import sympy and dynamo, which takes over a second, so the common ops are spelled out here.
Each function takes its op's arguments, and matters only for the values that it computes.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from kassay.tracing.ops import Op

_DECOMPOSED = ("norm", "gelu_backward", "mish", "attention")
Dims = int | list[int] | None


def _softmax(x: Tensor, dim: Any, *_: object, **__: object) -> object:
    peak = x.amax(dim, keepdim=True)
    total = (weights := (x - peak).exp()).sum(dim, keepdim=True)
    return weights / total, x - (peak + total.log())


def _variance(x: Tensor, dim: Dims = None, *_: object, **__: object) -> Tensor:
    x.square().mean(dim)
    return (x - x.mean(dim, keepdim=True)).square().mean(dim, keepdim=True)


def _normalised(x: Tensor, dim: Dims, eps: float) -> Tensor:
    return (x - x.mean(dim, keepdim=True)) * (_variance(x, dim) + eps).rsqrt()


def _layer_norm(x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: object, eps: float) -> object:
    return _normalised(x, list(range(-len(shape), 0)), eps) * (1 if weight is None else weight)


def _group_norm(
    x: Tensor, weight: Tensor | None, bias: object, n: int, c: int, _: int, groups: int, eps: float
) -> object:
    return _normalised(x.reshape(n, groups, -1), -1, eps).reshape(n, c, -1) * (1 if weight is None else weight[:, None])


def _layer_norm_backward(
    upstream: Tensor, x: Tensor, shape: Sequence[int], mean: Tensor, rstd: Tensor, weight: Tensor | None, *_: object
) -> object:
    dims, unit, scaled = list(range(-len(shape), 0)), (x - mean) * rstd, upstream * (1 if weight is None else weight)
    slope, level = unit * (unit * scaled).mean(dims, keepdim=True), scaled.mean(dims, keepdim=True)
    return upstream * unit, scaled - (slope + level), scaled - slope, scaled - level


def _gelu(x: Tensor, approximate: str = "none") -> object:
    if approximate == "none":
        return 0.5 * (1 + (x * math.sqrt(0.5)).erf())
    return 0.5 * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))).tanh()), 1 + 0.044715 * x * x


def _silu_backward(upstream: Tensor, x: Tensor) -> object:
    gate = x.sigmoid()
    return gate * (1 + x * (1 - gate)), x * gate * (1 - gate), upstream * gate


_INTERIORS: dict[str, Callable[..., object]] = {
    **dict.fromkeys(("_softmax", "_safe_softmax", "_log_softmax", "logsumexp"), _softmax),
    **dict.fromkeys(("var", "var_mean", "std", "std_mean"), _variance),
    **dict.fromkeys(("addmm", "baddbmm"), lambda _, a, b, **__: a @ b),
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "linalg_vector_norm": lambda x, order=2, dim=None, *_, **__: x.abs().pow(order).sum(dim),
    "mean": lambda x, dim=None, *_, **__: x.sum(dim),
    "gelu": _gelu,
    "silu": Tensor.sigmoid,
    "silu_backward": _silu_backward,
    "sigmoid": lambda x: (1 + (-x).exp(), 1 + x.exp()),
    "softplus": lambda x, *_: 1 + x.exp(),
    "tanh": lambda x: (torch.sigmoid(2 * x), (2 * x).exp() - 1),
    "addcmul": lambda _, a, b, value=1: a * b * value,
    "addcdiv": lambda _, a, b, value=1: a / b * value,
    "lerp": lambda a, b, weight: ((b - a) * weight, a * (1 - weight), b * weight),
    "xlogy": lambda _, y: y.log(),
    "_softmax_backward_data": lambda upstream, p, dim, _: upstream - (upstream * p).sum(dim, keepdim=True),
    "_log_softmax_backward_data": lambda upstream, log_p, dim, _: (
        log_p.exp() - 1,
        log_p.exp() * upstream.sum(dim, True),
    ),
}


def interior_of(op: Op) -> Callable[..., object] | None:
    if op.name in _INTERIORS:
        return _INTERIORS[op.name]
    return decomposition_table.get(op.overload) if any(word in op.name for word in _DECOMPOSED) else None
