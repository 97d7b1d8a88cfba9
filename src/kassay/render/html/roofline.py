"""The roofline of the pretended GPU, with each side at the most that its counted work allows."""

from collections.abc import Sequence
from dataclasses import dataclass

from kassay.render.bench import timed_case
from kassay.render.html.charts import Axis, Ticks
from kassay.render.tables import amount
from kassay.targets import TARGETS, Target
from kassay.timing.figures import BenchResult, Side, Work
from kassay.timing.roofline import bandwidth, floor

Place = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Roofline:
    roofs: Sequence[tuple[Side, Place, Place, Place]]
    """Each from its foot over its ridge to its end. Sides that use other units have other peaks."""
    points: Sequence[tuple[Side, Place, str]]
    across: Ticks
    down: Ticks
    memory: str
    peak: str


def roofline(result: BenchResult) -> Roofline | None:
    """None if there are no counts, or no operations among them."""
    target = TARGETS.get(result.platform.target or "") if result.platform else None
    works = [
        (side, timing, work)
        for side in (Side.GOLDEN, Side.CUSTOM)
        for timing in result.timings
        if timing.counts is not None and (work := getattr(timing.counts, side)).operations > 0 < work.traffic_bytes
    ]
    if target is None or not works:
        return None
    memory = bandwidth(target)
    peaks = {side: _peak(work, target) for side, _, work in sorted(works, key=lambda each: each[2].operations)}
    intensities = [work.operations / work.traffic_bytes for _, _, work in works]
    across = Axis.over(
        [min(intensities) / 2, *intensities, *(x / memory * y for x in peaks.values() for y in (0.1, 8))], is_log=True
    )
    rates = [min(_peak(work, target), x * memory) for (_, _, work), x in zip(works, intensities, strict=True)]
    down = Axis(across.low * memory, 3 * max(*rates, *peaks.values()), is_log=True)

    def place(intensity: float, rate: float) -> Place:
        return across.at(intensity), 1 - down.at(rate)

    return Roofline(
        roofs=[
            (side, (0, 1), place(peaks[side] / memory, peaks[side]), place(across.high, peaks[side]))
            for side in Side
            if side in peaks
        ],
        points=[
            (side, place(x, rate), f"{timed_case(timing)}: {x:.3g} operations a byte, at most {amount(rate)} a second")
            for (side, timing, _), x, rate in zip(works, intensities, rates, strict=True)
        ],
        across=across.ticks(),
        down=[(1 - share, text) for share, text in down.ticks(amount)],
        memory=f"{amount(memory)}B/s",
        peak=f"{amount(peaks.get(Side.CUSTOM) or peaks[Side.GOLDEN])} operations a second",
    )


def _peak(work: Work, target: Target) -> float:
    """In operations a second, for this mix of vector and matrix work."""
    return work.operations / floor(work, 0, target).microseconds * 1e6
