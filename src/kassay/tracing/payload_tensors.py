"""Payloads in torch tensors. As on a GPU, a float tensor holds patterns, and `embed` gives their payloads."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kassay.errors import UsageError
from kassay.numerics.fpsan.algebra import Algebra, Layout, Word
from kassay.numerics.fpsan.arrays import ArrayAlgebra, signed, unsigned
from kassay.numerics.fpsan.releases import Rules, find_release
from kassay.tracing.modes import untraced

INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
"""By their size in bytes."""
_FLOATS = {
    "fp64": torch.float64,
    "fp32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp8e4nv": torch.float8_e4m3fn,
    "fp8e5": torch.float8_e5m2,
    "fp8e4b8": torch.float8_e4m3fnuz,
    "fp8e5b16": torch.float8_e5m2fnuz,
}
"""By Triton's names."""
_ONES = (0x3FF << 52, 0x3F800000, 0x3C00, 0x3F80, 0x38, 0x3C, 0x40, 0x40)
LAYOUTS = {dtype: Layout(8 * dtype.itemsize, one) for dtype, one in zip(_FLOATS.values(), _ONES, strict=True)}
"""The dtypes that have payloads."""


def words_of(tensor: Tensor) -> Word:
    """Its bits, whatever its dtype, with at least one dimension."""
    with untraced():
        bits = tensor.detach().resolve_neg().view(INTEGERS[tensor.dtype.itemsize])
        return unsigned(np.atleast_1d(bits.cpu().numpy()))


def write_words(tensor: Tensor, words: Word) -> Tensor:
    with untraced():
        bits = torch.from_numpy(signed(words))
        tensor.detach().view(bits.dtype).copy_(bits if tensor.dim() else bits[0])
    return tensor


def payloads_of(tensor: Tensor, algebra: Algebra) -> Word:
    return algebra.embed(words_of(tensor), LAYOUTS[tensor.dtype])


def write_payloads(tensor: Tensor, payloads: Word, algebra: Algebra) -> Tensor:
    """They are cast to its width."""
    layout = LAYOUTS[tensor.dtype]
    return write_words(tensor, algebra.unembed(algebra.cast(payloads, layout.bits), layout))


def embed(floats: Any, *, version: str | None = None) -> Tensor:
    """The payloads of a float tensor or a `triton.TensorWrapper`, as signed integers of the same width."""
    tensor = _floats(floats)
    payloads = payloads_of(tensor, ArrayAlgebra(Rules(find_release(version))))
    return write_words(torch.empty_like(tensor, dtype=INTEGERS[tensor.dtype.itemsize]), payloads)


def unembed(payloads: Tensor, dtype: Any = torch.float32, *, version: str | None = None) -> Tensor:
    """The floats that have these payloads. Integers of another width are sign-extended or truncated."""
    if not isinstance(payloads, Tensor) or payloads.is_floating_point() or payloads.is_complex():
        raise UsageError(f"Payloads are a tensor of integers, not {getattr(payloads, 'dtype', type(payloads))}.")
    algebra, dtype = ArrayAlgebra(Rules(find_release(version))), _float_dtype(dtype)
    words = algebra.resize(words_of(payloads), 8 * dtype.itemsize)
    return write_payloads(torch.empty_like(payloads, dtype=dtype), words, algebra)


@dataclass(frozen=True, repr=False)
class PayloadComparison:
    """It is true if all payloads are equal, and prints as the evidence."""

    differing: int
    elements: int
    first: tuple[int, ...] | None
    """The index of the first element that differs."""

    def __bool__(self) -> bool:
        return not self.differing

    def __repr__(self) -> str:
        if self.first is None:
            return f"All {self.elements:,} payloads are equal."
        return f"{self.differing:,} of {self.elements:,} payloads differ, the first at {list(self.first)}."


def compare_payloads(first: Any, second: Any) -> PayloadComparison:
    """Bit for bit. `torch.equal` would not do: many payloads look like NaN, and two of them like zero."""
    ours, theirs = _floats(first), _floats(second)
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        kinds = " and ".join(f"{tensor.dtype} {tuple(tensor.shape)}" for tensor in (ours, theirs))
        raise UsageError(f"Only payloads of one dtype and shape can be compared, not {kinds}.")
    places = np.argwhere((words_of(ours) != words_of(theirs)).reshape(ours.shape))
    return PayloadComparison(len(places), ours.numel(), tuple(map(int, places[0])) if len(places) else None)


def _floats(given: Any) -> Tensor:
    tensor = given if isinstance(given, Tensor) else getattr(given, "base", None)
    if not isinstance(tensor, Tensor):
        raise UsageError(f"Expected a tensor of floats or a triton.TensorWrapper, not a {type(given).__name__}.")
    dtype = _float_dtype(given.dtype)
    return tensor if tensor.dtype is dtype else tensor.view(dtype)


def _float_dtype(dtype: Any) -> torch.dtype:
    """From torch's or Triton's."""
    found = _FLOATS.get(str(dtype), dtype)
    if not isinstance(found, torch.dtype) or found not in LAYOUTS:
        raise UsageError(f"{dtype} has no payloads. For integer storage, pass a view or a TensorWrapper of floats.")
    return found
