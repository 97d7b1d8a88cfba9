"""Fill fresh memory with values that show when a result depends on it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from kassay.frames import is_ours
from kassay.results import SourceLine
from kassay.tracing.modes import Arguments, Keywords, OpMode
from kassay.tracing.ops import Op, Route

_BYTES = (0x5A, 0xA5)
"""Every byte of an integer. As an index, either poison is far out of range; as a number, one has each sign."""


@contextmanager
def poisoned(variant: int, only: frozenset[SourceLine] | None = None) -> Iterator[set[SourceLine]]:
    """Poison what `torch.empty` and its kin give, and gather the lines that called them.

    In variant 0 floats are NaN. In variant 1 they are huge and of alternating sign, for the maxima, minima and
    comparisons that ignore a NaN. With `only`, what other lines allocate is zero.
    """
    mode = _PoisonMode(variant % len(_BYTES), only)
    with mode:
        yield mode.allocations


def looks_poisoned(values: Tensor) -> Tensor:
    """Which elements hold one of the poisons. A boolean cannot tell."""
    if values.dtype is torch.bool:
        return torch.zeros_like(values)
    if values.is_floating_point():
        return values.double().isnan() | (values.double().abs() == _huge(values.dtype))
    size = values.dtype.itemsize
    first, second = (values.new_full((size,), byte, dtype=torch.uint8).view(values.dtype)[0] for byte in _BYTES)
    return (values == first) | (values == second)


class _PoisonMode(OpMode):
    def __init__(self, variant: int, only: frozenset[SourceLine] | None) -> None:
        super().__init__()
        self.variant, self.only = variant, only
        self.allocations: set[SourceLine] = set()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # Otherwise `torch.compile` would run its function eagerly, and what it compiles would go untested.

    def handle(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        if op.route is not Route.ALLOCATE:
            return op.overload(*args, **kwargs)
        kept_bytes = args[0].untyped_storage().nbytes() if op.name.startswith("resize") else 0
        tensor = op.overload(*args, **kwargs)
        if tensor.layout is not torch.strided or tensor.is_meta:
            return tensor
        size = tensor.dtype.itemsize
        start, stop = kept_bytes // size, tensor.untyped_storage().nbytes() // size
        if stop > start:
            fresh, line = tensor.as_strided((stop - start,), (1,), start), _calling_line()
            if line is not None:
                self.allocations.add(line)
            if self.only is None or line in self.only:
                _poison(fresh, self.variant)
            else:
                fresh.view(torch.uint8).zero_()
        return tensor


def _poison(flat: Tensor, variant: int) -> None:
    if flat.is_complex():
        flat = torch.view_as_real(flat).flatten()
    if flat.dtype is torch.bool:
        flat.fill_(variant == 0)
    elif not flat.is_floating_point() or flat.dtype is torch.float4_e2m1fn_x2:
        flat.view(torch.uint8).fill_(_BYTES[variant])
    elif variant == 0:
        # Atomic minima and maxima compare bits as integers: this NaN wins the one, and variant 1 the other.
        flat.fill_(-torch.nan)
    else:
        flat.fill_(_huge(flat.dtype))
        flat[1::2].fill_(-_huge(flat.dtype))


@cache
def _huge(dtype: torch.dtype) -> float:
    """A value that the dtype holds exactly, and not its largest, which clamps and masks also give."""
    if dtype is torch.float8_e8m0fnu:
        return 2.0**126
    return 1.5 * 2.0 ** (int(torch.finfo(dtype).max).bit_length() - 2)


def _calling_line() -> SourceLine | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _is_plumbing(frame.f_code.co_filename):
        frame = frame.f_back
    return SourceLine(frame.f_code.co_filename, frame.f_lineno) if frame is not None else None


@cache
def _is_plumbing(file: str) -> bool:
    return is_ours(file) or Path(file).is_relative_to(Path(torch.__file__).parent)
