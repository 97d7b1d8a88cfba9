"""The routines through which every kernel reaches memory. None touches a byte before checking its bounds.

A transfer takes `runs` rows of `length` adjacent elements: the rows' first pointers, a byte of mask an element or null,
and the tile's data. After a load, masked-off elements of the data hold anything.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kassay.engine.abi import OFFSET_ORIGIN, REGION_SHIFT, Event, SiteFlag
from kassay.engine.codegen.emit import I1, I32, I64, INTEGERS, PTR, Code, Kind, Vec
from kassay.engine.codegen.records import Record, Thread
from kassay.engine.codegen.tiles import OVERREAD
from kassay.engine.runtime.elements import VECTOR, each_element
from kassay.engine.runtime.watch import build_watchers

SIZES = (1, 2, 4, 8)
_VERBS = ("load", "store")
ROUTINES = (
    "find_region",
    *(f"reach_{verb}" for verb in _VERBS),
    *(f"{verb}_{size}" for verb in _VERBS for size in (*SIZES, "shadow")),
)
_PARAMETERS = (PTR, I64, PTR, I64, I64, PTR, PTR)


def build_routines(module: Any, *, checks: bool) -> None:
    _build_find_region(Code(module, "find_region", (PTR, I64)))
    if checks:
        build_watchers(module, SIZES)
    for verb in _VERBS:
        _build_reach(Code(module, f"reach_{verb}", (PTR, I64, PTR, I64, I64, I64, PTR, PTR, PTR, PTR)), verb)
        for size in SIZES:
            _build_transfer(Code(module, f"{verb}_{size}", _PARAMETERS), verb, size, checks)
        _build_shadow_transfer(Code(module, f"{verb}_shadow", _PARAMETERS), verb)


def _build_reach(code: Code, verb: str) -> None:
    """Fill `starts` with the rows' addresses, and return 1, if nothing needs a transfer. Else aim it at `copy`."""
    worker, size, pointers, count, length, adjacent, starts, copy, shadow_starts, shadow_copy = code.parameters
    first, shadowed = pointers.load(I64), shadow_starts.view(I64).ne(0)
    region, offset = Thread(worker).resolve(first)
    if verb == "load":
        # The kernel reads the rows later, as it needs them.
        is_open, low, high = region["is_constant"].ne(0), code.index(0), region["size"] - OVERREAD * size
    else:
        is_open, low, high = region["watched"].eq(0), region["store_start"], region["store_stop"]
    direct = code.variable(adjacent.ne(0) & is_open & (~shadowed | _has_shadow(region, size)))
    with code.when(direct.get()):
        for index, lanes in each_element(code, count):
            offsets = pointers.at(index, I64).load(I64, lanes) - (first - offset)
            fits = (offsets >= low) & (offsets <= high - length * size) & (offsets & size - 1).eq(0)
            direct.set(direct.get() & fits.all())
            starts.at(index, I64).store(offsets + region["base"])
            with code.when(shadowed):
                shadow_starts.at(index, I64).store((offsets >> region["element_shift"] << 3) + region["shadow"])
    with code.when(~direct.get()), code.loop(count) as row:
        starts.at(row, I64).store(copy.at(row * length * size).view(I64))
        with code.when(shadowed):
            shadow_starts.at(row, I64).store(shadow_copy.at(row * length, I64).view(I64))
    code.finish(direct.get().to(I64))


def _has_shadow(region: Record, size: Vec) -> Vec:
    """Memory that is read as another type than it has is not shadowed."""
    return region["shadow"].ne(0) & (size.like(1) << region["element_shift"]).eq(size)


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


def _move(verb: str, kind: Kind, memory: Vec, data: Vec, mask: Vec, start: Vec, count: Vec) -> None:
    code, data = memory.code, data.at(start, kind)

    def copy(source: Vec, target: Vec) -> None:
        for index, lanes in each_element(code, count):
            target.at(index, kind).store(source.at(index, kind).load(kind, lanes))

    if verb == "load":
        copy(memory, data)  # The whole range is inside the tensor, so masked-off lanes may be read too.
        return
    with code.either(mask.view(I64).eq(0)) as (unmasked, masked):
        with unmasked:
            copy(data, memory)
        with masked:
            for index, lanes in each_element(code, count):
                wanted = mask.at(start + index).load(I1, lanes)
                memory.at(index, kind).store_where(wanted, data.at(index, kind).load(kind, lanes))


def _build_transfer(code: Code, verb: str, size: int, checks: bool) -> None:
    worker, site, pointers, runs, length, mask, data = code.parameters
    thread, kind = Thread(worker), INTEGERS[8 * size]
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
        skipped = first.get() * size
        start, count = start + first.get(), stop.get() - first.get()
        if checks:
            watches = region["watched"].ne(0) & status.get().eq(0)
            with code.when(watches if verb == "store" else watches & ~writes):
                name = "watch_load" if verb == "load" else f"watch_store_{size}"
                status.set(code.call(name, I64, worker, site, pointer + skipped, size, start, count, mask, data))
        with code.when(status.get().eq(0), likely=True):
            _move(verb, kind, region.pointer("base").at(offset + skipped), data, mask, start, count)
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


def _build_shadow_transfer(code: Code, verb: str) -> None:
    """Follows a transfer that passed its bounds check."""
    worker, size, _, _, _, mask, data = code.parameters
    thread = Thread(worker)
    with _each_row(code, size) as (pointer, start, count):
        region, offset = thread.resolve(pointer)
        with code.either(_has_shadow(region, size)) as (shadowed, bare):
            with shadowed:
                first, stop = _trim(code, mask, start, count)
                memory = region.pointer("shadow").at(offset.binary("ashr", region["element_shift"]) + first, I64)
                _move(verb, I64, memory, data, mask, start + first, stop - first)
            with bare:
                # What an earlier load left might round to the pattern, and pass for its shadow. Zero stands for itself.
                for index, lanes in each_element(code, count) if verb == "load" else ():
                    data.at(start + index, I64).store(code.constant(I64, 0, lanes))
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
