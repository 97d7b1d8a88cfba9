"""Find where the tiles of a checkpoint lie in one of the golden's tensors, however either is laid out."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kassay.checkpoints.experiment import Array
from kassay.checkpoints.golden import Value
from kassay.devices.probes import Tile

_MASKED = -1e4
"""Kernels and goldens fill masked places with any number below this."""
_SAMPLES, _TRIED_STARTS, _FEWEST = 12, 64, 8
_TIED_CODES = 0.01
_MOST_LOOPS = 3
_TYPICAL_SHARE, _TYPICAL_ERROR = 0.35, 0.06
Places = NDArray[np.int64]


@dataclass(frozen=True)
class Match:
    value: Value
    covered: int
    """How many of its elements the tiles have."""
    error: float
    ends_early: bool
    """Whether the tiles fill a leading block of it, each equally often."""

    @property
    def share(self) -> float:
        return self.covered / self.value.truth.size


def agrees(given: Array | float, truth: Array, limits: Array) -> NDArray[np.bool_]:
    with np.errstate(invalid="ignore"):
        close = np.abs(given - truth) <= limits
    return close | (given == truth) | (np.isnan(given) & np.isnan(truth)) | (np.maximum(given, truth) <= _MASKED)


def holds(given: Array, truth: Array, limits: Array) -> bool:
    """Computed integers have no limits, and a few of them may be one off at a tie."""
    wrong = ~agrees(given, truth, limits)
    if limits.any() or not wrong.any():
        return not wrong.any()
    return bool(wrong.mean() <= _TIED_CODES and np.abs(given - truth)[wrong].max() <= 1)


def place(tiles: Sequence[Array], value: Value, widths: Collection[int] = ()) -> Match | None:
    """None unless every tile is somewhere in the value. A row of one of the `widths` has no dirty data at its end."""
    finder = _Finder(value, widths)
    covered, starts = np.zeros(value.truth.size, dtype=bool), Counter[int]()
    errors, shares, sizes, is_clipped = [], [], [], False
    for tile in tiles:
        if (found := finder.find(tile)) is None:
            return None
        given, places = found
        covered[places], is_clipped = True, is_clipped or given.size < tile.size
        starts[int(places[0])] += 1
        counted = np.isfinite(finder.truth[places]) & (given > _MASKED) & (finder.limits[places] > 0)
        errors.append(np.abs(given[counted] - finder.truth[places[counted]]))
        sizes.append(np.abs(given[counted]))
        shares.append(errors[-1] / finder.limits[places[counted]])
    error = np.concatenate(errors)
    # Values that are each within their limit by luck are near it too often, and so are a few that fit at an edge.
    if _rms(np.concatenate(shares)) > _TYPICAL_SHARE or (
        _rms(error) > value.rms_limit if covered.all() else is_clipped
    ):
        return None
    # The limits of a value such as an exponential are so wide that much else would fit within them.
    if error.size and np.median(error) > _TYPICAL_ERROR * np.median(np.concatenate(sizes)):
        return None
    worst = error.max(initial=0.0)
    is_block = covered.sum() == math.prod(each.max() + 1 for each in covered.reshape(value.truth.shape).nonzero())
    is_even = len(set(starts.values())) == 1 and (len(starts) > 1 or len(tiles) == 1)
    # Enough tiles to make the whole, but the same ones again and again, come of an offset that lacks an index.
    is_short = len(tiles) * tiles[0].size % value.truth.size != 0
    ends_early = is_block and is_even and is_short and covered.sum() == len(starts) * tiles[0].size
    largest = np.abs(finder.truth[np.isfinite(finder.truth)]).max(initial=0.0)
    return Match(value, int(covered.sum()), float(worst / (largest or 1)), bool(ends_early))


def _rms(values: Array) -> float:
    return math.sqrt(values @ values / max(values.size, 1))


class _Finder:
    """A tile is a start in the flat tensor and a stride for each of its dimensions."""

    def __init__(self, value: Value, widths: Collection[int]) -> None:
        self._widths = widths
        self.truth, self.limits = value.truth.ravel(), value.limits.ravel()
        shape = value.truth.shape
        self._strides = [math.prod(shape[axis + 1 :]) for axis, size in enumerate(shape) if size > 1]
        self._last: tuple[int, tuple[int, ...]] | None = None
        self._steps: dict[int, None] = {}

    def find(self, tile: Array) -> tuple[Array, Places] | None:
        """The tile without its dirty data, and the flat places of its elements."""
        if self._last is not None:
            for step in reversed(self._steps):
                if (found := self._try(tile, self._last[0] + step, self._last[1])) is not None:
                    return found
        starts = np.flatnonzero(agrees(float(tile.flat[0]), self.truth, self.limits))
        layouts = list(self._layouts(tile)) if starts.size else []
        for strides in layouts:
            for start in self._sifted(tile, starts, strides):
                if (found := self._try(tile, start, strides)) is not None:
                    return found
        for strides in layouts if self._last is None else [self._last[1]]:
            for start in self._on_grid(tile, starts, strides):
                inside = self._inside(tile, start, strides)
                is_telling = self._last is not None or inside.size >= _FEWEST
                is_telling &= (
                    inside.shape[-1] == tile.shape[-1]
                    or tile.shape[-1] not in self._widths
                    or start % self._span(1) > 0
                )
                if inside.size < tile.size and is_telling and (found := self._try(inside, start, strides)) is not None:
                    return found
        return None

    def _layouts(self, tile: Array) -> Iterator[tuple[int, ...]]:
        """A dimension may follow one of the golden's, split one, or be a broadcast."""
        layouts: list[tuple[int, ...]] = [()]
        for axis in reversed(range(tile.ndim)):
            repeats = [0] * bool((tile == tile.take([0], axis)).all())
            longer = []
            for inner in layouts:
                nested = [stride * size for stride, size in zip(inner, tile.shape[axis + 1 :], strict=True) if stride]
                fresh = [each for each in (*nested[:1], *self._strides[::-1]) if each not in inner]
                choices = [0] if tile.shape[axis] == 1 else dict.fromkeys((*fresh, *repeats))
                longer += [(stride, *inner) for stride in choices]
            layouts = longer
        yield from layouts

    def _sifted(self, tile: Array, starts: Places, strides: tuple[int, ...]) -> list[int]:
        starts = starts[starts + np.dot(np.subtract(tile.shape, 1), strides) < self.truth.size]
        for flat in np.linspace(tile.size - 1, 0, _SAMPLES, endpoint=False).astype(int):
            if starts.size <= 1:
                break
            places = starts + np.dot(np.unravel_index(flat, tile.shape), strides)
            starts = starts[agrees(float(tile.flat[flat]), self.truth[places], self.limits[places])]
        return starts[:_TRIED_STARTS].tolist()

    def _on_grid(self, tile: Array, starts: Places, strides: tuple[int, ...]) -> list[int]:
        """Only a tile that starts at a multiple of its size can be the ragged last one."""
        for size, stride in zip(tile.shape, strides, strict=True):
            if stride:
                starts = starts[starts % self._span(stride) // stride % size == 0]
        return starts[-_TRIED_STARTS:].tolist()

    def _inside(self, tile: Array, start: int, strides: tuple[int, ...]) -> Array:
        """What hangs over the tensor's edge is dirty data."""
        room = ((self._span(each) - start % self._span(each) - 1) // each + 1 if each else None for each in strides)
        return tile[tuple(map(slice, room))]

    def _span(self, stride: int) -> int:
        return min((each for each in self._strides if each > stride), default=self.truth.size)

    def _try(self, tile: Array, start: int, strides: tuple[int, ...]) -> tuple[Array, Places] | None:
        if len(strides) != tile.ndim:
            return None
        places = (start + np.tensordot(strides, np.indices(tile.shape), 1)).ravel()
        if start < 0 or places[-1] >= self.truth.size:
            return None
        if not holds(tile.ravel(), self.truth[places], self.limits[places]):
            return None
        if self._last is not None:
            self._steps[start - self._last[0]] = None
            self._steps = dict.fromkeys(list(self._steps)[-4:])
        self._last = start, strides
        return tile.ravel(), places


def wholes(tiles: Sequence[Tile], shape: tuple[int, ...]) -> Iterator[Array]:
    """Each way to make a tensor of this shape, if a loop lays its tiles along one axis or keeps only the last."""
    loops = [level for level in range(len(tiles[0].index)) if len({tile.index[level] for tile in tiles}) > 1]
    axes = [*range(tiles[0].values.ndim), None]
    for plan in itertools.product(axes, repeat=len(loops)) if len(loops) <= _MOST_LOOPS else ():
        try:
            whole = _joined(tiles, list(zip(loops, plan, strict=True)))
        except ValueError:  # The tiles do not fit together along those axes.
            continue
        if whole.size == math.prod(shape):
            yield whole.reshape(shape)
            if whole.ndim > 1 and whole.shape != shape == whole.swapaxes(-1, -2).shape:
                yield whole.swapaxes(-1, -2)
        # A column is no padded row.
        elif (
            whole.ndim == len(shape)
            and (shape[-1] > 1 or whole.shape[-1] == 1 or whole.ndim == 1)
            and all(
                0 <= have - want < max(size, 1)
                for have, want, size in zip(whole.shape, shape, tiles[-1].values.shape, strict=True)
            )
        ):
            yield whole[tuple(map(slice, shape))]


def _joined(tiles: Sequence[Tile], plan: Sequence[tuple[int, int | None]]) -> Array:
    if not plan:
        return tiles[-1].values
    (level, axis), rest = plan[0], plan[1:]
    groups = [list(group) for _, group in itertools.groupby(tiles, lambda tile: tile.index[level])]
    if axis is None:
        return _joined(groups[-1], rest)
    return np.concatenate([_joined(group, rest) for group in groups], axis)
