"""Charts of a benchmark: speed-ups with their intervals, and how the times are spread."""

from collections.abc import Iterator

from kassay.render.bench import timed_case
from kassay.render.html.charts import Axis, Chart, Row
from kassay.render.tables import duration
from kassay.timing.figures import BenchResult, Reading, Side, Speedup, Times
from kassay.timing.statistics import CONFIDENCE

_TONES = {Reading.FASTER: "good", Reading.SLOWER: "bad", Reading.CANNOT_TELL: "warn"}
_NAMES = {Side.CUSTOM: "op", Side.GOLDEN: "golden", Side.COMPILED: "compiled golden"}
_GOLDEN_RATIO = 0.618034


def is_on_engine(result: BenchResult) -> bool:
    return result.platform is None or result.platform.executed_on == "cpu-engine"


def whose_times(result: BenchResult) -> str:
    if result.platform is None or is_on_engine(result):
        return "Times on the CPU engine, not on a GPU"
    if result.platform.executed_on == "hardware":
        return f"Times on {result.platform.device}"
    return f"Times on the {result.platform.executed_on}, not on hardware"


def speedups(result: BenchResult) -> Chart | None:
    found = [
        (timed_case(timing) + f" · over the {_NAMES[side]}" * (len(timing.headline.speedups) > 1), speedup)
        for timing in result.timings
        for side, speedup in timing.headline.speedups.items()
    ]
    if not found or is_on_engine(result):
        return None
    if result.geometric_mean is not None and len(result.timings) > 1:
        found.append(("geometric mean, over the golden", result.geometric_mean))
    axis = Axis.over([0.8, 1.25, *(x for _, each in found for x in (each.estimate, each.low, each.high))], is_log=True)
    caption = (
        f"The baseline's time over the op's, by the {result.timings[0].metric} clock, with its {CONFIDENCE:.0%} "
        f"interval. Right of the dashed line the op is faster."
    )
    rows = [_speedup(label, speedup, axis) for label, speedup in found]
    return Chart(rows=rows, ticks=axis.ticks("{:g}×".format), mark=axis.at(1), caption=caption)


def distributions(result: BenchResult) -> Iterator[Chart]:
    for timing in result.timings:
        times = timing.headline.times
        ends = [end for each in times.values() for end in (each.min_us, each.max_us)]
        axis = Axis.over(ends, is_log=max(ends) > 4 * min(ends))
        where = " on CPU" * is_on_engine(result)
        rows = [_spread(_NAMES[side] + where, side, times[side], axis) for side in _NAMES if side in times]
        yield Chart(title=timed_case(timing), rows=rows, ticks=axis.ticks(duration))


def _speedup(label: str, speedup: Speedup, axis: Axis) -> Row:
    low, high = speedup.low, speedup.high
    return Row(
        label=label,
        figure=f"{speedup.estimate:.2f}× · {speedup.reading}",
        detail="too few runs" if low is None or high is None else f"{low:.2f} to {high:.2f}",
        tone=_TONES[speedup.reading],
        dot=axis.at(speedup.estimate),
        span=None if low is None or high is None else (axis.at(low), axis.at(high)),
    )


def _spread(label: str, side: Side, times: Times, axis: Axis) -> Row:
    """A result that has no samples shows its range."""
    dots = (
        f"M{1000 * axis.at(x):.0f} {3 + 14 * (n * _GOLDEN_RATIO % 1):.0f}h.1" for n, x in enumerate(times.samples_us)
    )
    return Row(
        label=label,
        figure=duration(times.median_us),
        detail=f"{times.runs:,} runs",
        tone=side,
        dot=axis.at(times.median_us),
        span=None if times.samples_us else (axis.at(times.min_us), axis.at(times.max_us)),
        swarm="".join(dots),
    )
