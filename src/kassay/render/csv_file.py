"""A benchmark as CSV: the labels, then the twelve columns that launchers agree on, then kassay's own."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from kassay.render.json_file import write_whole
from kassay.timing.figures import BenchResult, CaseTiming, Metric, Side

_STATISTICS = ("min", "max", "median", "average")
_COLUMNS = (
    *(f"{side}_{name}_us" for side in (Side.GOLDEN, Side.CUSTOM) for name in _STATISTICS),
    *(f"speedup_{name}" for name in _STATISTICS),
    *("executed_on", "device", "num_cards", "clock", "clock_source", "cache", "warmups", "runs", "stable"),
    *("paired_speedup", "paired_low", "paired_high", "reading"),
    *(f"{side}_{metric}_us" for metric in Metric for side in (Side.GOLDEN, Side.CUSTOM)),
    *("compiled_median_us", "compiled_speedup", "compiled_low", "compiled_high", "compiled_reading"),
    *("golden_bytes", "custom_bytes", "least_bytes", "custom_operations", "floor_us", "floor_bound", "floor_device"),
)
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")


def write_csv(result: BenchResult, path: Path) -> None:
    """Unless every case passed and was timed, the file has its header alone."""
    names = list(dict.fromkeys(name for case in result.cases if not case.generated for name in case.labels))
    stream = io.StringIO()
    writer = csv.writer(stream)
    writer.writerow([*map(_as_text, _label_columns(names)), *_COLUMNS])
    for timing in result.timings if result else ():
        figures = dict(_figures(result, timing))
        labels = (_as_text(timing.labels.get(name)) for name in names)
        writer.writerow([*labels, *(_cell(figures.get(column)) for column in _COLUMNS)])
    text = stream.getvalue()
    # Spreadsheets take UTF-8 for a local code page unless it has the mark, which other readers trip over.
    write_whole(path, text.encode("ascii" if text.isascii() else "utf-8-sig", errors="backslashreplace"))


def _label_columns(names: list[str]) -> Iterator[str]:
    """A label keeps its name unless one of the fixed columns has it."""
    taken = {*_COLUMNS, *names}
    for name in names:
        if name in _COLUMNS:
            while name in taken:
                name = f"label_{name}"
            taken.add(name)
        yield name


def _as_text(label: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{label}" if isinstance(label, str) and _FORMULA.match(label) else label


def _cell(value: object) -> object:
    return float(f"{value:.7g}") if isinstance(value, float) else value


def _figures(result: BenchResult, timing: CaseTiming) -> Iterator[tuple[str, object]]:
    headline = timing.headline
    for name in _STATISTICS:
        golden, custom = (getattr(headline.times[side], f"{name}_us") for side in (Side.GOLDEN, Side.CUSTOM))
        yield from ((f"golden_{name}_us", golden), (f"custom_{name}_us", custom))
        if headline.speedups:
            yield f"speedup_{name}", golden / custom
    assert result.platform is not None
    yield from (("executed_on", result.platform.executed_on), ("device", result.platform.device))
    yield from (("num_cards", result.num_cards), ("clock", timing.metric), ("clock_source", headline.source))
    yield from (("cache", timing.cache), ("warmups", timing.warmups), ("runs", headline.times[Side.CUSTOM].runs))
    if headline.speedups:
        yield "stable", timing.stable
    else:
        yield "reading", "none: not a device's times"
    for side, speedup in headline.speedups.items():
        prefix = "paired" if side is Side.GOLDEN else side
        yield from (
            (f"{prefix}_speedup", speedup.estimate),
            (f"{prefix}_low", speedup.low),
            (f"{prefix}_high", speedup.high),
        )
        yield "reading" if side is Side.GOLDEN else f"{side}_reading", speedup.reading
    for metric, measure in timing.measures.items():
        yield from ((f"{side}_{metric}_us", times.median_us) for side, times in measure.times.items())
    if Side.COMPILED in headline.times:
        yield "compiled_median_us", headline.times[Side.COMPILED].median_us
    if (counts := timing.counts) is not None:
        yield from (("golden_bytes", counts.golden.traffic_bytes), ("custom_bytes", counts.custom.traffic_bytes))
        yield from (("least_bytes", counts.least_bytes), ("custom_operations", counts.custom.operations))
        yield from (("floor_us", counts.floor.microseconds), ("floor_bound", counts.floor.bound))
        yield "floor_device", counts.floor.device
