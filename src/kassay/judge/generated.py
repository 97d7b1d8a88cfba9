"""Choose the cases that authors forget, and shrink one that fails."""

import bisect
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from kassay.judge.cases import LAYOUTS, VALUES, Variation
from kassay.judge.dimensions import Dimension, Dimensions

_SIZE_CASES = 16
_THRESHOLD_CASES = 4
_SHRINKING_STEPS = 24
_ELEMENTS = 2**18
"""Of all inputs. Other sizes are halved to stay within it."""
_PAST_MULTIPROCESSORS = 173
_PAST_BLOCK_CAPS = 8195
_LARGEST_SIZE = 2**17
_USUAL_BLOCKS = (64, 16)
"""Assumed when the op's own are not known."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    """A file's `Domain`, as plain data."""

    sizes: Mapping[str, Sequence[int]]
    """Ascending."""
    layouts: Collection[str] = tuple(LAYOUTS)
    values: Collection[str] = tuple(VALUES)


@dataclass(frozen=True)
class Generator:
    """The generated cases of one declared case."""

    dimensions: Dimensions
    limits: Limits
    block_sizes: Collection[int]
    thresholds: Collection[float]

    def sizes(self) -> list[Variation]:
        """One with every size ragged; then each size in turn is 1, just over a block, several blocks, and so on."""
        free = self.dimensions.free
        ragged = {name: self._allowed(each, max(each.size, 8) // 2 * 2 + 3) for name, each in free.items()}
        series = [[{name: size} for size in self._edges(dimension)] for name, dimension in free.items()]
        in_turn = (sizes for rank in itertools.zip_longest(*series) for sizes in rank if sizes)
        fitted = (self._fitted(sizes) for sizes in (ragged, *in_turn))
        most = max(4 * _ELEMENTS, self.dimensions.base.elements)  # Tied sizes cannot be traded against each other.
        small = (sizes for sizes in fitted if sizes and self.dimensions.resized(sizes).elements <= most)
        distinct = {tuple(sorted(sizes.items())): sizes for sizes in small}
        chosen = list(distinct.values())[:_SIZE_CASES]
        far = [each for each in map(self._fitted, self._far(chosen)) if self.dimensions.resized(each).elements <= most]
        return [Variation(sizes=sizes) for sizes in chosen + [each for each in far if each and each not in chosen]]

    def _far(self, chosen: Sequence[Mapping[str, int]]) -> Iterator[Mapping[str, int]]:
        """Sizes past the caps that wrappers put on a grid or a block, which the declared cases give no hint of."""
        shape = next(iter(self.dimensions.base.shapes), None) or ()
        for name, dimension in self.dimensions.free.items():
            is_row = len(shape) <= 2 and (0, len(shape) - 1) in dimension.slots
            size = _PAST_BLOCK_CAPS if is_row else _PAST_MULTIPROCESSORS if (0, 0) in dimension.slots else 0
            if size > max(sizes.get(name, dimension.size) for sizes in ({}, *chosen)):
                yield {name: self._allowed(dimension, size)}

    def layouts(self, sizes: Mapping[str, int]) -> list[Variation]:
        return [Variation(sizes=sizes, layout=layout) for layout in LAYOUTS if layout in self.limits.layouts]

    def values(self, sizes: Mapping[str, int]) -> list[Variation]:
        kinds = [kind for kind in VALUES if kind in self.limits.values and kind != "thresholds"]
        # Normal values cross the constants from 0.01 to 2 by themselves; those past 1e6 stand for infinity.
        uncrossed = {abs(each) for each in self.thresholds if 2 < abs(each) < 1e6 or 1e-12 <= abs(each) < 0.01}
        chosen = sorted(uncrossed, key=lambda each: (each < 1, each)) if "thresholds" in self.limits.values else []
        return [Variation(sizes=sizes, values=kind) for kind in kinds] + [
            Variation(sizes=sizes, values="thresholds", threshold=float(f"{each:.4g}"))
            for each in chosen[:_THRESHOLD_CASES]
        ]

    def modest(self, elements: int = _ELEMENTS) -> Mapping[str, int]:
        """The declared sizes, cut down if the inputs have more elements than this."""
        return self._fitted({}, elements)

    def shrink(self, failing: Variation, fails: Callable[[Variation], bool]) -> Variation:
        """A smaller variation that still `fails`, found in a fixed number of steps."""
        steps = iter(range(_SHRINKING_STEPS))

        def size_of(dimension: Dimension) -> int:
            return failing.sizes.get(dimension.name, dimension.size)

        for dimension in sorted(self.dimensions.free.values(), key=size_of):
            smaller = {self._allowed(dimension, size) for size in (1, 2, 3, *self._edges(dimension))}
            for size, _ in zip(sorted(each for each in smaller if each < size_of(dimension))[:8], steps, strict=False):
                candidate = replace(failing, sizes={**failing.sizes, dimension.name: size})
                if fails(candidate):
                    failing = candidate
                    break
        return failing

    def _edges(self, dimension: Dimension) -> list[int]:
        blocks = sorted((block for block in self.block_sizes or _USUAL_BLOCKS if block > 2), reverse=True) or [4]
        around = [size for block in blocks for size in (block + 1, block - 1, block)]
        sizes = (1, around[0], 2 * blocks[0] + 3, *around[1:], 2)
        allowed = (self._allowed(dimension, size) for size in sizes if size <= _LARGEST_SIZE)
        return [size for size in dict.fromkeys(allowed) if size != dimension.size]

    def _allowed(self, dimension: Dimension, size: int) -> int:
        """The nearest size that the file's domain and the other sizes allow."""
        size = -(-max(size, dimension.least) // dimension.step) * dimension.step
        for label in dimension.labels:
            if label in self.limits.sizes:
                size = nearest(self.limits.sizes[label], size)
        return size

    def _fitted(self, sizes: Mapping[str, int], elements: int = _ELEMENTS) -> dict[str, int]:
        """`sizes`, with the largest of the others halved until the inputs are small. Unchanged ones are left out."""
        free = self.dimensions.free
        chosen = {name: sizes.get(name, dimension.size) for name, dimension in free.items()}
        others = [name for name in free if name not in sizes] or list(free if len(sizes) > 1 else ())
        while self.dimensions.resized(chosen).elements > elements:
            halved = {name: self._allowed(free[name], chosen[name] // 2 | chosen[name] & 1) for name in others}
            others = [name for name in others if 2 <= halved[name] < chosen[name]]
            if not others:
                break
            largest = max(others, key=chosen.__getitem__)
            chosen[largest] = halved[largest]
        return {name: size for name, size in chosen.items() if size != free[name].size}


def nearest(allowed: Sequence[int], size: int) -> int:
    index = bisect.bisect(allowed, size)
    return min(allowed[max(index - 1, 0) : index + 1], key=lambda each: abs(each - size))
