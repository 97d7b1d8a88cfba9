"""One memory op as rows of adjacent elements, which the kernel reaches in place or `runtime.transfers` copies."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from kassay.engine.codegen.arithmetic import from_shadow
from kassay.engine.codegen.emit import F64, I1, I8, I64, INTEGERS, PTR, Vec
from kassay.engine.codegen.library.functions import each_lane
from kassay.engine.codegen.lowering import Lowering
from kassay.engine.codegen.rounding import pattern_kind
from kassay.engine.codegen.steps import pointee_bytes, row_bits
from kassay.engine.codegen.tiles import (
    LANE_BITS,
    ONE,
    ZERO,
    Buffer,
    Point,
    Scattered,
    Tile,
    mapped,
    reordered,
    sweep,
    view,
)
from kassay.engine.ir import Element, Op, Pointer
from kassay.numerics.formats import FloatFormat


@dataclass(frozen=True)
class Rows:
    """`count` rows of `length` adjacent elements, by their first pointers."""

    pointers: Vec
    count: Vec
    length: Vec


@dataclass(frozen=True)
class Copy:
    """A tile as memory holds it, in scratch memory."""

    patterns: Buffer
    shadows: Buffer | None

    def starting_at(self, index: Vec) -> "Copy":
        moved = [old and Buffer(old.address.at(index, old.kind), old.kind, 0) for old in (self.patterns, self.shadows)]
        return Copy(moved[0] or self.patterns, moved[1])


@dataclass(frozen=True)
class Window:
    """The same, in the tensor itself if that is safe, and else in `copy`. Only the run decides which."""

    patterns: Buffer | Scattered
    shadows: Buffer | Scattered | None
    copy: Copy


class Access:
    """Its tiles are reordered so that elements which are adjacent in memory are adjacent in the tile."""

    def __init__(self, lowering: Lowering, op: Op, pointers: Tile) -> None:
        self.lowering, self.code, self.scratch = lowering, lowering.code, lowering.scratch
        self.site = lowering.sites[op]
        target = op.operands[0].type.element
        assert isinstance(target, Pointer)
        self.element: Element = target.pointee
        self.size, self.rank = pointee_bytes(op.operands[0].type), pointers.rank
        row = row_bits(pointers, self.size)
        self._width, self._height = len(row), self.rank - len(row)
        self._order = row + [bit for bit in range(self.rank) if bit not in row]
        self._pointers = self.ordered(pointers)
        self.kind = pattern_kind(self.element) if isinstance(self.element, FloatFormat) else INTEGERS[8 * self.size]
        self._shadowed = lowering.arithmetic.shadowed and isinstance(self.element, FloatFormat) and 1 < self.size < 8
        self._null = self.code.index(0).view(PTR)

    def ordered(self, tile: Tile) -> Tile:
        return reordered(tile, self._order)

    def restored(self, tile: Tile) -> Tile:
        return view(tile, self._order, self.rank)

    def rows(self) -> Rows:
        code, width, height = self.code, self._width, self._height
        if not width:
            return Rows(self.scratch.stored(self._pointers).address, code.index(2**height), code.index(1))
        pointers = self.scratch.buffer(I64, self.rank)
        first, last = (view(self._pointers, [*[end] * width, *range(height)], height) for end in (ZERO, ONE))
        adjacent = code.variable(code.constant(I1, 1))
        with sweep(code, height, 3) as point:
            pointers.put(point, first.at(point))
            adjacent.set(adjacent.get() & (last.at(point) - first.at(point)).eq(self.size * (2**width - 1)).all())
        with code.when(~adjacent.get(), likely=False), sweep(code, self.rank, 0) as point:
            pointers.put(point, self._pointers.at(point))
        count = adjacent.get().select(code.index(2**height), 2**self.rank)
        return Rows(pointers.address, count, adjacent.get().select(code.index(2**width), 1))

    def mask_bytes(self, mask: Tile | None) -> Vec:
        """A byte an element of an ordered mask, or null."""
        return self.scratch.stored(mask).address if mask else self._null

    def copy(self) -> Copy:
        shadows = self.scratch.buffer(F64, self.rank) if self._shadowed else None
        return Copy(self.scratch.buffer(self.kind, self.rank), shadows)

    def window(self) -> Window:
        """It is blind until `reach` is called. Rows shorter than a vector are always copied."""
        copy = self.copy()
        if self._width < LANE_BITS:
            return Window(copy.patterns, copy.shadows, copy)

        def scattered(like: Buffer) -> Scattered:
            return Scattered(self.scratch.buffer(I64, self._height), like.kind, self.rank)

        return Window(scattered(copy.patterns), copy.shadows and scattered(copy.shadows), copy)

    def reach(self, verb: str, rows: Rows, window: Window) -> Vec | None:
        """Point a window at the tensor or at its copy. It gives whether a transfer is due, or None if one always is."""
        if verb == "load" and not self.rank and not self._shadowed:
            return self._read_scalar(window.copy.patterns)
        if not isinstance(window.patterns, Scattered):
            return None
        places = [window.patterns.starts.address, window.copy.patterns.address, self._null, self._null]
        if isinstance(window.shadows, Scattered) and window.copy.shadows:
            places[2:] = window.shadows.starts.address, window.copy.shadows.address
        adjacent = rows.length.eq(2**self._width).to(I64)
        layout = (self.lowering.thread.worker.address, self.size, rows.pointers, 2**self._height, 2**self._width)
        return self.code.call(f"reach_{verb}", I64, *layout, adjacent, *places).eq(0)

    def _read_scalar(self, copy: Buffer) -> Vec:
        """Kernels load indices and scales one by one, and a call would cost several times as much as this."""
        point = Point(self.code, ())
        region, offset = self.lowering.thread.resolve(self._pointers.at(point))
        fits = (offset >= 0) & (offset + self.size <= region["size"]) & (offset & self.size - 1).eq(0)
        with self.code.when(direct := fits & region["is_constant"].ne(0), likely=True):
            copy.put(point, region.pointer("base").at(offset).load(self.kind))
        return ~direct

    @contextmanager
    def copying(self, is_due: Vec | None) -> Iterator[None]:
        if is_due is None:
            yield
            return
        with self.code.when(is_due):
            yield

    def transfer(self, verb: str, rows: Rows, mask: Vec, copy: Copy) -> None:
        thread, where = self.lowering.thread, (rows.pointers, rows.count, rows.length, mask)
        worker = thread.worker.address
        thread.check(self.code.call(f"{verb}_{self.size}", I64, worker, self.site, *where, copy.patterns.address))
        if copy.shadows:
            self.code.call(f"{verb}_shadow", I64, worker, self.size, *where, copy.shadows.address)

    def pattern(self, value: Vec) -> Vec:
        if isinstance(self.element, Pointer):
            return address_of(self.lowering, value)
        if isinstance(self.element, FloatFormat):
            return self.lowering.arithmetic.pattern(value, self.element)
        return value.to(I8) if value.kind is I1 else value

    def write(self, window: Window, values: Tile, mask: Tile | None) -> None:
        values, mask = self.scratch.straight(values), mask if isinstance(window.patterns, Scattered) else None
        with sweep(self.code, self.rank) as point:
            value, active = values.at(point), mask.at(point) if mask else None
            window.patterns.put(point, self.pattern(value), active)
            if window.shadows:
                window.shadows.put(point, value, active)

    def values(self, patterns: Tile, shadows: Tile | None = None) -> Tile:
        element, kind = self.element, self.lowering.kind(self.element)
        if isinstance(element, Pointer):
            return mapped(partial(pointer_to, self.lowering), I64, patterns, cost=20)
        if not isinstance(element, FloatFormat):
            return mapped(lambda byte: byte.ne(0), I1, patterns) if kind is I1 else patterns
        if shadows:
            return mapped(partial(from_shadow, format=element), kind, shadows, patterns, cost=8)
        if not self.lowering.arithmetic.holds_patterns:
            convert = partial(self.lowering.arithmetic.from_pattern, format=element)
            return mapped(convert, kind, patterns, cost=1 if self.lowering.arithmetic.shadowed else 8)
        return patterns

    def note_progress(self, made: Vec | int) -> None:
        if self.lowering.can_wait:
            launch = self.lowering.thread.launch
            launch.field("progress").store(launch["progress"] + made)


def address_of(lowering: Lowering, pointers: Vec) -> Vec:
    def address(pointer: Vec) -> Vec:
        region, offset = lowering.thread.resolve(pointer)
        return region["base"] + offset

    return each_lane(address, pointers)


def pointer_to(lowering: Lowering, addresses: Vec) -> Vec:
    return each_lane(lambda at: lowering.code.call("find_region", I64, lowering.thread.worker.address, at), addresses)
