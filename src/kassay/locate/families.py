"""The kinds of input values on which two formulas are compared, beyond the declared ones."""

from collections.abc import Collection

from kassay.judge.cases import Variation
from kassay.results import Finding

_PLAIN = ("tiny", "large", "negative", "ascending")
_MOST_THRESHOLDS = 4
_MINUTE = 1e-6
"""The squares of such values are near the smallest epsilons in use."""


def families(thresholds: Collection[float], allowed: Collection[str], *, gradients: bool) -> list[Variation]:
    """`thresholds` are the constants that either side compares floats with, and `allowed` is `DOMAIN.values`."""
    chosen = [Variation(values=kind) for kind in _PLAIN if kind in allowed]
    if "tiny" in allowed and "thresholds" in allowed:
        chosen.append(Variation(values="thresholds", threshold=_MINUTE))
    if "thresholds" in allowed:
        # Normal values cross the constants from 0.01 to 2 by themselves; those past 1e6 stand for infinity.
        uncrossed = {float(f"{abs(x):.4g}") for x in thresholds if 2 < abs(x) < 1e6 or 1e-12 <= abs(x) < 0.01}
        nearest = sorted(uncrossed - {_MINUTE}, key=lambda each: (each < 1, each))[:_MOST_THRESHOLDS]
        chosen += [Variation(values="thresholds", threshold=each) for each in nearest]
    if "tied" in allowed and not gradients:  # Where values tie, a maximum has many right gradients.
        chosen.append(Variation(values="halves"))
    return chosen


def describe(variation: Variation) -> str:
    return str(variation.values) if variation.threshold is None else f"around {variation.threshold:g}"


def is_beyond_reach(finding: Finding, variation: Variation) -> bool:
    """Whether a finding says only that these made-up values are too hard for float64, or not for this op."""
    if finding.kind == "non-finite":  # Even float64 overflows, at exp(710).
        return variation.values == "large" or (variation.threshold or 0) > 1
    return variation.values is not None and finding.kind in ("ill-conditioned", "nothing-compared", "exception")
