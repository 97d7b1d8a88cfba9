"""How much error is right for one float output, and how a kernel's error measures against that."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from kassay.tracing.noise import FEW_ELEMENTS, ROUNDING, relative_error, significant_bits

LIMIT = 5.0
"""How many yardsticks of error a right kernel may have."""
_BINADES = 2048
_COHORT_BINADES = 1
MOST_SLACK = 32.0
_PAST_UNDERFLOW = 2.0**24
"""How far above the smallest normal number a value may still have a factor that was flushed to zero."""


def rms(values: Tensor) -> float:
    if not values.numel():
        return 0.0
    norm = float(torch.linalg.vector_norm(values))
    if not 1e-140 < norm < 1e140 and 0 < (top := float(values.abs().max())) < math.inf:
        norm = top * float(torch.linalg.vector_norm(values / top))  # The squares left float64's range.
    return norm / math.sqrt(values.numel())


def one_rounding(sizes: Tensor, dtype: torch.dtype) -> Tensor:
    """The most that storing values of these sizes may cost. Devices flush subnormals, except those of float16."""
    info = torch.finfo(dtype)
    floor = info.tiny * info.eps / 2 if dtype is torch.float16 else info.tiny
    return (sizes * 2.0 ** -significant_bits(dtype)).clamp_(min=floor)


@dataclass(frozen=True)
class Ratios:
    """An error, in yardsticks."""

    rms: float
    each: Tensor

    @property
    def worst(self) -> float:
        return float(self.each.max())

    @property
    def passes(self) -> bool:
        return self.rms <= LIMIT and self.worst <= LIMIT


@dataclass(frozen=True, kw_only=True)
class Yardstick:
    """The error of right runs: over the whole output, and wherever it is smaller than that."""

    rms: float
    worst: float
    by_size: Tensor | None = None
    """For each binade of the true value."""
    by_place: tuple[Tensor, ...] = ()
    """For each row and each column, in shapes that broadcast."""

    def measure(self, errors: Tensor, truth: Tensor) -> Ratios:
        if self.by_size is None:
            local = torch.full_like(errors, self.worst)
        else:
            local = self.by_size.clamp(max=self.worst)[_binades(truth)]
        for limits in self.by_place:
            torch.minimum(local, limits, out=local)
        return Ratios(rms(errors) / self.rms, torch.div(errors, local, out=local))


class Samples:
    """Gathers the errors of right runs on one output."""

    def __init__(self, truth: Tensor, dtype: torch.dtype) -> None:
        self._truth, self._dtype = truth, dtype
        self._largest = torch.zeros_like(truth)
        """Each element's largest error so far."""
        self._tight: list[tuple[float, float]] = []
        self._loose: list[tuple[float, float]] = []

    def add(self, errors: Tensor, *, tight: bool, loose: bool) -> None:
        """Take a run with errors between the ops (`tight`), one with as much inside them too (`loose`), or both."""
        torch.maximum(self._largest, errors, out=self._largest)
        figures = rms(errors), float(errors.max())
        if tight:
            self._tight.append(figures)
        if loose:
            self._loose.append(figures)

    @property
    def worst(self) -> float:
        return float(self._largest.max())

    @property
    def settled(self) -> bool:
        """Whether the runs agree on the size of the error. They do not if a few values, by luck, decide it."""
        sizes = [size for size, _ in self._loose]
        return max(sizes) == 0 or (self._truth.numel() >= FEW_ELEMENTS and max(sizes) <= 1.25 * min(sizes))

    def yardsticks(self, native_errors: Tensor) -> tuple[Yardstick, Yardstick]:
        """The rule's yardstick, and a stricter one from the golden as written and the output's rounding alone."""
        sizes = self._truth.abs()
        rounding = one_rounding(sizes, self._dtype)
        plain = Yardstick(
            rms=max(rms(native_errors), ROUNDING * rms(rounding)),
            worst=max(float(native_errors.max()), float(rounding.max())),
        )
        runs = self._loose if sizes.numel() < FEW_ELEMENTS else self._tight
        if not runs:
            return plain, plain
        largest = torch.maximum(self._largest, native_errors).maximum(rounding)
        del rounding
        floor = torch.finfo(torch.promote_types(self._dtype, torch.float32)).tiny * _PAST_UNDERFLOW
        unit = 4 * relative_error(significant_bits(self._dtype))
        return Yardstick(
            rms=max(plain.rms, floor, math.hypot(*(size for size, _ in runs)) / math.sqrt(len(runs))),
            worst=max(plain.worst, floor, *(worst for _, worst in runs)),
            by_size=_by_size(sizes, _with_slack(sizes, largest, unit)).clamp_(min=floor),
            by_place=tuple(
                _by_place(sizes.amax(dims, keepdim=True), largest.amax(dims, keepdim=True), unit).clamp_(min=floor)
                for dims in _groupings(sizes.shape)
            ),
        ), plain


def _groupings(shape: torch.Size) -> list[tuple[int, ...]]:
    """The dimensions that a row spans, and those that a column does."""
    spanned = [dim for dim, size in enumerate(shape) if size > 1]
    return [(spanned[-1],), tuple(spanned[:-1])] if len(spanned) > 1 else []


def _binades(values: Tensor) -> Tensor:
    return (values.view(torch.int64) >> 52).bitwise_and_(_BINADES - 1)


def _with_slack(sizes: Tensor, errors: Tensor, unit: float) -> Tensor:
    """An error of many roundings may be the only one of its kind, and known from few samples, so it counts for more."""
    return (errors / sizes).div_(unit).nan_to_num_(1.0).clamp_(1.0, MOST_SLACK).mul_(errors)


def _by_size(sizes: Tensor, errors: Tensor) -> Tensor:
    """For each binade, the largest error of anything that is about as large or smaller.

    A value that is small through cancellation keeps a large error, and so speaks for all the small values.
    """
    table = errors.new_zeros(_BINADES + _COHORT_BINADES)
    table.scatter_reduce_(0, _binades(sizes).flatten(), errors.flatten(), "amax")
    table = table.cummax(0).values[_COHORT_BINADES:]
    table[0] = math.inf  # An exact zero may be a value just past a clamp, which says nothing of its error.
    return table


def _by_place(sizes: Tensor, errors: Tensor, unit: float) -> Tensor:
    """The same for rows, leaving out those that are mostly error, as a fully masked or cancelled one can be."""
    sound = errors < sizes / 8
    table = _by_size(sizes, _with_slack(sizes, errors, unit).where(sound, 0.0))
    return table[_binades(sizes)].where(sound, math.inf)
