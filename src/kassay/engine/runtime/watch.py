"""The routines that watch memory for races between programs, and for stores outside a view.

Each element of a storage that a launch writes has a cell that holds its last writer, and another that holds one of its
readers. A cell from before the launch counts as empty, so shadows are never cleared. Two accesses race if they come
from different programs, one changes the value, they are not both atomic, and no signal orders them.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from kassay.engine.abi import (
    CELL_ATOMIC,
    CELL_CHANGED,
    CELL_SEGMENT_SHIFT,
    CELL_SHARED,
    CELL_SITE_SHIFT,
    Event,
    SiteFlag,
)
from kassay.engine.codegen.emit import I1, I8, I64, INTEGERS, PTR, Code, Vec
from kassay.engine.codegen.records import Thread
from kassay.engine.runtime.elements import each_element

_PARAMETERS = (PTR, I64, I64, I64, I64, I64, PTR, PTR)


def build_watchers(module: Any, sizes: Sequence[int]) -> None:
    _build_load(Code(module, "watch_load", _PARAMETERS))
    for size in sizes:
        _build_store(Code(module, f"watch_store_{size}", _PARAMETERS), size)


def _has(cell: Vec, flag: int) -> Vec:
    return (cell & flag).ne(0)


class _Watch:
    """One row of adjacent elements, all inside their storage."""

    def __init__(self, code: Code) -> None:
        worker, self.site, self.pointer, self.size, self.start, self.count, self.mask, self.data = code.parameters
        self.code, self.thread = code, Thread(worker)
        self.region, self.offset = self.thread.resolve(self.pointer)
        self.segment, self.first = self.thread.worker["segment"], self.thread.launch["first_segment"]
        self.mark = (self.segment << CELL_SEGMENT_SHIFT) | (self.site << CELL_SITE_SHIFT)
        self.shift = self.region["cell_shift"]

    def elements(self, vectorised: Vec) -> Iterator[tuple[Vec, int, Vec]]:
        """Gives an index, a number of lanes, and which of them are active."""
        for index, lanes in each_element(self.code, self.count, vectorised):
            active = self.code.variable(self.code.constant(I1, 1, lanes))
            with self.code.when(self.mask.view(I64).ne(0)):
                active.set(self.mask.at(self.start + index).load(I1, lanes))
            yield index, lanes, active.get()

    def cells(self) -> Iterator[tuple[Vec, int, Vec, Vec]]:
        """The same, with the number of the first cell."""
        with self.code.when(self.region["is_signal"].ne(0)):
            for index, _, active in self.elements(self.code.constant(I1, 0)):
                with self.code.when(active.any()):
                    self.thread.check(self.thread.tell(Event.SIGNAL, self.site, self.pointer + index * self.size))
        self.code.finish_if(self.region["writers"].eq(0), 0)
        for index, lanes, active in self.elements((self.size >> self.shift).eq(1)):
            yield index, lanes, active, (self.offset + index * self.size) >> self.shift

    def is_mine(self, cell: Vec) -> Vec:
        return (cell >> CELL_SEGMENT_SHIFT).eq(self.segment)

    def is_foreign(self, cell: Vec) -> Vec:
        """Whether a cell is of this launch, and nothing puts it before the present access."""
        worker, segment = self.thread.worker, (cell >> CELL_SEGMENT_SHIFT) - self.first
        foreign = self.code.variable((segment >= 0) & ~self.is_mine(cell))
        with self.code.when(worker["known_count"].ne(0), likely=False):
            listed = segment.below(worker["known_count"])
            byte = worker.pointer("known").at(listed.select(segment >> 3, 0)).load(I8)
            foreign.set(foreign.get() & ~(listed & _has(byte >> (segment & 7).to(I8), 1)))
        return foreign.get()

    def report(self, event: Event, faulty: Vec, index: Vec, cell: Vec | None = None) -> None:
        code = self.code
        with code.when(faulty.any(), likely=False), code.loop(faulty.lanes) as lane, code.when(faulty.lane(lane)):
            pointer = self.pointer + (index + lane) * self.size
            self.thread.check(self.thread.tell(event, self.site, pointer, cell.lane(lane) if cell else 0))


def _build_load(code: Code) -> None:
    watch = _Watch(code)
    for index, lanes, active, number in watch.cells():
        writer = watch.region.pointer("writers").at(number, I64).load(I64, lanes)
        watch.report(Event.RACE, active & watch.is_foreign(writer) & _has(writer, CELL_CHANGED), index, writer)
        with code.when(watch.region["readers"].ne(0)):
            place = watch.region.pointer("readers").at(number, I64)
            reader = place.load(I64, lanes)
            # Another program's read is the one worth keeping: this program's own stores cannot race with its reads.
            place.store((active & ~watch.is_foreign(reader)).select(watch.mark, reader))
    code.finish(0)


def _build_store(code: Code, size: int) -> None:
    watch, kind = _Watch(code), INTEGERS[8 * size]
    region, atomic = watch.region, watch.thread.site_has(watch.site, SiteFlag.ATOMIC)
    with code.when(region["permitted"].ne(0)):
        for index, lanes, active in watch.elements((code.index(size) >> region["element_shift"]).eq(1)):
            element = (watch.offset + index * size) >> region["element_shift"]
            watch.report(Event.OUTSIDE_VIEW, active & ~region.pointer("permitted").at(element).load(I1, lanes), index)
    for index, lanes, active, number in watch.cells():
        old = region.pointer("base").at(watch.offset).at(index, kind).load(kind, lanes)
        changes = old.ne(watch.data.at(watch.start + index, kind).load(kind, lanes))
        place = region.pointer("writers").at(number, I64)
        writer = place.load(I64, lanes)
        mark = code.variable(changes.select(watch.mark | CELL_CHANGED, watch.mark))
        mark.set(atomic.select(watch.mark | CELL_ATOMIC | CELL_CHANGED, mark.get()))
        written = (writer >> CELL_SEGMENT_SHIFT) >= watch.first
        with code.when(written.any()):
            foreign, was_atomic = watch.is_foreign(writer), _has(writer, CELL_ATOMIC)
            shared = watch.is_mine(writer) & _has(writer, CELL_SHARED)
            # An atomic has not read what a plain store wrote, nor the reverse, so equal values excuse neither.
            clash = atomic.select(foreign & ~was_atomic, (foreign & (changes | was_atomic)) | (shared & changes))
            watch.report(Event.RACE, active & clash, index, writer)
            kept = written.select(writer & CELL_CHANGED, 0) | (foreign | shared).to(I64) * CELL_SHARED
            # After an atomic, the earlier access is still the one that a later program could race with.
            mark.set(((foreign | watch.is_mine(writer)) & atomic).select(writer | CELL_CHANGED, mark.get() | kept))
        place.store(active.select(mark.get(), writer))
        with code.when(region["readers"].ne(0)):
            reader = region.pointer("readers").at(number, I64).load(I64, lanes)
            watch.report(Event.RACE, active & changes & watch.is_foreign(reader), index, reader)
    code.finish(0)
