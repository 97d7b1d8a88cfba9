"""Cases and what came of them, as plain data that needs no torch."""

import math
import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from kassay.errors import UsageError
from kassay.results import Finding, Verdict, gravest
from operator_api import OperatorCase

Shape = tuple[int, ...]

LAYOUTS = {
    "padded": "slices of wider tensors",
    "transposed": "transposed views",
    "stepped": "views of every second element",
    "offset": "views that start one element into their storage",
    "mixed": "partly views and partly contiguous",
    "expanded": "as declared, but whose upstream gradient has a stride of 0, as after a sum",
}
VALUES = {
    "negative": "negative values only",
    "tiny": "tiny values",
    "large": "large values",
    "ascending": "ascending values",
    "tied": "tied values",
    "zeros": "a row of zeros",
    "thresholds": "values on both sides of a constant in the kernel",
}
INAPPLICABLE = "it applies to none of the inputs"


@dataclass(frozen=True)
class Case:
    """An `OperatorCase` that can be printed, saved and sent to a process without torch."""

    shapes: tuple[Shape | None, ...]
    """None stands for an entry that is not a shape, which only an `input_factory` can make sense of."""
    labels: Mapping[str, object]

    @classmethod
    def of(cls, case: OperatorCase) -> Self:
        labels = {str(name): _plain(value) for name, value in case.labels.items()}
        return cls(tuple(map(_shape, case.input_shapes)), labels)

    @property
    def elements(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes if shape is not None)


def _shape(entry: object) -> Shape | None:
    if isinstance(entry, Sequence) and all(isinstance(size, numbers.Integral) and int(size) >= 0 for size in entry):
        return tuple(map(int, entry))
    return None


def _plain(value: object) -> object:
    if value is None or type(value) in (bool, str):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    return float(value) if isinstance(value, float) and math.isfinite(value) else str(value)


@dataclass(frozen=True, kw_only=True)
class Variation:
    """How a generated case differs from the declared one that it is made from."""

    sizes: Mapping[str, int] = field(default_factory=dict)
    layout: str | None = None
    values: str | None = None
    threshold: float | None = None
    weights: str | None = None
    """`other`, for a model's weights that start as constants."""
    draw: int = 0
    """Which random values it has."""

    @property
    def traits(self) -> dict[str, object]:
        """All but its sizes."""
        traits = {"layout": self.layout, "values": self.values, "threshold": self.threshold, "draw": self.draw or None}
        traits["weights"] = self.weights
        return {name: value for name, value in traits.items() if value is not None}

    def __str__(self) -> str:
        return ",".join(f"{name}={value}" for name, value in {**self.sizes, **self.traits}.items())

    @classmethod
    def parse(cls, text: str) -> Self:
        pairs = assignments(text, "--variation")
        layout, values, threshold = (pairs.pop(name, None) for name in ("layout", "values", "threshold"))
        weights = pairs.pop("weights") if pairs.get("weights") == "other" else None
        require_known([layout] if layout else [], LAYOUTS, "--variation's layout")
        require_known([values] if values else [], VALUES, "--variation's values")
        if (values == "thresholds") != (threshold is not None):
            raise UsageError("In --variation, values=thresholds and threshold=NUMBER go together.")
        try:
            sizes = {name: int(size) for name, size in pairs.items()}
            around = None if threshold is None else float(threshold)
        except ValueError as error:
            raise UsageError(f"--variation {text!r} has a size or a threshold that is not a number.") from error
        if min(sizes.values(), default=0) < 0:
            raise UsageError(f"--variation {text!r} has a negative size.")
        draw = sizes.pop("draw", 0)
        return cls(sizes=sizes, layout=layout, values=values, threshold=around, weights=weights, draw=draw)


def assignments(text: str, option: str) -> dict[str, str]:
    """`A=1,B=(2, 3)` or `A=1 B=(2, 3)` as a dictionary."""
    parts = [part.partition("=") for part in re.split(r"(?:, *| +)(?=[^=, ]+=)", text)]
    if not all(name and sign for name, sign, _ in parts):
        raise UsageError(f"{option} takes NAME=VALUE, such as N=100, not {text!r}.")
    return {name: value for name, _, value in parts}


def require_known(chosen: Sequence[str], known: Mapping[str, str], where: str) -> None:
    for kind in chosen:
        if kind not in known:
            raise UsageError(f"{where} cannot be {kind!r}. The kinds are {', '.join(known)}.")


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What running one case showed."""

    findings: tuple[Finding, ...] = ()
    declined: str = ""
    """Why a generated case does not count: the golden cannot take it, the op refuses it, or the like."""
    not_checked: tuple[str, ...] = ()
    kernels: frozenset[str] = frozenset()
    changed: frozenset[tuple[int | str, str]] = frozenset()
    """The inputs that the op changed."""
    tuned_kernels: int = 0
    block_sizes: frozenset[int] = frozenset()
    thresholds: frozenset[float] = frozenset()
    finite: bool = True
    """Whether the golden's result was free of NaN and infinities."""
    empty: bool = False
    """Whether the result had no elements, on both sides."""
    golden_ops: int = 0
    marginal: bool = False
    """Whether it is a generated case on which, on every rank, at most a few elements are past the limit."""
    excuses: tuple[Finding, ...] = ()
    """The notes that it gets if it is right only without Triton's default losses of accuracy."""
    excused: bool = False

    @property
    def verdict(self) -> Verdict:
        return gravest(finding.verdict for finding in self.findings)

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict.exit_code()]
