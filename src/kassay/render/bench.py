"""A benchmark as text for a person: the verdict, and then the figures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.text import Text

from kassay.render.tables import amount, case_name, duration, plain, size, table
from kassay.render.terminal import render
from kassay.timing.figures import BenchResult, CaseTiming, Reading, Side, Speedup, Times
from kassay.timing.statistics import CONFIDENCE

_STYLES = {Reading.FASTER: "green", Reading.SLOWER: "red", Reading.CANNOT_TELL: "yellow"}


@dataclass(frozen=True)
class Sheet:
    """A table, and what to say under it."""

    heading: Sequence[str]
    rows: Sequence[Sequence[str | Text]]
    words: Sequence[int]
    """The columns that hold words."""
    notes: Sequence[Text]


def render_bench(result: BenchResult) -> Text:
    lines = [render(result)]
    if result.timings:
        figures = sheet(result)
        lines += [Text(), *table(figures.heading, figures.rows, words=figures.words), Text(), *figures.notes]
    if why := untimed(result):
        lines.append(plain(why, "dim"))
    return Text("\n").join(lines)


def sheet(result: BenchResult) -> Sheet:
    return _counts(result) if result.timings[0].counts is not None else _speedups(result)


def untimed(result: BenchResult) -> str:
    if not result.untimed or result:
        return ""
    cases = "; ".join(case_name(labels) or "a case with no labels" for labels in result.untimed)
    return f"Not timed, so there is no mean: {cases}." if result.timings else "No timing is reported."


def _counts(result: BenchResult) -> Sheet:
    rows, device = [], ""
    for timing in result.timings:
        counts, times = timing.counts, timing.headline.times
        assert counts is not None
        device = counts.floor.device
        traffic = [
            size(work.traffic_bytes)
            + (f" ({work.traffic_bytes / counts.least_bytes:.2f}×)" if counts.least_bytes else "")
            for work in (counts.custom, counts.golden)
        ]
        floor = f"{duration(counts.floor.microseconds)} ({counts.floor.bound})"
        on_cpu = (duration(times[side].median_us) for side in (Side.CUSTOM, Side.GOLDEN))
        rows.append(
            [timed_case(timing), size(counts.least_bytes), *traffic, amount(counts.custom.operations), floor, *on_cpu]
        )
    heading = ("case", "least", "op moves", "golden moves", "operations", "floor", "op on CPU", "golden on CPU")
    return Sheet(heading, rows, (0,), list(_on_counts(result, device)))


def _on_counts(result: BenchResult, device: str) -> Iterator[Text]:
    whose = f" Counts are of the busiest of {result.num_cards} ranks, without collective calls." * (
        result.num_cards > 1
    )
    yield plain(f"The floor is the roofline of the {device}: computed, not measured.{whose}", "dim")
    yield plain("The times are this CPU's, on the engine. They say nothing of a GPU, so no speed-up is given.", "dim")


def _speedups(result: BenchResult) -> Sheet:
    rows: list[list[str | Text]] = []
    for timing in result.timings:
        name = timed_case(timing)
        for metric in sorted(timing.measures, key=lambda each: each is not timing.metric):
            measure = timing.measures[metric]
            for side, speedup in measure.speedups.items():
                ours, theirs = measure.times[Side.CUSTOM], measure.times[side]
                rows.append([name, metric, _time(ours), side, _time(theirs), *_speedup(speedup), str(ours.runs)])
                name = ""
    if result.geometric_mean is not None and len(result.timings) > 1:
        rows.append(
            ["geometric mean", result.timings[0].metric, "", Side.GOLDEN, "", *_speedup(result.geometric_mean), ""]
        )
    interval = f"{CONFIDENCE:.0%} interval"
    heading = ("case", "clock", "op", "baseline", "its time", "speed-up", interval, "the op is", "runs")
    return Sheet(heading, rows, (0, 1, 3, 7), list(_on_speedups(result)))


def _on_speedups(result: BenchResult) -> Iterator[Text]:
    ranks = f" of the slowest of {result.num_cards} ranks" * (result.num_cards > 1)
    yield plain(f"Medians{ranks}, ± half the interquartile range. Caches: {result.timings[0].cache}.", "dim")
    sources = {metric: measure.source for timing in result.timings for metric, measure in timing.measures.items()}
    yield from (plain(f"{metric}: {source}.", "dim") for metric, source in sources.items())
    if rates := [rate for timing in result.timings for rate in timing.megahertz or ()]:
        yield plain(f"The device ran at {min(rates):.0f} to {max(rates):.0f} MHz.", "dim")
    if unstable := [timed_case(timing) for timing in result.timings if not timing.stable]:
        yield plain(f"Not yet stable when time ran out (--max-seconds): {'; '.join(unstable)}.", "yellow")


def timed_case(timing: CaseTiming) -> str:
    return case_name(timing.labels) or " ".join(str(shape) for shape in timing.shapes) or "the case"


def _time(times: Times) -> str:
    return f"{duration(times.median_us)} ±{times.noise / 2:.0%}"


def _speedup(speedup: Speedup) -> tuple[str, str, Text]:
    interval = "too few runs" if speedup.low is None else f"{speedup.low:.2f} to {speedup.high:.2f}"
    return f"{speedup.estimate:.2f}×", interval, Text(speedup.reading, _STYLES[speedup.reading])
