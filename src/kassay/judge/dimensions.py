"""Find which sizes of the declared cases belong together, so that they can vary together."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kassay.errors import UsageError
from kassay.judge.cases import Case
from operator_api.declarations import CONTRACT_CASE

Slot = tuple[int, int]
"""An input's position and one of its axes."""
Column = tuple[int, ...]
"""The values that one size takes over the cases."""


@dataclass
class Dimension:
    """A size that can be chosen freely, with the labels and axes that equal it in every declared case."""

    name: str
    size: int
    labels: list[str]
    slots: list[Slot]
    step: int = 1
    """It must be a multiple of this, since another axis is a fraction of it."""
    least: int = 1
    """It was never below some other label, such as a length in use, and may depend on that."""


@dataclass(frozen=True)
class _Rule:
    """How an axis with no label follows from labelled ones."""

    sources: tuple[Column, ...]
    formula: Callable[..., int]
    step: int = 1


@dataclass
class Dimensions:
    """The free sizes of one declared case, judged from all the declared cases of its form."""

    base: Case
    free: dict[str, Dimension] = field(default_factory=dict)
    _derived: list[tuple[list[Slot], list[str], Callable[..., int]]] = field(default_factory=list)

    @classmethod
    def of(cls, base: Case, cases: Sequence[Case]) -> "Dimensions":
        peers = [base, *(case for case in cases if form(case) == form(base))]
        slots, labels = _slot_columns(peers), _label_columns(peers)
        by_labels = CONTRACT_CASE in base.labels
        named = [column for column in labels if column in slots or not slots or by_labels]
        rules = {column: _find_rule(column, named, labels) for column in slots if column not in labels}
        named += [source for rule in rules.values() if rule for source in rule.sources if source not in named]
        unnamed = [column for column, rule in rules.items() if rule is None and (len(set(column)) > 1 or not named)]

        dimensions = cls(base)
        by_column = {}
        for column in dict.fromkeys(named if by_labels else (*named, *unnamed)):
            if max(column) <= 1:  # An axis that is always 1 is there to be broadcast.
                continue
            name = labels[column][0] if column in labels else "input{}.{}".format(*slots[column][0])
            by_column[column] = Dimension(name, column[0], labels.get(column, []), slots.get(column, []))
            dimensions.free[name] = by_column[column]
            bounds = [other[0] for other in labels if other not in named and all(map(int.__le__, other, column))]
            by_column[column].least = max([1, *bounds])
        for column, rule in rules.items():
            if rule is not None:
                sources = [by_column[source] for source in rule.sources]
                sources[0].step = math.lcm(sources[0].step, rule.step)
                dimensions._derived.append((slots[column], [source.name for source in sources], rule.formula))
        return dimensions

    def resized(self, sizes: Mapping[str, int]) -> Case:
        chosen = {name: dimension.size for name, dimension in self.free.items()}
        for name, size in sizes.items():
            owner = next((each for each in self.free.values() if name in (each.name, *each.labels)), None)
            if owner is None:
                raise UsageError(f"{name!r} is not a size that can vary. These can: {', '.join(self.free) or 'none'}.")
            chosen[owner.name] = size
        axes = {slot: chosen[name] for name, dimension in self.free.items() for slot in dimension.slots}
        for slots, sources, formula in self._derived:
            axes |= dict.fromkeys(slots, formula(*(chosen[source] for source in sources)))
        shapes = tuple(
            shape and tuple(max(0, axes.get((position, axis), size)) for axis, size in enumerate(shape))
            for position, shape in enumerate(self.base.shapes)
        )
        labels = {label: chosen[name] for name, dimension in self.free.items() for label in dimension.labels}
        return Case(shapes, {**self.base.labels, **labels})


def form(case: Case) -> object:
    """Equal for cases that differ only in their sizes."""
    ranks = tuple(None if shape is None else len(shape) for shape in case.shapes)
    labels = sorted(item for item in case.labels.items() if item[0] != CONTRACT_CASE)
    return ranks, tuple((name, int if type(value) is int else value) for name, value in labels)


def _slot_columns(cases: Sequence[Case]) -> dict[Column, list[Slot]]:
    columns: dict[Column, list[Slot]] = {}
    for position, shapes in enumerate(zip(*(case.shapes for case in cases), strict=True)):
        for axis, column in enumerate(zip(*(shape or () for shape in shapes), strict=True)):
            columns.setdefault(column, []).append((position, axis))
    return columns


def _label_columns(cases: Sequence[Case]) -> dict[Column, list[str]]:
    columns: dict[Column, list[str]] = {}
    for name in cases[0].labels:
        column = tuple(value for case in cases if type(value := case.labels[name]) is int and value >= 0)
        if len(column) == len(cases):
            columns.setdefault(column, []).append(name)
    return columns


def _find_rule(column: Column, named: Sequence[Column], labels: Mapping[Column, object]) -> _Rule | None:
    if max(column) <= 1:
        return None
    # With one case to go by, a small axis such as the 3 of a point is a fraction of many a size by chance.
    by_chance = len(set(column)) == 1 and column[0] <= 4
    sources = [source for source in dict.fromkeys((*named, *labels)) if max(source) > 1]
    for rule in () if by_chance else _rules(column, sources):
        if tuple(map(rule.formula, *rule.sources)) == column:
            return rule
    return None


def _rules(column: Column, sources: Sequence[Column]) -> Iterator[_Rule]:
    for source in sources:
        yield _Rule((source,), lambda size: size + 1)
        yield _Rule((source,), lambda size: size - 1)
    for count in (2, 3):
        for several in itertools.combinations(sources, count):
            yield _Rule(several, lambda *sizes: math.prod(sizes))
            yield _Rule(several, lambda *sizes: sum(sizes))
    multiples = [(max(column) // max(source), source) for source in sources]
    # Likewise, a constant axis is some large multiple of almost any small label.
    largest = math.inf if len(set(column)) > 1 else 4
    for factor, source in sorted(each for each in multiples if 0 < each[0] <= largest):
        yield _Rule((source,), factor.__mul__)
    for divisor, source in sorted((max(source) // max(column), source) for source in sources):
        if divisor and all(size % divisor == 0 for size in source):
            yield _Rule((source,), divisor.__rfloordiv__, divisor)
