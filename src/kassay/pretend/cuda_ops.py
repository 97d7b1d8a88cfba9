"""Forms of torch ops that only CUDA has a kernel for, written with ops that the CPU has."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from kassay.pretend.mode import call
from kassay.pretend.transfers import Function, Handler


def _product(func: Function, /, *args: Any, **kwargs: Any) -> Any:
    """`mm` and its kin with `out_dtype`. Products of 16-bit floats are exact in float32."""
    dtype = kwargs.pop("out_dtype", None)
    if isinstance(args[-1] if args else None, torch.dtype):
        args, dtype = args[:-1], args[-1]
    if dtype is None or dtype is args[-1].dtype:
        return call(func, *args, **kwargs)
    if dtype is not torch.float32 or args[-1].dtype not in (torch.float16, torch.bfloat16):
        raise RuntimeError("out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs")
    with torch._C._DisableAutocast():
        return call(func, *(call(Tensor.float, matrix) for matrix in args), **kwargs)


def _attention(func: Function, /, *args: Any, **kwargs: Any) -> Any:
    """The code may have allowed only a back end that the CPU lacks."""
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        return call(func, *args, **kwargs)


def _histogram(func: Function, values: Tensor, /, *args: Any, **kwargs: Any) -> Any:
    if values.is_floating_point():
        return call(func, values, *args, **kwargs)
    return call(Tensor.to, call(func, call(Tensor.double, values), *args, **kwargs), values.dtype)


def handlers() -> dict[object, Handler]:
    return {
        **dict.fromkeys((torch.mm, torch.bmm, torch.addmm, torch.baddbmm), _product),
        **dict.fromkeys((torch.histc, Tensor.histc), _histogram),
        torch.nn.functional.scaled_dot_product_attention: _attention,
    }
