"""What the loaders of every format are given, and what they give."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import torch

from kassay.errors import CaseFailed
from kassay.operators.model import Operator
from kassay.results import Finding, Verdict
from operator_api import OperatorCase

_ON_THE_ENGINE = 2**21
_BYTES_AN_ELEMENT = 48
"""What a check needs for each float32 element of a problem."""
LOADING = "Loading the problem"
Hollow = Callable[[bool], AbstractContextManager[Callable[[], object]]]
"""Sets the answer up with no memory, at the problem's own sizes or else the shrunk ones, and gives its forward call."""


@dataclass(frozen=True, kw_only=True)
class Setting:
    """Where a problem is to run."""

    device: torch.device
    emulated: bool
    free_bytes: int
    max_elements: int | None
    reseed: Callable[[int], None]
    """Seeds every generator with the check's seed plus this number."""

    @property
    def limit(self) -> int:
        """The size that fits. On the engine it is a matter of time, and so the same on every machine."""
        return self.max_elements or (_ON_THE_ENGINE if self.emulated else self.free_bytes // _BYTES_AN_ELEMENT)

    @property
    def goal(self) -> int:
        """Once the problem's own sizes are lost, a quick check is worth more than one just within the limit."""
        return self.limit // 4 if self.emulated and self.max_elements is None else self.limit

    def require_room(self, elements: int) -> None:
        if (needed := elements * _BYTES_AN_ELEMENT) > self.free_bytes:
            refuse(
                "too-large",
                f"This problem is too large and cannot be shrunk further: it has {elements:,} elements, so a check "
                f"needs about {needed / 2**30:.3g} GiB of memory, and {self.free_bytes / 2**30:.3g} GiB is free.",
            )


@dataclass(frozen=True)
class Doubt:
    """A reason why a failure with one of these verdicts may not be the answer's fault."""

    verdicts: Collection[Verdict]
    words: str


@dataclass(frozen=True, kw_only=True)
class Problem:
    operator: Operator
    sources: Collection[Path]
    notes: Sequence[Finding] = ()
    not_checked: Sequence[str] = ()
    doubts: Sequence[Doubt] = ()
    promises_kernel: bool = True
    """False for a solution that says it is plain PyTorch."""
    languages: Collection[str] = ()
    """Those besides Triton and PyTorch in which it has kernels."""
    hollow: Hollow | None = None
    """If it was shrunk, and can be rehearsed."""
    may_fall_back: Collection[int] = ()
    """The cases that were shrunk, and so may be too small for a kernel that the answer has."""


def refuse(kind: str, message: str) -> NoReturn:
    raise CaseFailed(Finding(kind=kind, verdict=Verdict.UNCHECKED, message=message), LOADING)


def note(kind: str, message: str) -> Finding:
    return Finding(kind=kind, verdict=Verdict.PASSED, message=message)


def shown_shapes(shapes: Iterable[Sequence[int]], labels: Mapping[str, int]) -> tuple[Sequence[int], ...]:
    """The shapes to declare. If no label names an axis, generated cases would resize axes that nothing can follow."""
    shapes = tuple(shapes)
    return shapes if any(size in labels.values() for shape in shapes for size in shape) else ()


def follows_labels(case: OperatorCase, declared: Iterable[OperatorCase]) -> bool:
    """Inputs are made from a case's labels, so a generated case in which only an axis has changed is no new case."""
    same = [each for each in declared if each.labels == case.labels]
    return not same or any(tuple(each.input_shapes) == tuple(case.input_shapes) for each in same)
