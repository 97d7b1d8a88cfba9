"""Medians with intervals that assume nothing about the shape of the noise."""

import math
import statistics
from collections.abc import Sequence
from functools import cache

from kassay.timing.figures import Reading, Speedup, Times

CONFIDENCE = 0.99
RESOLUTION = 0.01
"""Two copies of one function differ by nearly this much through where they lie in memory, so less is no finding."""


@cache
def _excluded(count: int) -> int | None:
    """How many values at each end lie outside the interval: the sign test, turned round."""
    tail, term, allowed = 0, 1, 2**count * round((1 - CONFIDENCE) * 10**6) // (2 * 10**6)
    for below in range(count):
        if (tail := tail + term) > allowed:
            return below - 1 if below else None
        term = term * (count - below) // (below + 1)
    return None


def median_interval(values: Sequence[float]) -> tuple[float, float] | tuple[None, None]:
    ordered, excluded = sorted(values), _excluded(len(values))
    return (None, None) if excluded is None else (ordered[excluded], ordered[-1 - excluded])


def summarise(times: Sequence[float]) -> Times:
    median, (low, high) = statistics.median(times), median_interval(times)
    first, _, third = statistics.quantiles(times, method="inclusive") if len(times) > 1 else [median] * 3
    return Times(
        min_us=min(times),
        max_us=max(times),
        median_us=median,
        average_us=statistics.fmean(times),
        low_us=low,
        high_us=high,
        noise=(third - first) / median,
        runs=len(times),
        samples_us=_thinned(sorted(times)),
    )


def _thinned(ordered: Sequence[float], most: int = 100) -> tuple[float, ...]:
    count = min(len(ordered), most)
    return tuple(ordered[step * (len(ordered) - 1) // max(count - 1, 1)] for step in range(count))


def paired_speedup(baseline: Sequence[float], custom: Sequence[float]) -> Speedup:
    """The two times of a round are taken moments apart and in a random order, so a drift cancels in their ratio."""
    ratios = [theirs / ours for theirs, ours in zip(baseline, custom, strict=True)]
    return _speedup(math.exp(statistics.median(map(math.log, ratios))), *median_interval(ratios))


def geometric_mean(speedups: Sequence[Speedup]) -> Speedup:
    """Its interval is the cautious one, which holds even if all cases err in one direction."""

    def mean(values: list[float | None]) -> float | None:
        return None if None in values else statistics.geometric_mean(filter(None, values))

    estimate = statistics.geometric_mean(each.estimate for each in speedups)
    return _speedup(estimate, mean([each.low for each in speedups]), mean([each.high for each in speedups]))


def _speedup(estimate: float, low: float | None, high: float | None) -> Speedup:
    reading = Reading.CANNOT_TELL
    if low is not None and low > 1 + RESOLUTION:
        reading = Reading.FASTER
    elif high is not None and high < 1 / (1 + RESOLUTION):
        reading = Reading.SLOWER
    return Speedup(estimate=estimate, low=low, high=high, reading=reading)
