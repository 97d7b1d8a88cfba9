"""Compare a kernel's outputs with a reference, and put what differs in words."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass

import numpy as np
import torch
from torch import Tensor

from kassay.judge.expectations import Assessment, Codes, Floats, numbers, same
from kassay.judge.heat import heat_map
from kassay.judge.outputs import Mismatch, as_tensor, leaves, pair
from kassay.judge.pattern import pattern
from kassay.judge.reference import Reference
from kassay.judge.yardstick import LIMIT, rms
from kassay.results import Finding, Verdict
from kassay.tracing.modes import untraced
from kassay.tracing.poison import looks_poisoned

_BEYOND_DOUBT = {2: 20.0, 4: 1000.0, 8: 1000.0}
"""By the bytes of a float: the yardsticks that are too many even for a golden whose own error is unknown."""


@dataclass(frozen=True)
class Tolerance:
    """Replaces the rule for floats: an element may be `atol + rtol * |golden|` from the golden as written."""

    atol: float = 0.0
    rtol: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Figures:
    """What was measured of one output."""

    path: str
    elements: int
    wrong_elements: int
    largest_error: float
    """Absolute, over the elements that are finite on both sides."""
    rms_yardsticks: float | None = None
    worst_yardsticks: float | None = None
    """Both are None for codes, and under a tolerance."""


@dataclass(frozen=True)
class Comparison:
    findings: tuple[Finding, ...]
    """The gravest first."""
    figures: tuple[Figures, ...]

    @property
    def verdict(self) -> Verdict:
        return self.findings[0].verdict if self.findings else Verdict.PASSED


def compare(outputs: object, reference: Reference, *, tolerance: Tolerance | None = None) -> Comparison:
    """Judge a kernel's nested outputs. Nothing in them has any bearing on how much error is allowed."""
    findings: list[Finding] = []
    figures: list[Figures] = []
    expected, compared = dict(leaves(reference.native)), False
    with untraced():
        for item in pair(outputs, reference.native):
            if isinstance(item, Mismatch):
                findings.append(Finding(verdict=Verdict.WRONG, **asdict(item)))
                continue
            path, leaf = item
            tensor = as_tensor(leaf)
            compared |= tensor is not None
            if tensor is not None and path in reference.expectations:
                output = _Output(path, tensor, reference, tolerance)
                findings += output.findings()
                figures.append(output.figures())
            elif tensor is None and isinstance(leaf, str | bytes | int | torch.dtype) and leaf != expected[path]:
                message = f"{path} is {leaf!r}, but the golden's is {expected[path]!r}."
                findings.append(Finding(kind="wrong-values", verdict=Verdict.WRONG, message=message))
            elif tensor is None and not isinstance(leaf, str | bytes | int | torch.dtype | None):
                message = f"{path} is a {type(leaf).__name__}, which cannot be compared. Return its tensors instead."
                findings.append(Finding(kind="nothing-compared", verdict=Verdict.UNCHECKED, message=message))
    if not compared and not findings:
        returned = "None" if reference.native is None else "no tensor and no number"
        message = f"Nothing was compared: the golden and the custom op return {returned}. Return what they compute."
        findings.append(Finding(kind="nothing-compared", verdict=Verdict.UNCHECKED, message=message))
    findings.sort(key=lambda finding: -finding.verdict.gravity)
    return Comparison(tuple(findings), tuple(figures))


class _Output:
    """One leaf of numbers, assessed."""

    def __init__(self, path: str, tensor: Tensor, reference: Reference, tolerance: Tolerance | None) -> None:
        self.path, self.trouble = path, reference.trouble
        self.expectation = expectation = reference.expectations[path]
        self.tensor = tensor.to(expectation.native.device)
        self.given = numbers(self.tensor)
        self.tolerance = tolerance if tensor.is_floating_point() or tensor.is_complex() else None
        self.target = expectation.truth if self.tolerance is None else numbers(expectation.native)
        self.assessment = self._assess(self.given)

    def _assess(self, given: Tensor) -> Assessment:
        if self.tolerance is None:
            return self.expectation.assess(given)
        excess = (given - self.target).abs_() - self.tolerance.atol - self.tolerance.rtol * self.target.abs()
        excess = excess.nan_to_num_(math.inf, math.inf).masked_fill_(same(given, self.target), 0.0)
        return Assessment(wrong=excess > 0, worst=int(excess.argmax()))

    def figures(self) -> Figures:
        ratios = self.assessment.ratios
        return Figures(
            path=self.path,
            elements=self.given.numel(),
            wrong_elements=int(self.assessment.wrong.sum()),
            largest_error=float((self.given - self.target).double().abs_().nan_to_num_(0.0, 0.0).max()),
            rms_yardsticks=ratios.rms if ratios else None,
            worst_yardsticks=ratios.worst if ratios else None,
        )

    def findings(self) -> Iterator[Finding]:
        assessment = self.assessment
        if not assessment.passes:
            yield self._failure()
            return
        if (weakness := self._weakness()) is not None:
            yield weakness
        if assessment.tied:
            yield _note(
                "near-tie",
                f"{self.path} differs from the golden in {self._count(assessment.tied)}, each at a near tie that "
                "rounding may decide either way.",
            )
        if assessment.astray:
            yield _note(
                "golden-astray",
                f"In {self._count(assessment.astray)} of {self.path} the golden as written is far from its own value "
                "in float64, as after an overflow, and the custom op does the same.",
            )

    def _weakness(self) -> Finding | None:
        """The check's test of itself: would it have passed a kernel that computes nothing?"""
        expectation = self.expectation
        if self.given.isnan().all():
            message = f"The golden's {self.path} is NaN everywhere, so it shows nothing. Give it inputs in its domain."
            return Finding(kind="nothing-compared", verdict=Verdict.UNCHECKED, message=message)
        if self.tolerance is not None:
            if not self.target.any() or not self._assess(torch.zeros_like(self.given)).passes:
                return None
            return _note("zeros-would-pass", f"With {self._tolerance_words()}, zeros would pass for {self.path}.")
        if isinstance(expectation, Codes):
            if not (self.assessment.tied and self.target.any() and self._assess(torch.zeros_like(self.given)).passes):
                return None
            message = f"{self.path} cannot be judged, because zeros would pass: it all hangs on near ties."
            return Finding(kind="zeros-would-pass", verdict=Verdict.UNCHECKED, message=message)
        if expectation.rejects_zeros or expectation.is_zero:
            return None
        zeros = self.given.where(~self.target.to(expectation.dtype).isfinite(), 0.0)
        if not expectation.assess(zeros, excuse_astray=bool(self.assessment.astray)).passes:
            return None
        strict = expectation.plain
        if expectation.assess(self.given, strict).passes and not expectation.assess(zeros, strict).passes:
            return None
        if self.assessment.astray:
            why = "the golden as written is far from its own value in float64. Have it compute in float32."
        else:
            why = f"rounding alone moves it by {expectation.yardstick.rms:.3g}. Try inputs that cancel less."
        size = rms(self.target.nan_to_num(0.0, 0.0, 0.0))
        message = f"{self.path} cannot be judged, because zeros would pass: its RMS is {size:.3g}, and {why}"
        return Finding(kind="zeros-would-pass", verdict=Verdict.UNCHECKED, message=message)

    def _failure(self) -> Finding:
        assessment, expectation = self.assessment, self.expectation
        ratios, wrong = assessment.ratios, int(assessment.wrong.sum())
        index = tuple(int(i) for i in np.unravel_index(assessment.worst, self.given.shape))
        subject = f"The {'worst ' if wrong != 1 else ''}element, {list(index)}," if index else "It"
        evidence = f"{subject} is {self._show(self.given[index])} where the golden has {self._show(self.target[index])}"
        kind, verdict = "wrong-values", Verdict.WRONG
        opening = f"{self.path} is wrong in {self._count(wrong)}."
        if self.tolerance is not None:
            evidence += f", beyond {self._tolerance_words()}"
        elif isinstance(expectation, Floats) and expectation.is_copy:
            evidence += "; the golden only copies values, so they must match"
        elif ratios is not None and math.isfinite(ratios.worst):
            opening = opening if wrong else f"{self.path} is less accurate than rounding explains."
            evidence += (
                f". That is {_round(ratios.worst)} yardsticks, and the RMS error {_round(ratios.rms)}; "
                f"rounding explains up to {LIMIT:g}"
            )
        message = f"{opening} {evidence}."
        if wrong and (special := self._special_values(wrong)) is not None:
            kind, message = special[0], f"{message} {special[1]}"
        elif self._is_in_doubt():
            why = f"it fails there with {self.trouble}" if self.trouble else "it computes outside torch"
            kind, verdict = "golden-not-traced", Verdict.UNCHECKED
            message = (
                f"{self.path} differs a little from the golden. {evidence}. That may be the golden's own rounding, "
                f"which cannot be measured in float64 because {why}. Give --atol and --rtol."
            )
        errors = ratios.each if ratios else (self.given - self.target).double().abs_()
        unit = "yardsticks" if ratios else "absolute"
        heat = heat_map(self.path, errors.cpu().numpy(), assessment.wrong.cpu().numpy(), unit)
        return Finding(kind=kind, verdict=verdict, message=f"{message}\n{self._pattern()}".rstrip(), heat_map=heat)

    def _pattern(self) -> str:
        noise = torch.finfo(self.tensor.dtype).eps if self.tensor.is_floating_point() else 0.0
        wrong, given, target = (each.cpu().numpy() for each in (self.assessment.wrong, self.given, self.target))
        return pattern(wrong, given, target, noise)

    def _is_in_doubt(self) -> bool:
        expectation, ratios = self.expectation, self.assessment.ratios
        if isinstance(expectation, Codes) or not expectation.is_unseen or ratios is None:
            return False
        worst = float((self.given - self.target).abs_().nan_to_num_(0.0, 0.0).max()) / expectation.yardstick.worst
        return max(ratios.rms, worst) < _BEYOND_DOUBT[expectation.dtype.itemsize]

    def _special_values(self, wrong: int) -> tuple[str, str] | None:
        """A kind and a remark, if the wrong elements hold poison, NaN or infinity."""
        mask = self.assessment.wrong
        given, target = self.given[mask], self.target[mask]
        stored = (torch.view_as_real(self.tensor) if self.tensor.is_complex() else self.tensor)[mask]
        nans, poisons = int(given.isnan().sum()), int(looks_poisoned(stored).sum())
        if nans:
            return "non-finite", (
                f"{_share(nans, wrong)} NaN: an invalid operation gives that, and so does memory that was never "
                "written."
            )
        # One small integer in 128 looks like poison by chance.
        if poisons and (stored.dtype.itemsize > 1 or (poisons == wrong and wrong > 2)):
            return "never-written", f"{_share(poisons, wrong)} the poison of fresh memory, so never written."
        if infinities := int(given.isinf().sum()):
            return "non-finite", f"{_share(infinities, wrong)} infinite."
        if lost := int((~target.isfinite()).sum()):
            return "non-finite", f"{_share(lost, wrong)} finite where the golden has NaN or an infinity."
        return None

    def _count(self, count: int) -> str:
        total = self.given.numel()
        return f"{count:,} of {total:,} {'parts' if self.tensor.is_complex() else 'elements'}"

    def _show(self, value: Tensor) -> str:
        if self.tensor.dtype is torch.bool:
            return str(bool(value))
        if not value.is_floating_point():
            return str(int(value))
        return f"{float(value):.{ {1: 4, 2: 5, 4: 9}.get(self.tensor.dtype.to_real().itemsize, 17) }g}"

    def _tolerance_words(self) -> str:
        assert self.tolerance is not None
        return f"atol={self.tolerance.atol:g} and rtol={self.tolerance.rtol:g}"


def _round(yardsticks: float) -> str:
    return f"{yardsticks:,.0f}" if 100 <= yardsticks < 1e9 else f"{yardsticks:.3g}"


def _share(count: int, wrong: int) -> str:
    if count == wrong:
        return "It is" if wrong == 1 else "All of them are"
    return f"{count:,} of them {'is' if count == 1 else 'are'}"


def _note(kind: str, message: str) -> Finding:
    return Finding(kind=kind, verdict=Verdict.PASSED, message=message)
