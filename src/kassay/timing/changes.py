"""What changed between two saved results, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum


class Trend(StrEnum):
    """From the mildest to the gravest."""

    SAME = "same"
    BETTER = "better"
    CANNOT_TELL = "cannot tell"
    """The times are too noisy to say whether the later is past the threshold."""
    NOT_COMPARED = "not compared"
    STILL_FAILS = "still fails"
    WORSE = "worse"

    @property
    def exit_code(self) -> int:
        return {Trend.CANNOT_TELL: 3, Trend.NOT_COMPARED: 3, Trend.STILL_FAILS: 5, Trend.WORSE: 5}.get(self, 0)


@dataclass(frozen=True, kw_only=True)
class Change:
    case: Mapping[str, object]
    quantity: str
    trend: Trend
    before: float | str | None = None
    after: float | str | None = None
    """Microseconds, bytes, operations or a verdict."""
    ratio: float | None = None
    reason: str = ""
    """Why it was not compared."""


@dataclass(frozen=True, kw_only=True)
class Comparison:
    operator: str
    threshold: float
    changes: tuple[Change, ...]
    notes: tuple[str, ...]
    geometric_mean: float | None
    """Of the later times over the earlier, if every case has both."""

    @property
    def trend(self) -> Trend:
        return max((change.trend for change in self.changes), key=list(Trend).index, default=Trend.SAME)
