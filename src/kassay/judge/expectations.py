"""What one output must be: floats within a few yardsticks, codes exactly, and either way free at a near tie."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from kassay.judge.yardstick import LIMIT, MOST_SLACK, Ratios, Samples, Yardstick, one_rounding, rms
from kassay.tracing.golden import Origin
from kassay.tracing.noise import FEW_ELEMENTS
from kassay.tracing.shadows import has_shadow
from kassay.tracing.ties import Decision

_TIE_ALLOWANCE = 1.25
"""How far, beside the farthest that a leaning run moved its row, an element that hangs on a tie may be."""


def is_code(dtype: torch.dtype) -> bool:
    """Whether a dtype's steps are so coarse that rounding errors do not excuse one."""
    return not has_shadow(dtype) or dtype.itemsize < 2


def numbers(tensor: Tensor) -> Tensor:
    """A tensor in a dtype that torch can compute with: float64 or int64, with a last dimension for complex parts."""
    if tensor.is_complex():
        return torch.view_as_real(tensor.to(torch.complex128))
    if has_shadow(tensor.dtype):
        return tensor.double()
    return tensor.view(torch.uint8).long() if tensor.is_floating_point() else tensor.long()


def same(left: Tensor, right: Tensor) -> Tensor:
    return (left == right) | (left.isnan() & right.isnan())


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """How a kernel's output stands to an expectation, element by element."""

    wrong: Tensor
    worst: int
    """The flat index of the element to show."""
    ratios: Ratios | None = None
    tied: int = 0
    """Elements that are right only because of a near tie."""
    astray: int = 0
    """Elements that are right only because the golden as written is as far from its own truth."""

    @property
    def passes(self) -> bool:
        return not self.wrong.any() and (self.ratios is None or self.ratios.passes)


class Codes:
    """An output of integers, booleans or floats under 16 bits."""

    def __init__(self, native: Tensor, truth: Tensor, tape: Sequence[Decision]) -> None:
        self.native, self.truth = native, truth
        self._low = self._high = truth
        self._ranking = next((decision for decision in reversed(tape) if _gave(decision, truth)), None)

    def add_leaning(self, values: Tensor) -> bool:
        """Take a leaning run, and say whether it showed a new tie."""
        news = self._ranking is None and bool(((values < self._low) | (values > self._high)).any())
        self._low, self._high = torch.fmin(self._low, values), torch.fmax(self._high, values)
        return news

    def assess(self, given: Tensor) -> Assessment:
        exact = same(given, self.truth)
        if self._ranking is not None:
            # Mixing two right rankings could repeat an index, so the golden as written counts only as a whole.
            right = self._ranking.allows(given) | torch.equal(given, numbers(self.native))
        else:
            right = exact | same(given, numbers(self.native)) | ((given >= self._low) & (given <= self._high))
        gaps = (given.double() - self.truth).abs_().nan_to_num_(math.inf).add_(1).masked_fill_(right, 0)
        return Assessment(wrong=~right, worst=int(gaps.argmax()), tied=int((right & ~exact).sum()))


def _gave(decision: Decision, truth: Tensor) -> bool:
    """Whether an output is a ranking's indices, or the first few of them."""
    indices = decision.indices
    if indices is None or truth.is_floating_point():
        return False
    if indices.numel() > truth.numel() and decision.dim is not None and indices.dim() == truth.dim():
        indices = indices.narrow(decision.dim, 0, min(truth.shape[decision.dim], indices.shape[decision.dim]))
    return indices.numel() == truth.numel() and torch.equal(indices.flatten(), truth.flatten().to(indices))


class Floats:
    """An output of floats. It takes noisy and leaning runs, then `finish`, and then it can assess."""

    yardstick: Yardstick
    plain: Yardstick

    def __init__(self, native: Tensor, truth: Tensor, dtype: torch.dtype, origin: Origin) -> None:
        self.native, self.dtype = native, dtype
        self.is_copy = Origin.INPUT in origin and Origin.COMPUTED not in origin
        self.is_unseen = Origin.INPUT not in origin and origin != Origin.COMPUTED
        """Whether the golden's arithmetic may have happened where it could not be followed."""
        if self.is_copy:
            # With no arithmetic there is one right answer. Float32's rounding is left for the likes of sqrt(x * x).
            truth, self.dtype = numbers(native), torch.promote_types(dtype, torch.float32)
        self.truth = truth
        finite = (truth / 2).to(self.dtype).isfinite()  # A truth that only just overflows may come out finite.
        self._special = None if finite.all() else ~finite
        self._finite_truth = truth if self._special is None else truth.where(finite, 0.0)
        self._samples: Samples | None = Samples(self._finite_truth, self.dtype)
        self._allowance: Tensor | None = None
        """How far a near tie may move each element."""
        self._across: Tensor | None = None
        """Where a near tie decides between a number and an infinity, the other one; elsewhere NaN."""
        self._astray: Tensor | None = None
        """Where the golden as written is nowhere near its truth."""

    def add_noisy(self, values: Tensor, *, tight: bool, loose: bool) -> None:
        assert self._samples is not None
        errors = torch.zeros_like(values) if self.is_copy else self._deviation(values)
        if tight and (jumps := self._jumps(errors)) is not None:
            self._allow(errors.where(jumps, 0.0) * LIMIT)
            errors.masked_fill_(jumps, 0.0)
        self._samples.add(errors, tight=tight, loose=loose)

    def add_leaning(self, values: Tensor) -> bool:
        """Take a leaning run, and say whether it showed a new tie."""
        if (crossed := (values.isinf() != self.truth.isinf()) & ~values.isnan()).any():
            self._across = values.where(crossed, math.nan if self._across is None else self._across)
        moved = self._deviation(values)
        # The smallest push of a leaning run moves a ranked value a little, and is no sign of a tie.
        moved.masked_fill_(moved <= self._finite_truth.abs() * 2.0**-30, 0.0)
        return bool(moved.any()) and self._allow(moved)

    def _allow(self, moved: Tensor) -> bool:
        before = torch.zeros_like(moved) if self._allowance is None else self._allowance
        self._allowance = torch.maximum(before, moved)
        return bool(((moved > 0) & (before == 0)).any())

    def _jumps(self, errors: Tensor) -> Tensor | None:
        """The few elements that noise threw across a discontinuity, as of a remainder. They excuse no others."""
        if errors.numel() < FEW_ELEMENTS or float(errors.max()) <= (least := rms(self._finite_truth) / 4):
            return None
        jumps = errors > (self._finite_truth.abs().amax(-1, keepdim=True) / 8).clamp_(min=least)
        return jumps if 0 < int(jumps.sum()) <= errors.numel() / 4 else None

    @property
    def settled(self) -> bool:
        return self._samples is None or self._samples.settled

    def finish(self, *, sampled: bool = True) -> None:
        assert self._samples is not None
        if self._allowance is not None:
            farthest = self._allowance.amax(-1, keepdim=True) if self._allowance.dim() else self._allowance
            self._allowance = (self._allowance > 0) * farthest * _TIE_ALLOWANCE
        errors = self._errors(numbers(self.native))
        if self._allowance is not None:
            errors.masked_fill_((self._allowance > 0) & errors.isfinite(), 0.0)
        if sampled and (top := float(errors.max())) > 16 * self._samples.worst:
            # A golden that overflows or underflows in its own dtype is no measure of a right error.
            sizes = self._finite_truth.abs()
            bound = (sizes / 8).maximum(16 * one_rounding(sizes, self.dtype)).clamp_(min=16 * self._samples.worst)
            if top > float(bound.min()) and (astray := errors > bound).any():
                self._astray = astray
                errors.masked_fill_(astray, 0.0)
        self.yardstick, self.plain = self._samples.yardsticks(errors.nan_to_num_(0.0, 0.0))
        self._samples = None
        if self.is_zero and self.dtype.itemsize > 2:
            # Terms that cancel exactly in the golden need not be one value in a kernel, so their errors are unknown.
            self.yardstick = Yardstick(rms=self.yardstick.rms * MOST_SLACK, worst=self.yardstick.worst * MOST_SLACK)

    def assess(self, given: Tensor, yardstick: Yardstick | None = None, *, excuse_astray: bool = True) -> Assessment:
        yardstick = yardstick or self.yardstick
        errors, tied, astray = self._errors(given), 0, 0
        if self._across is not None:
            tied = self._excuse(errors, self._near(given, self._across) & ~given.isnan())
        if self._astray is not None and excuse_astray:
            astray = self._excuse(errors, self._near(given, numbers(self.native)) & self._astray)
        if self._allowance is not None:
            tied += int(((errors > LIMIT * yardstick.worst) & (errors <= self._allowance)).sum())
            errors.sub_(self._allowance).clamp_(min=0.0)
        ratios = yardstick.measure(errors, self._finite_truth)
        worst = int(ratios.each.argmax())
        return Assessment(wrong=ratios.each > LIMIT, worst=worst, ratios=ratios, tied=tied, astray=astray)

    @property
    def rejects_zeros(self) -> bool:
        """True only if zeros would fail. It is quick, and where it is false they may fail all the same."""
        excuses = self._allowance is not None or self._astray is not None
        return not excuses and rms(self._finite_truth) > LIMIT * self.yardstick.rms

    @property
    def is_zero(self) -> bool:
        """Whether the truth is zero, but for float64's own errors and what the output's dtype cannot hold."""
        top = self._finite_truth.abs().max()
        return float(top) <= max(self.yardstick.worst * 2.0**-20, float(one_rounding(top * 0, self.dtype)))

    def _near(self, given: Tensor, other: Tensor) -> Tensor:
        bound = LIMIT * one_rounding(other.abs(), self.dtype).clamp_(min=self.yardstick.rms)
        return same(given, other) | (other.isfinite() & ((given - other).abs() <= bound))

    @staticmethod
    def _excuse(errors: Tensor, elements: Tensor) -> int:
        count = int((elements & (errors > 0)).sum())
        errors.masked_fill_(elements, 0.0)
        return count

    def _deviation(self, values: Tensor) -> Tensor:
        errors = (values - self.truth).abs_().nan_to_num_(0.0, 0.0)
        return errors if self._special is None else errors.masked_fill_(self._special, 0.0)

    def _errors(self, given: Tensor) -> Tensor:
        """Distances from the truth. A NaN or an infinity out of place is infinitely far."""
        errors = (given - self.truth).abs_()
        if math.isfinite(float(errors.max())):
            return errors
        # An infinity stands for any value past the largest, so it is near a truth that nearly overflows.
        largest = torch.finfo(self.dtype).max
        short_of_overflow = (largest - self.truth * given.sign()).clamp_(min=0.0)
        nearly = given.isinf() & (short_of_overflow <= largest / 16)
        errors = torch.where(nearly, short_of_overflow, errors).nan_to_num_(math.inf, math.inf)
        return errors.masked_fill_(same(given, self.truth), 0.0)
