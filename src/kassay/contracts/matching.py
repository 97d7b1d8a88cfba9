"""How near an op's results in float64 are to those of a golden that makes a mistake."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kassay.contracts.slips.register import ANYTHING

Results = Mapping[str, NDArray[Any]]

_NOTHING = 1e-12


def gaps(given: Results, expected: Results, spared: Results | None = None) -> dict[str, float]:
    """The largest difference in each result. An element may have its value in `spared` instead."""
    found = {}
    for name, values in expected.items():
        if name not in given or given[name].shape != values.shape:
            found[name] = math.inf
            continue
        differences = _differences(given[name], values)
        if spared and spared[name].shape == values.shape:
            differences = np.minimum(differences, _differences(given[name], spared[name]))
        found[name] = float(differences.max(initial=0.0))
    return found


def sides_with(given: Results, expected: Results, other: Results, limit: float) -> bool:
    """Whether, at some element that `expected` decides, the op has that value and not the other."""
    return any(
        other[name].shape != values.shape
        or (
            (values != ANYTHING)
            & (_differences(given[name], values) <= limit)
            & (_differences(given[name], other[name]) > 10 * limit)
        ).any()
        for name, values in expected.items()
    )


def says_something(results: Results) -> bool:
    """Any broken kernel can give nothing but zeros and NaN."""
    return any((np.isfinite(values) & (values != 0) & (values != ANYTHING)).any() for values in results.values())


def _differences(given: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.float64]:
    """As shares of each element, or of the usual element where that is larger."""
    free = expected == ANYTHING
    sizes = np.abs(np.nan_to_num(np.where(free, 0.0, expected), posinf=0.0, neginf=0.0))
    usual = np.median(sizes[sizes > _NOTHING]) if (sizes > _NOTHING).any() else 1.0
    with np.errstate(all="ignore"):
        shares = np.nan_to_num(np.abs(given - expected) / np.maximum(sizes, usual), nan=math.inf)
    return np.where(free | (given == expected) | (np.isnan(given) & np.isnan(expected)), 0.0, shares)
