"""`torch.autocast("cuda")`: the CPU's autocast does the casts down, and the table here does CUDA's casts up."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from kassay.pretend.mode import call
from kassay.pretend.patches import Patch, wrapping
from kassay.pretend.transfers import Function, Handler

_IN_FLOAT32 = (
    *("acos", "asin", "cosh", "sinh", "tan", "erfinv", "exp", "expm1", "log", "log10", "log1p", "log2"),
    *("pow", "__pow__", "__rpow__", "__rtruediv__", "reciprocal", "rsqrt", "softplus"),
    *("sum", "cumsum", "cumprod", "logsumexp", "softmax", "softmin", "log_softmax"),
    *("norm", "normalize", "renorm", "dist", "pdist", "cosine_similarity", "layer_norm", "group_norm"),
)
"""What CUDA's autocast runs in float32 and the CPU's does not."""


def _in_float32(func: Function, /, *args: Any, **kwargs: Any) -> Any:
    if torch.is_autocast_enabled("cuda") and kwargs.get("dtype") is None:
        args, kwargs = tuple(map(_widened, args)), {name: _widened(value) for name, value in kwargs.items()}
    return call(func, *args, **kwargs)


def _widened(value: object) -> object:
    narrow = isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16)
    return call(Tensor.float, value) if narrow else value


def _set_for_the_cpu_too(setter: Function, *args: Any) -> None:
    setter(*args)
    if len(args) == 1 or args[0] == "cuda":
        setter("cpu", args[-1])


def _leave(leave: Function, region: Any, *exception: object) -> Any:
    """Leaving sets CUDA's former dtype, which the CPU would otherwise keep."""
    swallowed = leave(region, *exception)
    if region.device == "cuda" and not torch.is_autocast_enabled("cuda"):
        torch.set_autocast_dtype("cpu", torch.bfloat16)
    return swallowed


def handlers() -> dict[object, Handler]:
    owners = (torch, Tensor, torch.nn.functional)
    return {getattr(owner, name): _in_float32 for owner in owners for name in _IN_FLOAT32 if hasattr(owner, name)}


def patches() -> Iterator[Patch]:
    yield wrapping(torch, "set_autocast_enabled", _set_for_the_cpu_too)
    yield wrapping(torch, "set_autocast_dtype", _set_for_the_cpu_too)
    yield wrapping(torch.autocast, "__exit__", _leave)
