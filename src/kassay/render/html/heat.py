"""A heat map as a path for each colour, with the borders of the tiles over it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

from kassay.render.html.charts import Ticks
from kassay.results import HeatMap

_RUNS = re.compile(r"([a-fA-F!])\1*")
_ROW_PIXELS, _HEIGHTS = 22, (44, 280)
_MOST_TICKS = 6
_MOST_LINES, _DENSEST = 24, 0.4
"""Borders are left out if they are more than the first, and beside more than this share of the cells."""


@dataclass(frozen=True, kw_only=True)
class Picture:
    columns: int
    rows: int
    pixels: int
    paths: dict[str, str]
    """By their classes."""
    borders: str
    worst: tuple[float, float] | None
    across: Ticks
    down: Ticks
    caption: str


def picture(heat: HeatMap) -> Picture:
    rows, columns = len(heat.cells), len(heat.cells[0])
    width = next(size for size in reversed(heat.shape) if size > 1)
    height = prod(heat.shape) // width
    flat = sum(index * prod(heat.shape[axis + 1 :]) for axis, index in enumerate(heat.worst))
    cell = flat // width // heat.pool[0], flat % width // heat.pool[1]
    borders, is_whole = _borders(heat.tiling.borders) if heat.tiling else ("", True)
    return Picture(
        columns=columns,
        rows=rows,
        pixels=min(max(rows * _ROW_PIXELS, _HEIGHTS[0]), _HEIGHTS[1]),
        paths=_paths(heat.cells),
        borders=borders,
        worst=((cell[1] + 0.5) / columns, (cell[0] + 0.5) / rows) if heat.wrong_elements else None,
        across=_ticks(width, heat.pool[1], columns),
        down=_ticks(height, heat.pool[0], rows) if height > 1 else (),
        caption=" ".join(_caption(heat, is_whole)),
    )


def figure(error: float) -> str:
    return f"{error:,.0f}" if 100 <= error < 1e6 else f"{error:.2g}"


def _paths(cells: Sequence[str]) -> dict[str, str]:
    """Each run of like cells is a stroke as high as a row."""
    steps: dict[str, list[str]] = defaultdict(list)
    for row, letters in enumerate(cells):
        for run in _RUNS.finditer(letters):
            name = "stray" if run[1] == "!" else f"{'w' if run[1].isupper() else 'r'}{run[1].lower()}"
            steps[name].append(f"M{run.start()} {row}h{len(run[0])}")
    return {name: "".join(steps[name]) for name in sorted(steps, key=lambda name: name[0] != "r")}


def _borders(borders: Sequence[str]) -> tuple[str, bool]:
    """A path, and whether it has them all."""
    upright = [(x, *run.span()) for x, line in enumerate(zip(*borders, strict=False)) for run in _runs("13", line)]
    level = [(y, *run.span()) for y, line in enumerate(borders) for run in _runs("23", line)]
    cells, steps, is_whole = sum(map(len, borders)), [], True
    for strokes, step in ((upright, "M{0} {1}V{2}"), (level, "M{1} {0}H{2}")):
        is_dense = sum(end - start for _, start, end in strokes) > _DENSEST * cells
        if is_dense and len({place for place, _, _ in strokes}) > _MOST_LINES:
            is_whole = False
        else:
            steps += [step.format(*stroke) for stroke in strokes]
    return "".join(steps), is_whole


def _runs(digits: str, line: Sequence[str]) -> Iterator[re.Match[str]]:
    return re.finditer(f"[{digits}]+", "".join(line))


def _ticks(size: int, pool: int, cells: int) -> Ticks:
    """At powers of two, where tiles start. Long numbers get more room."""
    most = _MOST_TICKS if size < 10**5 else _MOST_TICKS // 2
    step = 1 << ((size - 1) // most).bit_length()
    middle = 0.5 * (pool == 1)
    return [((index / pool + middle) / cells, f"{index:,}") for index in range(0, size, step)]


def _caption(heat: HeatMap, has_all_borders: bool) -> Iterator[str]:
    if heat.wrong_elements:
        yield f"The ring marks the largest error, at {list(heat.worst)}."
    else:
        yield "No element is past its limit alone, but their RMS error is."
    if heat.pool != (1, 1):
        block = " × ".join(f"{size:,}" for size in heat.pool[len(heat.cells) == 1 :])
        yield f"Each cell shows the worst of {block} elements."
    if len(axes := [size for size in heat.shape if size > 1]) > 2:
        yield f"The axes of sizes {', '.join(map(str, axes[:-1]))} are stacked from top to bottom."
    if (tiling := heat.tiling) is not None:
        what = f"tiles of {' × '.join(map(str, tiling.shape))}" if tiling.shape else "one element at a time"
        yield f"{tiling.line} stores {what}."
        if not has_all_borders:
            yield "Borders that lie too close together are not drawn."
