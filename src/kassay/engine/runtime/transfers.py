"""The routines through which every kernel reads and writes memory. None touches a byte before checking its bounds.

Each takes `runs` rows of `length` adjacent elements: the rows' first pointers, a byte of mask an element or null, and
the tile's data.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kassay.engine.abi import OFFSET_ORIGIN, REGION_SHIFT, Event, SiteFlag
from kassay.engine.codegen.emit import I1, I32, I64, INTEGERS, PTR, Code, Kind, Vec
from kassay.engine.codegen.records import Thread
from kassay.engine.runtime.elements import VECTOR, each_element
from kassay.engine.runtime.watch import build_watchers

SIZES = (1, 2, 4, 8)
ROUTINES = ("find_region", *(f"{verb}_{size}" for verb in ("load", "store") for size in (*SIZES, "shadow")))
_PARAMETERS = (PTR, I64, PTR, I64, I64, PTR, PTR, I64)


def build_routines(module: Any, *, checks: bool) -> None:
    _build_find_region(Code(module, "find_region", (PTR, I64)))
    if checks:
        build_watchers(module, SIZES)
    for verb, move in (("load", _read), ("store", _write)):
        for size in SIZES:
            _build_transfer(Code(module, f"{verb}_{size}", _PARAMETERS), verb, move, size, checks)
        _build_shadow_transfer(Code(module, f"{verb}_shadow", _PARAMETERS), move)


def _read(kind: Kind, memory: Vec, data: Vec, mask: Vec | None, fill: Vec, lanes: int) -> None:
    # The whole range is inside the tensor, so masked-off lanes may be read too.
    value = memory.load(kind, lanes)
    data.store(mask.load(I1, lanes).select(value, fill) if mask else value)


def _write(kind: Kind, memory: Vec, data: Vec, mask: Vec | None, fill: Vec, lanes: int) -> None:
    code = memory.code
    if mask is None:
        memory.store(data.load(kind, lanes))
        return
    wanted = mask.load(I1, lanes)
    with code.either(wanted.all(), likely=True) as (whole, partial):
        with whole:
            memory.store(data.load(kind, lanes))
        with partial, code.when(wanted.any()), code.loop(lanes) as lane, code.when(mask.at(lane).load(I1)):
            memory.at(lane, kind).store(data.at(lane, kind).load(kind))


Move = Callable[[Kind, Vec, Vec, Vec | None, Vec, int], None]


@contextmanager
def _each_row(code: Code, size: Vec | int) -> Iterator[tuple[Vec, Vec, Vec]]:
    """Gives a row's pointer, the index of its first element in the tile, and its length."""
    _, _, pointers, runs, length, *_ = code.parameters
    row = code.variable(code.index(0))
    with code.forever() as leave:
        index = row.get()
        leave.unless(index < runs)
        pointer, taken = pointers.at(index, I64).load(I64), code.variable(code.index(1))
        # Pointers that came one by one are often adjacent all the same.
        with code.when(length.eq(1) & (index & (VECTOR - 1)).eq(0) & (runs >= VECTOR)):
            adjacent = pointers.at(index, I64).load(I64, VECTOR).eq(code.constants(I64, range(VECTOR)) * size + pointer)
            taken.set(adjacent.all().select(code.index(VECTOR), 1))
        row.set(index + taken.get())
        yield pointer, index * length, length * taken.get()


def _trim(code: Code, mask: Vec, start: Vec, length: Vec) -> tuple[Vec, Vec]:
    """The range from a row's first active element to its last."""
    first, stop = code.variable(code.index(0)), code.variable(length)
    with code.when(mask.view(I64).ne(0)):
        row = mask.at(start)
        found = code.call("memchr", I64, row, 1, length)
        stop.set(code.index(0))
        with code.when(found.ne(0)):
            first.set(found - row.view(I64))
            stop.set(code.call("memrchr", I64, row, 1, length) - row.view(I64) + 1)
    return first.get(), stop.get()


def _move(move: Move, kind: Kind, memory: Vec, data: Vec, mask: Vec, start: Vec, count: Vec, fill: Vec) -> None:
    code = memory.code
    with code.either(mask.view(I64).eq(0)) as branches:
        for branch, held in zip(branches, (None, mask), strict=True):
            with branch:
                for index, lanes in each_element(code, count):
                    place = start + index
                    move(kind, memory.at(index, kind), data.at(place, kind), held and held.at(place), fill, lanes)


def _build_transfer(code: Code, verb: str, move: Move, size: int, checks: bool) -> None:
    worker, site, pointers, runs, length, mask, data, fill = code.parameters
    thread, kind = Thread(worker), INTEGERS[8 * size]
    fill = fill.to(kind)
    writes = code.constant(I1, 1) if verb == "store" else thread.site_has(site, SiteFlag.ATOMIC)
    status = code.variable(code.index(0))
    with _exclusive(thread, checks and verb == "store"), _each_row(code, size) as (pointer, start, count):
        region, offset = thread.resolve(pointer)
        low, high = writes.select(region["store_start"], 0), writes.select(region["store_stop"], region["size"])

        def fits(first: Vec, stop: Vec) -> Vec:
            return (offset + first * size >= low) & (offset + stop * size <= high) & (offset & (size - 1)).eq(0)

        first, stop = code.variable(code.index(0)), code.variable(count)
        with code.when(~fits(first.get(), count), likely=False):
            for variable, value in zip((first, stop), _trim(code, mask, start, count), strict=True):
                variable.set(value)
            with code.when(stop.get().ne(0) & ~fits(first.get(), stop.get()) & status.get().eq(0)):
                status.set(thread.tell(Event.OUT_OF_BOUNDS, site, pointers, runs, length, mask) | 1)
            for index, lanes in each_element(code, count) if verb == "load" else ():
                data.at(start + index, kind).store(fill.spread(lanes))
        skipped = first.get() * size
        start, count = start + first.get(), stop.get() - first.get()
        if checks:
            watches = region["watched"].ne(0) & status.get().eq(0)
            with code.when(watches if verb == "store" else watches & ~writes):
                name = "watch_load" if verb == "load" else f"watch_store_{size}"
                status.set(code.call(name, I64, worker, site, pointer + skipped, size, start, count, mask, data))
        with code.when(status.get().eq(0), likely=True):
            _move(move, kind, region.pointer("base").at(offset + skipped), data, mask, start, count, fill)
    code.finish(status.get())


@contextmanager
def _exclusive(thread: Thread, wanted: bool) -> Iterator[None]:
    """Threads that store at the same moment must still see each other's marks in the race shadows."""
    code, lock = thread.code, thread.launch.field("lock")
    if wanted:
        with code.forever() as leave:
            leave.unless(lock.atomic("xchg", code.index(1)).ne(0))
            code.call("sched_yield", I32)
    yield
    if wanted:
        lock.atomic("xchg", code.index(0))


def _build_shadow_transfer(code: Code, move: Move) -> None:
    """Follows a transfer that passed its bounds check. Memory read as another type than it has is not shadowed."""
    worker, size, _, _, _, mask, data, fill = code.parameters
    thread = Thread(worker)
    with _each_row(code, size) as (pointer, start, count):
        region, offset = thread.resolve(pointer)
        with code.when(region["shadow"].ne(0) & (code.index(1) << region["element_shift"]).eq(size)):
            first, stop = _trim(code, mask, start, count)
            memory = region.pointer("shadow").at(offset.binary("ashr", region["element_shift"]) + first, I64)
            _move(move, I64, memory, data, mask, start + first, stop - first, fill)
    code.finish(0)


def _build_find_region(code: Code) -> None:
    """An address as a kernel's pointer. One just past a storage belongs to it, unless another storage starts there."""
    worker, address = code.parameters
    thread = Thread(worker)
    result = code.variable(address & (2**REGION_SHIFT - 1))
    with code.loop(thread.launch["region_count"]) as number:
        region = thread.region(number)
        offset = address - region["base"]
        pointer = (number << REGION_SHIFT) + OFFSET_ORIGIN + offset
        code.finish_if(offset.below(region["size"]), pointer)
        result.set(offset.eq(region["size"]).select(pointer, result.get()))
    code.finish(result.get())
