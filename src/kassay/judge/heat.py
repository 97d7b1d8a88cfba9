"""Shrink a result's errors to a small map. Pooling by the maximum keeps one wrong element in a billion visible."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kassay.judge.pattern import Mask
from kassay.results import HeatMap

_MOST_ROWS, _MOST_COLUMNS = 64, 128
_WIDEST_RATIO = 1000
"""Of the errors that the letters tell apart. Or else one that is tiny by luck would take half of them."""


def heat_map(name: str, errors: NDArray[Any], wrong: Mask, unit: str) -> HeatMap | None:
    """An error that is not finite stands for a NaN or an infinity out of place. One number needs no map."""
    if errors.size < 2:
        return None
    sizes = np.where(np.isnan(errors), np.inf, errors)
    rows, columns = as_grid(sizes).shape
    pool = _step(rows, _MOST_ROWS), _step(columns, _MOST_COLUMNS)
    of_wrong = np.where(wrong, sizes, -1.0)
    largest, largest_wrong = _pooled(sizes, pool), _pooled(of_wrong, pool)
    is_wrong = largest_wrong >= 0
    cells = np.full(largest.shape, ord("."), dtype=np.uint8)
    allowed_range = _grade(cells, largest, ~is_wrong & (largest > 0), "a")
    wrong_range = _grade(cells, largest_wrong, is_wrong, "A")
    cells[np.isinf(largest_wrong)] = ord("!")
    worst = np.unravel_index(int((of_wrong if is_wrong.any() else sizes).argmax()), errors.shape)
    return HeatMap(
        name=name,
        shape=tuple(errors.shape),
        unit=unit,
        pool=pool,
        cells=as_text(cells),
        allowed_range=allowed_range,
        wrong_range=wrong_range,
        wrong_elements=int(wrong.sum()),
        worst=tuple(map(int, worst)),
    )


def as_grid(values: NDArray[Any]) -> NDArray[Any]:
    """The last axis that is longer than 1 runs across."""
    return values.reshape(-1, values.squeeze().shape[-1])


def as_text(codes: NDArray[Any]) -> tuple[str, ...]:
    return tuple(row.tobytes().decode() for row in codes.astype(np.uint8))


def _step(count: int, most: int) -> int:
    """A power of two, so that cells end where tiles do."""
    return 1 << ((count - 1) // most).bit_length()


def _pooled(values: NDArray[Any], pool: tuple[int, int]) -> NDArray[Any]:
    grid = as_grid(values)
    across = np.maximum.reduceat(grid, np.arange(0, grid.shape[1], pool[1]), axis=1) if pool[1] > 1 else grid
    return np.maximum.reduceat(across, np.arange(0, grid.shape[0], pool[0]), axis=0)


def _grade(cells: NDArray[np.uint8], errors: NDArray[Any], chosen: Mask, letter: str) -> tuple[float, float] | None:
    """Give the chosen cells their letters. The result is the range that those span."""
    sized = chosen & (errors > 0) & np.isfinite(errors)
    cells[chosen] = ord(letter)
    if not sized.any():
        return None
    logs = np.log(np.maximum(errors[sized], errors[sized].max() / _WIDEST_RATIO))
    shares = (logs - logs.min()) / np.ptp(logs) if np.ptp(logs) else np.ones_like(logs)
    cells[sized] = ord(letter) + np.minimum(shares * HeatMap.LEVELS, HeatMap.LEVELS - 1).astype(np.uint8)
    return float(errors[sized].min()), float(errors[sized].max())
