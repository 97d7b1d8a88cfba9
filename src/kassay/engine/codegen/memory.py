"""Loads, stores and atomics. A kernel lays out addresses, masks and values; `runtime.transfers` moves the data."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from kassay.engine.abi import SiteFlag
from kassay.engine.codegen.arithmetic import from_shadow
from kassay.engine.codegen.elementwise import (
    FLOAT_OPS,
    INTEGER_OPS,
    elementwise,
    format_of,
    to_bits,
)
from kassay.engine.codegen.emit import F32, F64, I1, I8, I64, INTEGERS, PTR, Vec
from kassay.engine.codegen.library.functions import each_lane
from kassay.engine.codegen.lowering import Lowering, lowers
from kassay.engine.codegen.rounding import encode, pattern_kind
from kassay.engine.codegen.steps import pointee_bytes, row_bits
from kassay.engine.codegen.tiles import ONE, ZERO, Buffer, Point, Tile, Uniform, counted, mapped, reordered, sweep, view
from kassay.engine.ir import Element, Op, Pointer
from kassay.numerics.formats import FloatFormat

_INTEGER_POISON = 0x5B5B5B5B5B5B5B5B
_ATOMICS = {1: "andi", 2: "ori", 3: "xori", 4: "addi", 6: "maxsi", 7: "minsi", 8: "maxui", 9: "minui"}
_FLOAT_ADD = 5


@dataclass(frozen=True)
class _Rows:
    """`count` rows of `length` adjacent elements: their first pointers, and a byte of mask an element, or null."""

    pointers: Vec
    count: Vec
    length: Vec
    mask: Vec


@dataclass(frozen=True)
class _Data:
    """A tile as memory holds it."""

    patterns: Buffer
    shadows: Buffer | None

    def starting_at(self, index: Vec) -> "_Data":
        moved = [old and Buffer(old.address.at(index, old.kind), old.kind, 0) for old in (self.patterns, self.shadows)]
        return _Data(moved[0] or self.patterns, moved[1])


class _Access:
    """One memory op, with its elements reordered so that those adjacent in memory are adjacent in the tile."""

    def __init__(self, lowering: Lowering, op: Op, pointers: Tile) -> None:
        self.lowering, self.code, self.scratch, self.site = (
            lowering,
            lowering.code,
            lowering.scratch,
            lowering.sites[op],
        )
        target = op.operands[0].type.element
        assert isinstance(target, Pointer)
        self.element: Element = target.pointee
        self.size, self.rank = pointee_bytes(op.operands[0].type), pointers.rank
        self._row = row_bits(pointers, self.size)
        self._order = self._row + [bit for bit in range(self.rank) if bit not in self._row]
        self._pointers = self.ordered(pointers)
        self._is_float = isinstance(self.element, FloatFormat)
        self.shadowed = lowering.arithmetic.shadowed and self._is_float and 1 < self.size < 8

    def ordered(self, tile: Tile) -> Tile:
        return reordered(tile, self._order)

    def restored(self, tile: Tile) -> Tile:
        return view(tile, self._order, self.rank)

    def rows(self, mask: Tile | None) -> _Rows:
        code, width, height = self.code, len(self._row), self.rank - len(self._row)
        held = self.scratch.stored(self.ordered(mask)).address if mask else code.index(0).view(PTR)
        if not width:
            return _Rows(self.scratch.stored(self._pointers).address, code.index(2**height), code.index(1), held)
        pointers = self.scratch.buffer(I64, self.rank)
        first, last = (view(self._pointers, [*[end] * width, *range(height)], height) for end in (ZERO, ONE))
        adjacent = code.variable(code.constant(I1, 1))
        with sweep(code, height, 3) as point:
            pointers.put(point, first.at(point))
            adjacent.set(adjacent.get() & (last.at(point) - first.at(point)).eq(self.size * (2**width - 1)).all())
        with code.when(~adjacent.get(), likely=False), sweep(code, self.rank, 0) as point:
            pointers.put(point, self._pointers.at(point))
        count = adjacent.get().select(code.index(2**height), 2**self.rank)
        return _Rows(pointers.address, count, adjacent.get().select(code.index(2**width), 1), held)

    def blank(self) -> _Data:
        kind = pattern_kind(self.element) if isinstance(self.element, FloatFormat) else INTEGERS[8 * self.size]
        return _Data(
            self.scratch.buffer(kind, self.rank), self.scratch.buffer(F64, self.rank) if self.shadowed else None
        )

    def pattern(self, value: Vec) -> Vec:
        if isinstance(self.element, Pointer):
            return _address(self.lowering, value)
        if isinstance(self.element, FloatFormat):
            return self.lowering.arithmetic.pattern(value, self.element)
        return value.to(I8) if value.kind is I1 else value

    def held(self, tile: Tile) -> _Data:
        if self.shadowed:
            tile = self.scratch.stored(tile)
        patterns = tile
        if not self.lowering.arithmetic.holds_patterns or isinstance(self.element, Pointer):
            kind = pattern_kind(self.element) if isinstance(self.element, FloatFormat) else tile.kind
            patterns = mapped(self.pattern, I8 if kind is I1 else kind, tile)
        return _Data(self.scratch.stored(patterns), self.scratch.stored(tile) if self.shadowed else None)

    def values(self, data: _Data) -> Tile:
        element, kind = self.element, self.lowering.kind(self.element)
        if isinstance(element, Pointer):
            return mapped(lambda address: _pointer(self.lowering, address), I64, data.patterns, cost=20)
        if not isinstance(element, FloatFormat):
            return mapped(lambda byte: byte.ne(0), I1, data.patterns) if kind is I1 else data.patterns
        if data.shadows:
            return mapped(partial(from_shadow, format=element), kind, data.shadows, data.patterns, cost=20)
        if not self.lowering.arithmetic.holds_patterns:
            convert = partial(self.lowering.arithmetic.from_pattern, format=element)
            return mapped(convert, kind, data.patterns, cost=1 if self.lowering.arithmetic.shadowed else 8)
        return data.patterns

    def transfer(self, verb: str, rows: _Rows, data: _Data, fill: Vec | int = 0) -> None:
        thread, where = self.lowering.thread, (rows.pointers, rows.count, rows.length, rows.mask)
        worker = thread.worker.address
        thread.check(self.code.call(f"{verb}_{self.size}", I64, worker, self.site, *where, data.patterns.address, fill))
        if data.shadows:
            self.code.call(f"{verb}_shadow", I64, worker, self.size, *where, data.shadows.address, 0)

    def note_progress(self, made: Vec | int) -> None:
        if self.lowering.can_wait:
            launch = self.lowering.thread.launch
            launch.field("progress").store(launch["progress"] + made)


@lowers("tt.load")
def _load(lowering: Lowering, op: Op, pointers: Tile, mask: Tile | None = None, other: Tile | None = None) -> Tile:
    access = _Access(lowering, op, pointers)
    data, fill = access.blank(), lowering.code.index(0)
    is_filled = other is None or (isinstance(other, Uniform) and not access.shadowed)
    if mask and not is_filled:
        mask = access.restored(lowering.scratch.stored(access.ordered(mask)))
    with lowering.scratch.temporary():
        rows = access.rows(mask)
        if isinstance(other, Uniform):
            fill = access.pattern(other.value).view(INTEGERS[8 * access.size]).to(I64)
        elif mask and other is None:
            fill = _undefined(access, rows)
        access.transfer("load", rows, data, fill)
    values = access.values(data)
    if mask and other and not is_filled:
        values = mapped(Vec.select, values.kind, access.ordered(mask), values, access.ordered(other))
    return access.restored(values)


def _undefined(access: _Access, rows: _Rows) -> Vec:
    """What masked-off lanes hold with no `other`. An infinity spoils a sum, an extreme and a product by 0."""
    code, thread, element = access.code, access.lowering.thread, access.element
    with (
        code.when(~thread.site_has(access.site, SiteFlag.HAD_MASKED_LANES)),
        code.when(code.call("memchr", I64, rows.mask, 0, 2**access.rank).ne(0)),
    ):
        flags = thread.site_flags(access.site)
        flags.store(flags.load(I8) | int(SiteFlag.HAD_MASKED_LANES))
    poison = code.index(_INTEGER_POISON)
    if isinstance(element, FloatFormat):
        number = code.constant(F32, math.inf if element.bits > 8 else math.nan)
        poison = encode(number, element).view(INTEGERS[element.bits]).to(I64)
    poison |= thread.site_has(access.site, SiteFlag.NEGATIVE).to(I64) << 8 * access.size - 1
    return thread.site_has(access.site, SiteFlag.POISONED).select(poison, 0)


@lowers("tt.store")
def _store(lowering: Lowering, op: Op, pointers: Tile, value: Tile, mask: Tile | None = None) -> list[Tile]:
    access = _Access(lowering, op, pointers)
    with lowering.scratch.temporary():
        access.transfer("store", access.rows(mask), access.held(access.ordered(value)))
    access.note_progress(1)
    return []


def _update(access: _Access, mask: Tile | None, function: Callable[..., Vec], *operands: Tile) -> Tile:
    """Read, change and write a row at a time, since rows may overlap. Only one program with atomics runs at once."""
    code, lowering, old = access.code, access.lowering, access.blank()
    with access.scratch.temporary():
        rows, new, before = access.rows(mask), access.blank(), access.values(old)
        given = [access.scratch.computed(access.ordered(operand)) for operand in operands]
        with code.loop(rows.count) as row:
            start = row * rows.length
            one = replace(rows, pointers=rows.pointers.at(row, I64), count=code.index(1))
            one = replace(one, mask=rows.mask.at(start)) if mask else one
            access.transfer("load", one, old.starting_at(start))
            with code.loop(rows.length) as column:
                point = Point(code, tuple(counted(start + column, access.rank)))
                after = function(before.at(point), *(operand.at(point) for operand in given))
                new.patterns.put(point, access.pattern(after))
                if new.shadows:
                    new.shadows.put(point, after)
                changed = to_bits(lowering, after, access.element).ne(
                    to_bits(lowering, before.at(point), access.element)
                )
                access.note_progress((changed & rows.mask.at(point.base()).load(I1) if mask else changed).to(I64))
            access.transfer("store", one, new.starting_at(start))
    return access.restored(before)


@lowers("tt.atomic_rmw")
def _read_modify_write(lowering: Lowering, op: Op, pointers: Tile, value: Tile, mask: Tile | None = None) -> Tile:
    operation = op.attributes["atomic_rmw_op"]

    def function(old: Vec, new: Vec) -> Vec:
        if operation == _FLOAT_ADD:
            return lowering.arithmetic.apply(op.name, FLOAT_OPS["arith.addf"][0], format_of(op), (old, new))
        return INTEGER_OPS[f"arith.{_ATOMICS[operation]}"][0](old, new) if operation in _ATOMICS else new

    return _update(_Access(lowering, op, pointers), mask, function, value)


@lowers("tt.atomic_cas")
def _compare_and_swap(lowering: Lowering, op: Op, pointers: Tile, *operands: Tile) -> Tile:
    element = op.results[0].type.element

    def function(old: Vec, expected: Vec, new: Vec) -> Vec:
        return to_bits(lowering, old, element).eq(to_bits(lowering, expected, element)).select(new, old)

    return _update(_Access(lowering, op, pointers), None, function, *operands)


@lowers("tt.addptr")
def _add_pointer(lowering: Lowering, op: Op, pointers: Tile, offsets: Tile) -> Tile:
    size = pointee_bytes(op.results[0].type)
    return elementwise(lowering, op, lambda pointer, offset: pointer + offset.to(I64) * size, pointers, offsets, cost=3)


def _address(lowering: Lowering, pointers: Vec) -> Vec:
    def address(pointer: Vec) -> Vec:
        region, offset = lowering.thread.resolve(pointer)
        return region["base"] + offset

    return each_lane(address, pointers)


def _pointer(lowering: Lowering, addresses: Vec) -> Vec:
    return each_lane(lambda at: lowering.code.call("find_region", I64, lowering.thread.worker.address, at), addresses)


@lowers("tt.ptr_to_int", "tt.int_to_ptr")
def _convert_pointer(lowering: Lowering, op: Op, tile: Tile) -> Tile:
    convert = _address if op.name == "tt.ptr_to_int" else _pointer
    return elementwise(lowering, op, lambda value: convert(lowering, value), tile, cost=20)
