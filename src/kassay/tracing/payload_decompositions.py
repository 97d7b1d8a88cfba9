"""Compound ops in basic ones, where torch has no decomposition, or one that no kernel would follow.

Each takes the op's own arguments. `NotImplemented` leaves the op as it is.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from kassay.tracing.modes import tensors_in
from kassay.tracing.ops import Op

_MOST_FACTORS = 32


def through_a_copy(op: Op, /, *args: Any, **kwargs: Any) -> Any:
    """An in-place or `out=` op, by its functional form."""
    targets = tensors_in([kwargs.pop(name) for name in op.outs]) or [args[0]]
    for target, values in zip(targets, tensors_in(getattr(torch.ops.aten, op.name)(*args, **kwargs)), strict=True):
        (target.resize_(values.shape) if op.outs and target.shape != values.shape else target).copy_(values)
    return tuple(targets) if len(targets) > 1 else targets[0]


def each_in_turn(op: Op, /, *args: Any, **kwargs: Any) -> Any:
    """A `_foreach` op, a tensor at a time."""
    function = getattr(torch.ops.aten, op.name + "_" * bool(op.in_place))
    rows = zip(*(value if isinstance(value, list | tuple) else [value] * len(args[0]) for value in args), strict=True)
    if op.name in ("addcmul", "addcdiv") and len(args) == 4:  # Their plain forms take the last as a keyword.
        results = [function(*row[:3], value=row[3]) for row in rows]
    else:
        results = [function(*row, **kwargs) for row in rows]
    return None if op.in_place else results


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _add(first: Any, second: Any, alpha: Any = 1) -> Any:
    return NotImplemented if alpha == 1 else torch.add(first, second * alpha)


def _sub(first: Any, second: Any, alpha: Any = 1) -> Any:
    return NotImplemented if alpha == 1 else torch.sub(first, second * alpha)


def _div(first: Any, second: Any, rounding_mode: str | None = None) -> Any:
    return NotImplemented if rounding_mode is None else getattr(torch.div(first, second), rounding_mode)()


def _remainder(first: Any, second: Any) -> Tensor:
    return torch.sub(first, torch.div(first, second).floor() * second)


def _clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    x = x if min is None else x.clamp_min(min)
    return x if max is None else x.clamp_max(max)


def _pow(base: Any, exponent: Any) -> Any:
    if not isinstance(base, Tensor):
        return exponent.exp2() if base == 2 else NotImplemented
    if isinstance(exponent, Tensor) or not base.is_floating_point():
        return NotImplemented
    if abs(exponent) == 0.5:
        return base.sqrt() if exponent > 0 else base.rsqrt()
    if abs(exponent) > _MOST_FACTORS or not float(exponent).is_integer():
        return NotImplemented
    power = reduce(torch.mul, [_widened(base)] * abs(int(exponent)), torch.ones_like(base))
    return (power.reciprocal() if exponent < 0 else power).to(base.dtype)


def _round(x: Tensor, decimals: int = 0) -> Any:
    return torch.round(x * 10.0**decimals) / 10.0**decimals if decimals else NotImplemented


def _var(x: Tensor, dim: Sequence[int] | None = None, correction: float | None = None, keepdim: bool = False) -> Tensor:
    dims, wide = list(dim or range(x.dim())), _widened(x)
    count = math.prod(x.shape[each] for each in dims) if x.dim() else 1
    centred = wide - wide.sum(dims, keepdim=True) / count
    return ((centred * centred).sum(dims, keepdim) / (count - (1 if correction is None else correction))).to(x.dtype)


def _grouped(tensor: Tensor, queries: Tensor) -> Tensor:
    """Keys or values, with a head for each of the queries'."""
    return _widened(tensor).repeat_interleave(queries.shape[-3] // tensor.shape[-3], -3)


def _weights(q: Tensor, k: Tensor, causal: bool, mask: Tensor | None, scale: float) -> tuple[Tensor, Tensor]:
    """Torch's decomposition scales both factors by the root of the scale, which FpSan cannot square again."""
    scores = _widened(q) @ _grouped(k, q).mT * scale
    if causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf)
    scores = scores if mask is None else scores + mask
    peak = scores.amax(-1, keepdim=True)
    return (scores - peak).exp(), peak


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Any:
    if dropout_p:
        return NotImplemented
    weights, peak = _weights(q, k, is_causal, attn_mask, 1 / math.sqrt(q.shape[-1]) if scale is None else scale)
    total = weights.sum(-1, keepdim=True)
    return (weights @ _grouped(v, q) / total).to(q.dtype), (peak + total.log()).squeeze(-1)


def _attention_backward(
    upstream: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    def ungrouped(gradient: Tensor) -> Tensor:
        return gradient.unflatten(-3, (k.shape[-3], -1)).sum(-3).to(k.dtype)

    scale, upstream = 1 / math.sqrt(q.shape[-1]) if scale is None else scale, _widened(upstream)
    weights = _weights(q, k, is_causal, attn_mask, scale)[0]
    weights = weights / weights.sum(-1, keepdim=True)
    scores = weights * (upstream @ _grouped(v, q).mT - (upstream * out).sum(-1, keepdim=True)) * scale
    return (scores @ _grouped(k, q)).to(q.dtype), ungrouped(scores.mT @ _widened(q)), ungrouped(weights.mT @ upstream)


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "add": _add,
    "sub": _sub,
    "rsub": lambda first, second, alpha=1: torch.sub(second, first, alpha=alpha),
    "div": _div,
    "floor_divide": lambda first, second: _div(first, second, "floor"),
    "remainder": _remainder,
    "reciprocal": lambda x: torch.div(1, x),
    "relu": lambda x: x.clamp_min(0),
    "clamp": _clamp,
    "pow": _pow,
    "round": _round,
    "var": _var,
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "_scaled_dot_product_flash_attention_for_cpu_backward": _attention_backward,
}
