"""Read a checkpoint against the golden's values: by its variable's name, else by value.

A name only says where to look first. Kernels reuse names and order their steps otherwise, so any value of the golden
that a checkpoint equals makes it right, and one that equals none is in doubt until the search has seen what follows.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import pairwise

import numpy as np

from kassay.checkpoints.experiment import Array, relative_error
from kassay.checkpoints.golden import Recorded, Value
from kassay.checkpoints.placing import Match, agrees, holds, place, wholes
from kassay.checkpoints.search import Reading, State
from kassay.devices.probes import Role, Site, Tile

_PLAIN, _WEAK = 0, 1
"""How suspect a difference is. A weak one is blamed only if there is no other."""
_MOST_FACTORS, _TELLING = 24, 8
_LAST = ", after the loop's last pass"
_NOT_CARRIED = "is made afresh in each pass of its loop, and only the last pass's value leaves the loop"


def compared(site: Site, tiles: Sequence[Tile], value: Value) -> Reading | None:
    """Against the one value that it must equal. None if the tiles do not make up its shape."""
    readings = [_compared(site, whole, value) for whole in wholes(tiles, value.truth.shape)]
    return min(readings, key=lambda each: (each.since is not None, each.error or 0.0), default=None)


def _compared(site: Site, whole: Array, value: Value) -> Reading:
    error = relative_error(whole, value.truth)
    errors = np.nan_to_num(whole - value.truth, nan=0.0, posinf=0.0, neginf=0.0)
    is_biased = value.rms_limit and np.linalg.norm(errors) > value.rms_limit * math.sqrt(errors.size)
    if holds(whole, value.truth, value.limits) and not is_biased:
        return Reading(State.RIGHT, error=error, reference=value.words)
    wrong = int((~agrees(whole, value.truth, value.limits)).sum())
    evidence = f"differs from {value.words} in {wrong:,} of {whole.size:,} elements"
    evidence = evidence if wrong else f"is further from {value.words} than rounding explains"
    if not whole.any():
        return Reading(State.ZERO, (_PLAIN, site.position), error, value.words, f"is all zero, unlike {value.words}")
    if holes := int((~np.isfinite(whole) & np.isfinite(value.truth)).sum()):
        evidence += f", of which {holes:,} are NaN or infinite"
    return Reading(State.WRONG, (_PLAIN, site.position), error, value.words, evidence, has_holes=bool(holes))


class Pairing:
    def __init__(self, golden: Recorded) -> None:
        self._golden = golden
        self._widths = {value.truth.shape[-1] for value in golden.values}
        sizes = {size for value in golden.values for size in value.truth.shape}
        numbers = [each for each in (*golden.numbers, *sorted(sizes)) if 1e-4 < abs(each) < 1e6 and abs(each) != 1]
        self._factors = list(dict.fromkeys((-1.0, *(x for each in numbers for x in (each, 1 / each)))))[:_MOST_FACTORS]

    def read(self, site: Site, tiles: Sequence[Tile], *, is_running: bool = False, scope: int = 0) -> Reading:
        """`is_running` says that it is made from a variable which a loop carries.

        Nothing accumulates it over the first `scope` numbers of its index.
        """
        plain, weak = (_PLAIN, site.position), (_WEAK, site.position)
        if not tiles:
            if site.role is Role.RESULT:
                return Reading(State.UNWRITTEN, plain, evidence="is as it was before the launch")
            return Reading(State.UNWRITTEN, evidence="was never reached")
        first = tiles[0].values.flat[0]
        if all((tile.values == first).all() for tile in tiles):
            return self._constant(site, tiles, float(first))
        named = [value for value in self._golden.values if value.variable == site.name]
        values = [*named[::-1], *(value for value in self._golden.values if value.variable != site.name)]
        forms = list(_forms(site, tiles, scope))
        for how, arrays in forms:
            if (match := self._best(arrays, values)) is not None and (match.share == 1 or not how):
                is_anothers = site.role is Role.COMPUTES and match.value.statement not in ("", site.name)
                if is_anothers and (own := self._nearest(site, tiles, named)) is not None and own.since is not None:
                    evidence = f"is {match.value.words}, and {own.evidence}"
                    return replace(own, state=State.UNPAIRED, evidence=evidence, is_certain=False)
                if site.role is Role.COMPUTES and site.leaves_loop and not how and _has_passes(tiles):
                    return Reading(State.WRONG, plain, match.error, match.value.words, _NOT_CARRIED, is_certain=False)
                reading = _matched(site, match, how)
                # The golden may make its value piece by piece, and each piece vouches for what it was made from.
                if reading.is_partial and site.role is not Role.PICKS:
                    return replace(reading, is_partial=not all(self._is_whole_value(x, values) for x in arrays))
                return reading
        # A golden may have loops too.
        if (
            all(self._best([tile.values], values, any_share=True) for tile in tiles)
            and tiles[0].values.size >= _TELLING
        ):
            return Reading(State.RIGHT, reference="several values of the golden")
        for how, arrays in forms[1:]:
            if len(arrays) > 1 and all(self._is_whole_value(each, values) for each in arrays):
                return Reading(State.RIGHT, reference=f"several values of the golden{how}")
        if site.role is Role.COPIES and len({tile.index[:-1] for tile in tiles}) == len(tiles):
            return Reading(State.UNPAIRED, evidence="is a copy, made once in its loop")
        if is_running and any(self._is_last_pass(arrays, values) for how, arrays in forms if how is _LAST):
            return Reading(
                State.UNPAIRED, weak, evidence="is the golden's only in a loop's last pass", is_certain=False
            )
        by_name = self._nearest(site, tiles, named)
        if by_name is None and (scaled := self._scaled(forms, values)):
            reading = Reading(State.UNPAIRED, weak, reference=scaled, evidence=f"is {scaled}", is_certain=False)
            return replace(reading, is_scaled=True)
        if by_name is not None:
            return replace(by_name, is_certain=False)
        is_table = site.role is Role.INPUT and all((tile.values == np.round(tile.values)).all() for tile in tiles)
        reading = Reading(State.UNPAIRED, weak if is_table else plain, evidence="is no value of the golden")
        if (nearest := self._nearest(site, tiles, [each for each in values if not each.is_input])) is not None:
            reading = replace(reading, error=nearest.error, reference=f"the nearest, {nearest.reference}")
        return replace(reading, is_certain=False)

    def _constant(self, site: Site, tiles: Sequence[Tile], number: float) -> Reading:
        """It would match by chance. An op that reads tensors should not give one, unless the golden does."""
        state, evidence = State.UNPAIRED if number else State.ZERO, f"is {number:g} everywhere"
        is_goldens = any(agrees(number, each.truth, each.limits).all() for each in self._golden.values)
        if is_goldens or site.role in (Role.INPUT, Role.COPIES) or not site.operands:
            return Reading(state, evidence=evidence)
        return Reading(state, (_WEAK if number else _PLAIN, site.position), evidence=evidence, is_certain=False)

    def _is_whole_value(self, array: Array, values: Sequence[Value]) -> bool:
        match = self._best([array], [each for each in values if each.truth.size == array.size >= _TELLING])
        return match is not None and match.share == 1

    def _is_last_pass(self, arrays: Sequence[Array], values: Sequence[Value]) -> bool:
        """As are the weights of an online softmax, once the running maximum is the true one."""
        return len(arrays) > 1 and (match := self._best(arrays, values)) is not None and match.covered >= 8 * _TELLING

    def _scaled(self, forms: Sequence[tuple[str, list[Array]]], values: Sequence[Value]) -> str:
        """A kernel may apply one of the golden's factors earlier or later than the golden does."""
        for _, arrays in forms:
            for factor in self._factors:
                found = (value for value in values if place([arrays[0] * factor], value) is not None)
                if (
                    match := self._best([each * factor for each in arrays], list(found))
                ) is not None and match.share == 1:
                    return f"{1 / factor:g} times {match.value.words}"
        return ""

    def _best(self, arrays: Sequence[Array], values: Sequence[Value], *, any_share: bool = False) -> Match | None:
        best = None
        for value in values:
            if (match := place(arrays, value, self._widths)) is not None and (best is None or match.share > best.share):
                best = match
                if any_share or match.share == 1:
                    break
        return best

    def _nearest(self, site: Site, tiles: Sequence[Tile], values: Sequence[Value]) -> Reading | None:
        shapes = {shape: list(wholes(tiles, shape)) for shape in {value.truth.shape for value in values}}
        readings = (_compared(site, whole, value) for value in values for whole in shapes[value.truth.shape])
        return min(readings, key=lambda each: math.inf if each.error is None else each.error, default=None)


def _has_passes(tiles: Sequence[Tile]) -> bool:
    """Whether its innermost loop gives it several values."""
    return any(a.index[:-1] == b.index[:-1] and not np.array_equal(a.values, b.values) for a, b in pairwise(tiles))


def _matched(site: Site, match: Match, how: str) -> Reading:
    words = match.value.words + how
    if site.role is not Role.PICKS or match.share == 1:
        return Reading(State.RIGHT, error=match.error, reference=words, is_partial=match.share < 1)
    # A wrong offset or bound makes no foreign value: it loses right ones.
    evidence = f"takes only {match.covered:,} of the {match.value.truth.size:,} elements of {match.value.words}"
    since = (_PLAIN if site.related else _WEAK, site.position)
    return Reading(State.WRONG, since, None, words, evidence, False, is_partial=True, ends_early=match.ends_early)


def _forms(site: Site, tiles: Sequence[Tile], scope: int) -> Iterator[tuple[str, list[Array]]]:
    """The tiles as they are, and as a loop may accumulate them. What leaves a loop must be whole by then."""
    yield "", [tile.values for tile in tiles]
    depth = len(tiles[0].index) if site.role in (Role.COMPUTES, Role.COPIES) else 0
    spans = [*((start, depth) for start in reversed(range(depth))), *((level, level + 1) for level in range(depth - 1))]
    counts = {len(tiles)}
    for start, stop in (each for each in spans if each[0] >= scope):
        groups = defaultdict(list)
        for tile in tiles:
            groups[tile.index[:start] + tile.index[stop:]].append(tile.values)
        if (stop == depth and len(groups) in counts) or len(groups) == len(tiles):
            continue
        counts.add(len(groups))
        yield _LAST, [group[-1] for group in groups.values()]
        if not site.leaves_loop and all(len({each.shape for each in group}) == 1 for group in groups.values()):
            for word, fold in (("summed", np.add), ("as a maximum", np.maximum), ("as a minimum", np.minimum)):
                yield f", {word} over the loop", [reduce(fold, group) for group in groups.values()]
