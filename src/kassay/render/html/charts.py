"""Axes, and the chart that has a labelled track for each row. Places are shares of a width, so text never shrinks."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

Ticks = Sequence[tuple[float, str]]

_MOST_TICKS = 5
_EXTREME = 1e30


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    is_log: bool = False

    @classmethod
    def over(cls, values: Iterable[float | None], *, is_log: bool = False, margin: float = 0.06) -> "Axis":
        """With room on both sides. The margin of a logarithmic axis is a share of its decades."""
        known = [min(max(x, 1 / _EXTREME), _EXTREME) for x in values if x is not None and x > 0] or [1.0]
        low, high = min(known), max(known)
        if is_log:
            room = max(high / low, 2) ** margin
            return cls(low / room, high * room, is_log=True)
        room = max(high - low, high / 50) * margin
        return cls(max(low - room, 0.0), high + room)

    def at(self, value: float) -> float:
        value = min(max(value, self.low), self.high)
        if self.is_log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def ticks(self, label: Callable[[float], str] = "{:g}".format) -> Ticks:
        """At round numbers, of which no two read alike."""
        return [(self.at(x), text) for text, x in {label(x): x for x in self._round_numbers()}.items()]

    def _round_numbers(self) -> list[float]:
        if self.is_log and self.high > 3 * self.low:
            powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            choices = [[lead * 10.0**power for power in powers for lead in leads] for leads in ((1, 2, 5), (1, 3))]
            choices += [[10.0**power for power in powers if power % step == 0] for step in range(1, len(powers) + 1)]
        else:
            unit = 10.0 ** math.floor(math.log10((self.high - self.low) / _MOST_TICKS))
            steps = (unit * lead for lead in (1, 2, 5, 10, 20))
            choices = [[x * n for n in range(int(self.low / x), int(self.high / x) + 2)] for x in steps]
        inside = ([x for x in each if self.low <= x <= self.high] for each in choices)
        return next(each for each in inside if len(each) <= _MOST_TICKS)


@dataclass(frozen=True, kw_only=True)
class Row:
    label: str
    figure: str
    tone: str
    """A class of the style sheet, which gives the colour."""
    prefix: str = ""
    detail: str = ""
    """Lesser words before the label, and after the figure."""
    bar: float | None = None
    span: tuple[float, float] | None = None
    dot: float | None = None
    swarm: str = ""
    """A path of many small dots, in a box of 1000 by 20."""


@dataclass(frozen=True, kw_only=True)
class Chart:
    rows: Sequence[Row]
    ticks: Ticks = ()
    mark: float | None = None
    """A line to measure against."""
    title: str = ""
    caption: str = ""
