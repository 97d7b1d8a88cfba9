"""Fused ops of `torch_npu` that goldens call, as their documented formulas. They compute in float32 or wider."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kassay.plugin.host import Finding, KernelError, Verdict, calling_lines


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def npu_rms_norm(input: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    x = _wide(input)
    scale = torch.rsqrt((x * x).mean(tuple(range(-gamma.dim(), 0)), keepdim=True) + epsilon)
    return (x * scale * gamma).to(input.dtype), scale


def npu_add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor, Tensor]:
    total = x1 + x2
    return (*npu_rms_norm(total, gamma, epsilon), total)


def npu_swiglu(input: Tensor, dim: int = -1) -> Tensor:
    gate, value = _wide(input).chunk(2, dim)
    return (torch.nn.functional.silu(gate) * value).to(input.dtype)


def npu_rotary_mul(input: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half") -> Tensor:
    x = _wide(input)
    if rotary_mode == "half":
        first, second = x.chunk(2, -1)
        turned = torch.cat((-second, first), -1)
    elif rotary_mode == "interleave":
        turned = torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2)
    else:
        raise _lacking(f"npu_rotary_mul with the mode {rotary_mode!r}")
    return (x * r1 + turned * r2).to(input.dtype)


_OPS: dict[str, Callable[..., Any]] = {
    **{op.__name__: op for op in (npu_rms_norm, npu_add_rms_norm, npu_swiglu, npu_rotary_mul)},
    "npu_silu": torch.nn.functional.silu,
}


def find(name: str) -> Callable[..., Any]:
    """An op that is not here can be imported, and leaves the check undecided if it is called."""

    def lacking(*args: object, **kwargs: object) -> None:
        raise _lacking(name)

    if not name.startswith(("npu_", "_npu_")):
        raise AttributeError(f"The torch_npu that kassay pretends has no attribute {name!r}.")
    return _OPS.get(name, lacking)


def _lacking(what: str) -> KernelError:
    message = f"torch_npu.{what} runs only on an NPU. Write it with torch ops, or check this file with --device npu."
    return KernelError(
        Finding(kind="unsupported", verdict=Verdict.UNCHECKED, message=message, suspects=calling_lines())
    )
