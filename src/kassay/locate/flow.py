"""Walk a tape back from the results, element by element, and gather the evidence on each site."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kassay.locate.fingerprints import Pool, Print, informative, masked
from kassay.locate.tape import Cells, Site, Step, Storage, Tape

Marks = NDArray[np.uint8]

LIVE, WRONG, SUSPECT, VOUCHED = (np.uint8(1 << bit) for bit in range(4))
"""An element feeds a result; a wrong one; a wrong one with no right value between; a value that the golden has."""


@dataclass
class Evidence:
    """Counts of a site's elements."""

    live: int = 0
    """Those that feed a result, and have enough digits to be told from others."""
    matched: int = 0
    agreed: int = 0
    """Live ones that the golden has, or that feed a value that it has."""
    strange: int = 0
    """Live ones that did not agree, on the way to a wrong result."""
    marks: int = 0
    has_nan: bool = False
    masks: bool = False
    """Whether it put a mask's fill in the place of some values."""
    used: list[NDArray[np.float64]] = field(default_factory=list)
    """The live values."""
    loaded: list[NDArray[np.float64]] = field(default_factory=list)
    is_scaled: bool = False
    """Whether its values are the golden's but for a constant factor, or a factor or an offset of each row."""
    prints: Counter[Print] = field(default_factory=Counter)
    sources: set[Site] = field(default_factory=set)
    """The sites whose values it took on the way to a wrong result."""

    @property
    def is_vouched(self) -> bool:
        """Whether all that it gave went into values that the golden has."""
        return self.marks & int(VOUCHED | SUSPECT) == VOUCHED


@dataclass
class Flow:
    evidence: dict[Site, Evidence]
    """In the order of the sites' first steps. The last site stands for the results."""
    blank: set[Site] = field(default_factory=set, kw_only=True)
    """The allocations that a wrong result comes from, and that nothing at all wrote to."""
    unwritten: set[Site]
    """The stores that left part of a wrong result as it was allocated."""
    overflow: Step | None = None
    invalid: Step | None = None
    """The first steps on the way to a wrong result that made an infinity, and a NaN."""


def _joined(marks: Marks, axes: Sequence[int] | None = None) -> Marks:
    return (
        np.bitwise_or.reduce(marks, None) if axes is None else np.bitwise_or.reduce(marks, tuple(axes), keepdims=True)
    )


def _onto(marks: Marks, shape: tuple[int, ...]) -> Marks:
    """The marks of an operand that was reshaped or broadcast."""
    if marks.size == np.prod(shape):
        return marks.reshape(shape)
    padded = (1,) * (marks.ndim - len(shape)) + shape
    if len(padded) == marks.ndim and all(ours in (1, theirs) for ours, theirs in zip(padded, marks.shape, strict=True)):
        return _joined(marks, [axis for axis, size in enumerate(padded) if size == 1]).reshape(shape)
    return _joined(marks)


def _reduced(marks: Marks, step: Step, position: int, shape: tuple[int, ...]) -> Marks:
    kept = [1 if axis in step.detail or axis - len(shape) in step.detail else size for axis, size in enumerate(shape)]
    return marks.reshape(kept) if np.prod(kept) == marks.size else _joined(marks)


def _selected(marks: Marks, step: Step, position: int, shape: tuple[int, ...]) -> Marks:
    return _onto(marks * (step.detail == (position == 1)) if position else marks, shape)


def _gathered(marks: Marks, step: Step, position: int, shape: tuple[int, ...]) -> Marks:
    if position:
        return marks
    (axis, indices), passed = step.detail, np.zeros(shape, np.uint8)
    places: list[Any] = list(np.indices(marks.shape, sparse=True))
    places[axis] = indices % shape[axis]
    np.bitwise_or.at(passed, tuple(places), marks)
    return passed


RULES: dict[str, Callable[[Marks, Step, int, tuple[int, ...]], Marks]] = {
    "each": lambda marks, step, position, shape: _onto(marks, shape),
    "all": lambda marks, step, position, shape: _joined(marks),
    "scan": lambda marks, step, position, shape: _joined(marks, step.detail),
    "dot": lambda marks, step, position, shape: _joined(marks, [-1 - position]) if position < 2 else marks,
    "transpose": lambda marks, step, position, shape: marks.transpose(np.argsort(step.detail)),
    "join": lambda marks, step, position, shape: marks[..., position],
    "split": lambda marks, step, position, shape: marks[..., None],
    "gather": _gathered,
    "reduce": _reduced,
    "select": _selected,
}
"""From the marks of a step's elements, those of one input's, in a shape that broadcasts to the input's."""


def follow(tape: Tape, wrong: Mapping[str, NDArray[np.bool_]], pool: Pool | None) -> Flow:
    """`wrong` marks the wrong elements of each result."""
    return _Walk(tape, pool).run(wrong)


class _Walk:
    def __init__(self, tape: Tape, pool: Pool | None) -> None:
        self._tape, self._end = tape, Site(())
        self._evidence = {site: Evidence() for site in (*(step.site for step in tape.steps), self._end)}
        self._marks: dict[Step, Marks] = {}
        self._memory: dict[Storage, Marks] = defaultdict(lambda: np.zeros(0, dtype=np.uint8))
        self._readers: dict[Storage, set[Site]] = defaultdict(set)
        self._writers: dict[Storage, set[Site]] = defaultdict(set)
        self._flow = Flow(self._evidence, set())
        self._owners: dict[Step, NDArray[np.int64]] = {}
        """The print that has each element: -1 for none, and -2 where the value says nothing."""
        self._samples: dict[Site, list[NDArray[np.float64]]] = defaultdict(list)
        self._pairs: dict[Site, list[NDArray[np.float64]]] = defaultdict(list)
        """Of each site's strange values, some alone and some with their neighbours."""
        self._prints = [] if pool is None else pool.prints
        if pool is not None:
            self._match(pool)

    def _match(self, pool: Pool) -> None:
        by_site, everything = defaultdict(list), [np.zeros(1)]
        for step in self._tape.steps:
            if step.values is not None and step.site.computes:
                by_site[step.site].append(step)
            elif step.values is not None and step.rule == "read":
                self._evidence[step.site].loaded.append(step.values[step.detail.active])
        for steps in by_site.values():
            values = np.concatenate([np.ravel(step.values) for step in steps if step.values is not None])
            telling, owners = informative(values), np.full(values.size, -2)
            owners[telling] = pool.owners(values[telling])
            ends = np.cumsum([np.prod(step.shape, dtype=int) for step in steps])
            self._owners.update(
                (step, each.reshape(step.shape)) for step, each in zip(steps, np.split(owners, ends[:-1]), strict=True)
            )
            everything.append(np.abs(values[telling]))
        pool.mark_found(np.unique(np.concatenate(everything)))
        self._pool = pool

    def run(self, wrong: Mapping[str, NDArray[np.bool_]]) -> Flow:
        for name, cells in self._tape.results.items():
            if name in wrong and wrong[name].shape == cells.indices.shape:
                self._read(cells, np.where(wrong[name], LIVE | WRONG | SUSPECT, LIVE | VOUCHED), self._end)
        for step in reversed(self._tape.steps):
            marks = self._take(step) if step.rule in ("write", "update") else self._marks.pop(step, None)
            if marks is not None and marks.any():
                self._pass_on(step, self._weigh(step, marks))
        if self._owners:
            self._find_scaled()
        return self._flow

    def _find_scaled(self) -> None:
        pairs = {site: np.hstack(each) for site, each in self._pairs.items()}
        pairs = {site: each[:, :: each.shape[1] // 32 + 1] for site, each in pairs.items() if each.size}
        found = iter(self._pool.has_relations(np.hstack([np.zeros((2, 0)), *pairs.values()])))
        related = {site for site, each in pairs.items() if sum(islice(found, each.shape[1])) > 0.95 * each.shape[1]}
        for site, samples in self._samples.items():
            self._evidence[site].is_scaled = site in related or self._pool.has_scaled(np.concatenate(samples))

    def _weigh(self, step: Step, marks: Marks) -> Marks:
        evidence = self._evidence[step.site]
        if step.values is not None and step.rule != "read":
            self._note_first(step, (marks & WRONG) != 0)
        if (owners := self._owners.get(step)) is not None and step.values is not None:
            live, matched = (marks & LIVE != 0) & (owners > -2), owners >= 0
            agreed = live & (matched | (marks & VOUCHED != 0))
            strange = live & ~agreed & (marks & SUSPECT != 0)
            evidence.live += int(live.sum())
            evidence.matched += int((live & matched).sum())
            evidence.agreed += int(agreed.sum())
            evidence.strange += int(strange.sum())
            evidence.prints.update(self._prints[owner] for owner in owners[live & matched][:2])
            evidence.used.append(step.values[live])
            if strange.any():
                self._samples[step.site].append(step.values[strange][:16])
                if step.shape:
                    both = strange[..., :-1] & strange[..., 1:]
                    self._pairs[step.site].append(np.stack([step.values[..., :-1][both], step.values[..., 1:][both]]))
            marks = np.where(live & matched, marks & ~SUSPECT | VOUCHED, marks)
        evidence.marks |= int(_joined(marks))
        return marks

    def _note_first(self, step: Step, feeding: NDArray[np.bool_]) -> None:
        """The walk goes back in time, so the last that it meets is the first."""
        assert step.values is not None
        if np.isfinite(step.values).all():
            return
        self._evidence[step.site].has_nan |= bool((np.isnan(step.values) & feeding).any())
        given = [each.values for each in _valued_inputs(step)]
        if (np.isnan(step.values) & feeding).any() and not any(np.isnan(each).any() for each in given):
            self._flow.invalid = step
        # An operand that is not recorded may be a mask's -inf, or the first value of a maximum.
        is_known = given and (None not in step.inputs or any(word in step.site.name for word in ("mul", "div")))
        if is_known and (np.isinf(step.values) & feeding).any() and not any(np.isinf(each).any() for each in given):
            self._flow.overflow = step

    def _pass_on(self, step: Step, marks: Marks) -> None:
        if step.rule == "read":
            self._read(step.detail, marks, step.site)
            marks = marks * ~step.detail.active if step.inputs else marks
        elif step.rule in ("each", "select") and step.values is not None:
            gone = masked(step.values, name := step.site.name)
            is_gate = (
                step.rule == "select" or "masked" in name or (None in step.inputs and ("add" in name or "mul" in name))
            )
            self._evidence[step.site].masks |= is_gate and any(
                each.values.shape == gone.shape and informative(each.values)[gone].any()
                for each in _valued_inputs(step)
            )
            marks = np.where(gone, marks & ~LIVE, marks)
        for position, source in enumerate(step.inputs):
            if source is not None:
                passed = np.broadcast_to(
                    RULES.get(step.rule, RULES["each"])(marks, step, position, source.shape), source.shape
                )
                self._marks[source] = self._marks[source] | passed if source in self._marks else passed
                if source.site is not step.site and _joined(passed) & SUSPECT:
                    self._evidence[step.site].sources.add(source.site)

    def _cells(self, cells: Cells) -> tuple[Marks, Any]:
        """A storage's marks, and which of a step's elements touch it."""
        active = np.ones(cells.indices.shape, dtype=bool) if cells.active is None else cells.active
        if (short := int(cells.indices[active].max(initial=-1)) + 1 - self._memory[cells.storage].size) > 0:
            self._memory[cells.storage] = np.pad(self._memory[cells.storage], (0, short))
        return self._memory[cells.storage], active

    def _read(self, cells: Cells, marks: Marks, site: Site) -> None:
        memory, active = self._cells(cells)
        np.bitwise_or.at(memory, cells.indices[active], marks[active])
        if _joined(marks * active) & SUSPECT:
            self._readers[cells.storage].add(site)

    def _take(self, step: Step) -> Marks:
        cells: Cells = step.detail
        (memory, active), marks = self._cells(cells), np.zeros(step.shape, dtype=np.uint8)
        marks[active] = memory[cells.indices[active]]
        if step.rule == "write":
            memory[cells.indices[active]] = 0
        if _joined(marks) & SUSPECT:
            for reader in self._readers[cells.storage]:
                self._evidence[reader].sources.add(step.site)
            if step.site.allocates and self._tape.every == 1:
                self._flow.unwritten |= self._writers[cells.storage]
                # Poison reaches fresh memory by a fill.
                if (step.site.name == "fill" or "empty" in step.site.name) and not self._writers[cells.storage]:
                    self._flow.blank.add(step.site)
        if step.rule == "write" and not step.site.allocates:
            self._writers[cells.storage].add(step.site)
        return marks


def _valued_inputs(step: Step) -> Iterator[Any]:
    for source in filter(None, step.inputs):
        yield from _valued_inputs(source) if source.values is None else (source,)
