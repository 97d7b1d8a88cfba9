"""A float64 shadow for each storage of floats.

The real storage holds its shadow rounded to the declared dtype. Code that knows nothing of shadows can write the real
storage at any time, so an element of a shadow counts only while it still rounds to the real one; otherwise it is
read again from the real one. A shadow hangs on its storage and dies with it.

The functions for a whole storage may be called under any mode. The rest need a dispatch mode or `untraced()`.
"""

import torch
from torch import Tensor

from kassay.tracing.modes import untraced

_SHADOWS = "_kassay_shadows"
_WIDEST = (torch.float64, torch.complex128)
_PACKED = (torch.float4_e2m1fn_x2,)
"""Torch can neither convert these nor compute with them."""


def has_shadow(dtype: torch.dtype) -> bool:
    return (dtype.is_floating_point or dtype.is_complex) and dtype not in _PACKED


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64


def shadow_storage(tensor: Tensor) -> Tensor:
    """The flat float64 tensor whose element i shadows element i of the whole storage of a float tensor.

    A float64 storage is its own shadow. Whoever writes an element must also write it, rounded, to the real storage.
    """
    with untraced():
        return shadow(_whole(tensor.detach()))


def unchecked_shadow_storage(tensor: Tensor) -> Tensor:
    """The same, perhaps with stale elements, for a reader that tests each one."""
    flat = _shadows_of(tensor).get(tensor.dtype)
    return flat if flat is not None and flat.numel() == _capacity(tensor) else shadow_storage(tensor)


def shadow(tensor: Tensor) -> Tensor:
    """The view of the shadow that matches a tensor, brought up to date."""
    if tensor.dtype in _WIDEST:
        return tensor
    if tensor.is_complex():
        if tensor.is_conj():
            return shadow(tensor.conj()).conj()
        return torch.view_as_complex(shadow(torch.view_as_real(tensor)))
    if not tensor.numel():
        return tensor.double()
    shadows = _shadows_of(tensor)
    flat = shadows.get(tensor.dtype)
    if flat is None or flat.numel() != _capacity(tensor):
        shadows[tensor.dtype] = _grown(flat, tensor)
        return shadow(tensor) if flat is not None else _like(shadows[tensor.dtype], tensor)
    view = _like(flat, tensor)
    if not torch.equal(view.to(tensor.dtype), tensor):
        _refresh(flat, tensor)
    return view


def round_into(tensor: Tensor, values: Tensor) -> None:
    """Make the real tensor follow `values`, its shadow, after that was changed."""
    if values is tensor:
        return
    tensor.copy_(values)
    if tensor.dtype.itemsize < 2:  # Rounding to so few bits is part of the formula.
        values.copy_(tensor)


def shadowed(values: Tensor, dtype: torch.dtype) -> Tensor:
    """A new tensor of `dtype` that has `values` as its shadow. It takes over their memory."""
    tensor = values.to(dtype)
    if tensor is values or dtype.itemsize < 2:
        return tensor
    if values.is_complex() or values.storage_offset() or values.stride() != tensor.stride():
        shadow(tensor).copy_(values)
    else:
        _shadows_of(tensor)[dtype] = values.as_strided((values.numel(),), (1,))
    return tensor


def forget(tensor: Tensor) -> None:
    """Make the real values of a tensor's storage its true values."""
    _shadows_of(tensor).clear()


def _shadows_of(tensor: Tensor) -> dict[torch.dtype, Tensor]:
    """By dtype, since a view can read the same bytes as another type."""
    return vars(tensor.untyped_storage()).setdefault(_SHADOWS, {})


def _capacity(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.dtype.itemsize


def _whole(tensor: Tensor) -> Tensor:
    return tensor.as_strided((_capacity(tensor),), (1,), 0)


def _like(flat: Tensor, tensor: Tensor) -> Tensor:
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _grown(old: Tensor | None, tensor: Tensor) -> Tensor:
    flat = _whole(tensor).double()
    if old is not None:
        kept = min(old.numel(), flat.numel())
        flat[:kept] = old[:kept]
    return flat


def _refresh(flat: Tensor, tensor: Tensor) -> None:
    """Read again the stale elements between a view's first and last."""
    start = int(tensor.storage_offset())
    stop = start + 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    values, real = flat[start:stop], _whole(tensor)[start:stop].double()
    values.copy_(torch.where(values.to(tensor.dtype).double() == real, values, real))
