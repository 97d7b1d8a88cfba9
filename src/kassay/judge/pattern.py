"""Put in words where the wrong elements of a result lie, and what they have in common."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]

_BLOCKS = tuple(2**power for power in range(14, 2, -1))
_MOST_ELEMENTS = 2**16
"""Of the wrong ones, this many are enough to find a relation."""


def pattern(wrong: Mask, given: NDArray[Any], expected: NDArray[Any], noise: float) -> str:
    """One line, or nothing. `noise` is the relative error that means nothing."""
    if not wrong.any() or wrong.size == 1:
        return ""
    places = " and ".join(filter(None, (_along(wrong, axis) for axis in range(wrong.ndim))))
    sentences = [f"The error is only in {places}."] if places else []
    with np.errstate(all="ignore"):
        sentences += [*_relations(wrong, given.astype(float), expected.astype(float), noise)][:1]
    return " ".join(sentences)


def _along(wrong: Mask, axis: int) -> str:
    size, rank = wrong.shape[axis], wrong.ndim
    counts = wrong.sum(axis=tuple(each for each in range(rank) if each != axis))
    hit = np.flatnonzero(counts)
    # A few scattered elements miss most rows by chance.
    if hit.size == size or (hit.size / size) ** int(counts.sum()) * size > 0.01 < int(counts.sum()) - 1:
        return ""
    noun = "element" if rank == 1 else {rank - 1: "column", rank - 2: "row"}.get(axis, "index")
    if noun == "index" and rank == 4 and axis == 1:
        noun = "head"
    of_axis = f" of axis {axis}" if rank > 2 else ""
    nouns = "indices" if noun == "index" else f"{noun}s"
    first, last = int(hit[0]), int(hit[-1])
    if hit.size == 1:
        which = {0: "the first", size - 1: "the last"}.get(first, "one")
        return f"{which} {noun}{of_axis} ({first} of {size})"
    span = f"{nouns} {first}-{last}{of_axis}"
    if hit.size >= 0.9 * (last - first + 1) and last - first + 1 < size:
        if first and last == size - 1 and any(first == (size - 1) // block * block for block in _BLOCKS):
            return f"the last tile ({span})"
        if last == size - 1 and first in _BLOCKS:
            return f"the {nouns} after the first block ({first}-{last}{of_axis})"
        return f"the first block ({span})" if first == 0 and last + 1 in _BLOCKS else span
    step = int(hit[1] - hit[0])
    return f"one {noun} in {step}{of_axis}, from {first}" if hit.size > 2 and (np.diff(hit) == step).all() else ""


def _relations(wrong: Mask, given: NDArray[Any], expected: NDArray[Any], noise: float) -> Iterator[str]:
    ours, theirs = given[wrong][:_MOST_ELEMENTS], expected[wrong][:_MOST_ELEMENTS]
    if ours.size < 3 or not (np.isfinite(ours).all() and np.isfinite(theirs).all()):
        return
    if not ours.any():
        yield "Those elements are all zero, as if never written."
    gap = np.linalg.norm(ours - theirs)
    slack = min(8 * noise * np.linalg.norm(theirs), gap / 8)
    factor, offset = ours @ theirs / (theirs @ theirs), np.mean(ours - theirs)
    if np.ptp(theirs) > 0 and np.linalg.norm(ours - factor * theirs) <= slack:
        yield f"It is a constant factor: the op gives {factor:.{_digits(factor - 1)}g} times the golden."
    if np.ptp(theirs) > 0 and np.linalg.norm(ours - theirs - offset) <= slack:
        yield f"It is a constant offset of {offset:.3g}."
    if wrong.sum() <= _MOST_ELEMENTS and np.linalg.norm(np.sort(ours) - np.sort(theirs)) <= min(slack, gap / 1000):
        yield "Those are the right values in the wrong places."
    if given.ndim > 1 and given.shape[-1] > 2 and given.size <= _MOST_ELEMENTS * 64:
        rows, goals = given[wrong.any(axis=-1)], expected[wrong.any(axis=-1)]
        factors = (rows * goals).sum(-1, keepdims=True) / (goals * goals).sum(-1, keepdims=True)
        if np.linalg.norm(rows - factors * goals) <= slack:
            yield "Each wrong row is the golden's times a factor of its own."


def _digits(excess: float) -> int:
    """Enough to show three digits of how far a factor is from 1."""
    return 3 + int(np.clip(-np.floor(np.log10(abs(excess))), 0, 12))
