"""The gap between two sides' values for one result, and how far nudges move it."""

import math
from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64] | NDArray[np.int64]
Reals = NDArray[np.float64]
Mask = NDArray[np.bool_]

_OWN_ROUNDING = 2.0**-41
"""Of an element's own size: what long sums and library functions lose in float64."""
_SHARED_ROUNDING = 2.0**-46
"""Of the size of the other elements: what is left where terms of that size cancel."""
_TIGHTEST, _LOOSEST = 1e-11, 1e-6


class Gap:
    def __init__(self, name: str, first: Values, second: Values) -> None:
        self.name, self.first, self.second = name, first, second
        self.finite: Mask = np.isfinite(first) & np.isfinite(second)
        self.unlike: Mask = ~self.finite & (first != second) & ~(np.isnan(first) & np.isnan(second))
        """Where only one side has a NaN or an infinity."""
        self.signed = _difference(first, second)
        self.size: Reals = np.abs(self.signed)
        own = np.where(self.finite, np.maximum(np.abs(first.astype(float)), np.abs(second.astype(float))), 0.0)
        # Elements that agree exactly are left out, so that a fill value of -1e30 hides nothing.
        typical = max(_rms(own[self.size > 0]), min(1.0, float(own.max(initial=0.0))))
        self.scale: Reals = np.maximum(own, typical)
        self.whole = first.dtype.kind == second.dtype.kind == "i"
        self.floor: Reals = (own * _OWN_ROUNDING + typical * _SHARED_ROUNDING) * (not self.whole)
        self.open: Mask = self.size > self.floor
        """The elements whose gap needs an explanation."""

    def relative(self, where: Mask) -> float:
        """The largest gap among some elements, over the size of the result there."""
        return float((self.size[where] / self.scale[where]).max(initial=0.0))

    def worst(self, where: Mask) -> str:
        score = np.where(where, self.size / np.maximum(self.scale, np.finfo(float).tiny) + 1, 0)
        index = np.unravel_index(int(score.argmax()), score.shape)
        place = f"[{', '.join(str(int(each)) for each in index)}]" if index else ""
        pair = float(self.first[index]), float(self.second[index])
        digits = next((n for n in range(4, 15) if f"{pair[0]:.{n}g}" != f"{pair[1]:.{n}g}"), 15) + 2
        return f"{self.name}{place} is {pair[0]:.{digits}g} against {pair[1]:.{digits}g}"

    def count(self, where: Mask) -> str:
        return f"{int(where.sum()):,} of {where.size:,} elements"


class Movement:
    """The furthest that some nudges have moved each element of a gap. What moves both sides alike does not count."""

    def __init__(self, gap: Gap) -> None:
        self._gap = gap
        self.own: Reals = np.zeros(gap.size.shape)
        self.closed: Mask = np.zeros(gap.size.shape, dtype=bool)
        """Where some nudge made the gap vanish."""

    def add(self, first: Values | None, second: Values | None) -> None:
        if first is None or second is None or not first.shape == second.shape == self.own.shape:
            self.own = self._gap.size  # With nothing to compare, no part of the gap is known to stay.
        else:
            moved = _difference(first, second)
            self.own = np.maximum(self.own, np.abs(moved - self._gap.signed))
            self.closed |= np.abs(moved) <= self._gap.floor

    @property
    def reach(self) -> Reals:
        """An element that stayed still by luck is given the usual movement of the others."""
        moved = self.own[self._gap.open]
        return np.maximum(self.own, np.median(moved) if moved.size else 0.0)


class Goal:
    """The golden's results, and how near an op must come to have lost the fault that it had."""

    def __init__(self, golden: Mapping[str, Values], faulty: Mapping[str, Values] | None) -> None:
        self._golden = golden
        finite = {
            name: np.abs(np.nan_to_num(values.astype(float), posinf=0, neginf=0)) for name, values in golden.items()
        }
        self._scales = {
            name: np.maximum(own, np.median(own[own > 0]) if own.any() else 1) for name, own in finite.items()
        }
        gaps = [
            (np.abs(_difference(ours, golden[name])) / self._scales[name]) for name, ours in self._shared(faulty or {})
        ]
        worst = max((float(gap.max(initial=0.0)) for gap in gaps), default=0.0)
        is_gross = faulty is None or any(not np.isfinite(ours).all() for _, ours in self._shared(faulty))
        self._share = _LOOSEST if is_gross else min(max(worst * 1e-3, _TIGHTEST), _LOOSEST)

    def misses(self, results: Mapping[str, Values]) -> dict[str, Mask]:
        """The wrong elements of each result. One that has the wrong shape is all wrong."""
        misses = {name: np.ones(ours.shape, dtype=bool) for name, ours in results.items() if name in self._golden}
        for name, ours in self._shared(results):
            theirs = self._golden[name]
            with np.errstate(all="ignore"):
                near = (np.abs(ours - theirs) <= self._share * self._scales[name]) | (ours == theirs)
            misses[name] = np.asarray(~(near | (np.isnan(ours) & np.isnan(theirs))))
        return misses

    def shortfall(self, results: Mapping[str, Values], scratch: Collection[str]) -> float:
        """The number of wrong elements. `scratch` are the changed inputs that need not be changed alike."""
        if (results.keys() ^ self._golden.keys()) - set(scratch):
            return math.inf
        return sum(int(each.sum()) for each in self.misses(results).values())

    def _shared(self, results: Mapping[str, Values]) -> list[tuple[str, Values]]:
        return [
            (name, x) for name, x in results.items() if name in self._golden and x.shape == self._golden[name].shape
        ]


def _difference(first: Values, second: Values) -> Reals:
    with np.errstate(all="ignore"):
        difference = np.asarray(first - second, dtype=float)
    return np.where(np.isfinite(first) & np.isfinite(second), np.nan_to_num(difference), 0.0)


def _rms(values: Reals) -> float:
    peak = float(values.max(initial=0.0))
    return peak * float(np.sqrt(np.mean((values / peak) ** 2))) if peak else 0.0
