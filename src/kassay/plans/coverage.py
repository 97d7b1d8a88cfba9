"""Do the tasks cover an output exactly once?

A box is the running sum of its corners, taken with alternating signs. So the boxes tile the output exactly if their
corners cancel the output's, and the least corner that is left is the first element whose count is not one. The work
grows with the number of tasks, never with the number of elements.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, SupportsIndex

from kassay.plans.calls import counted, finding, misuse, too_large, whole
from kassay.results import Finding, SourceLine, Verdict

MOST_CORNERS = 2**22
Index = SupportsIndex | slice
Point = tuple[int, ...]


class Region(NamedTuple):
    """A box of an output, made by indexing it."""

    output: "Output"
    axes: tuple[range, ...]

    def __repr__(self) -> str:
        spans = (f"{axis.start}:{axis.stop}" + f":{axis.step}" * (axis.step > 1) for axis in self.axes)
        return f"{self.output.name}[{', '.join(spans)}]"

    def clipped(self) -> "Region":
        pairs = zip(self.axes, self.output.shape, strict=True)
        return Region(self.output, tuple(range(axis.start, min(axis.stop, size), axis.step) for axis, size in pairs))


class Claim(NamedTuple):
    """One task's region of one output."""

    region: Region
    task: int
    core: int | None
    line: SourceLine

    def __str__(self) -> str:
        return f"task {self.task} ({self.region}{'' if self.core is None else f', on core {self.core}'})"


@dataclass(eq=False)
class Output:
    """Index it as an array. As in a kernel, an index neither wraps round nor stops at the end by itself."""

    name: str
    shape: Point
    line: SourceLine
    claims: list[Claim] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"the output {self.name}"

    def __getitem__(self, key: Index | tuple[Index, ...]) -> Region:
        indices = key if isinstance(key, tuple) else (key,)
        if len(indices) > len(self.shape):
            raise misuse(f"{self.name} has the shape {self.shape}, so it cannot take {len(indices)} indices.")
        return Region(self, (*map(_axis, indices, self.shape), *map(range, self.shape[len(indices) :])))

    __iter__ = None  # Python would otherwise iterate by indexing, for ever.


def _axis(index: Index, size: int) -> range:
    if not isinstance(index, slice):
        start = whole(index, "an index")
        return range(start, start + 1)
    return range(
        0 if index.start is None else whole(index.start, "an index"),
        size if index.stop is None else whole(index.stop, "an index"),
        1 if index.step is None else whole(index.step, "a step", 1),
    )


def coverage_faults(output: Output) -> Iterator[Finding]:
    claims = [claim for claim in output.claims if all(claim.region.axes)]
    for claim in claims:
        for axis, size in zip(claim.region.axes, output.shape, strict=True):
            if axis.start < 0 or axis[-1] >= size:
                advice = " Shorten the tail, or pass masked=True if the kernel masks it." * (axis.start >= 0)
                message = f"The {claim} reaches outside {output.name}, whose shape is {output.shape}.{advice}"
                yield finding("plan-out-of-bounds", Verdict.UNSAFE, message, claim.line)
                return
    if not all(output.shape) or not (corners := _corners_left(output, claims)):
        return
    first = min(corners)
    covered = sum(math.prod(map(len, claim.region.axes)) for claim in claims)
    total = f"In all, the tasks cover {counted(covered, 'element')}, and it has {math.prod(output.shape):,}."
    if corners[first] < 0:
        ends = (
            min((corner[axis] for corner in corners if corner[axis] > start), default=size)
            for axis, (start, size) in enumerate(zip(first, output.shape, strict=True))
        )
        message = f"No task covers {Region(output, tuple(map(range, first, ends)))}. {total}"
        before = ((*first[:axis], first[axis] - 1, *first[axis + 1 :]) for axis in reversed(range(len(first))))
        neighbours = [claim for point in before for claim in _owners(point, claims)] or output.claims
        yield finding("plan-gap", Verdict.WRONG, message, *(claim.line for claim in neighbours[:1]), output.line)
    else:
        one, other, *more = _owners(first, claims)
        by = f"by {one} and {other}" + f", and {len(more):,} more" * bool(more)
        message = f"{output.name}{list(first)} is covered {by}. {total}"
        verdict = Verdict.WRONG if one.task == other.task or one.core == other.core is not None else Verdict.UNSAFE
        yield finding("plan-double-cover", verdict, message, other.line, one.line)


def _owners(point: Point, claims: Sequence[Claim]) -> list[Claim]:
    return [claim for claim in claims if all(map(range.__contains__, claim.region.axes, point))]


def _corners_left(output: Output, claims: Sequence[Claim]) -> dict[Point, int]:
    """Corners at the far end of an axis change no element's count, so they are left out."""
    corners = {(0,) * len(output.shape): -1}
    for claim in claims:
        signed: list[tuple[Point, int]] = [((), 1)]
        for axis, size in zip(claim.region.axes, output.shape, strict=True):
            if len(corners) + len(signed) * (2 if axis.step == 1 else 2 * len(axis)) > MOST_CORNERS:
                raise too_large(f"The pieces of {output.name} have over {MOST_CORNERS:,} open corners.", claim.line)
            edges = _edges(axis, size)
            signed = [((*point, place), sign * change) for point, sign in signed for place, change in edges]
        for point, sign in signed:
            if count := corners.pop(point, 0) + sign:
                corners[point] = count
    return corners


def _edges(axis: range, size: int) -> list[tuple[int, int]]:
    """Where the count changes along one axis, and by how much."""
    if axis.step == 1:
        return [(axis.start, 1), (axis.stop, -1)] if axis.stop < size else [(axis.start, 1)]
    return [(start + past, 1 - 2 * past) for start in axis for past in (0, 1) if start + past < size]
