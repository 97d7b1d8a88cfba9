"""Loads, stores and atomics."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from kassay.engine.abi import SiteFlag
from kassay.engine.codegen.access import Access, address_of, pointer_to
from kassay.engine.codegen.elementwise import FLOAT_OPS, INTEGER_OPS, elementwise, format_of, to_bits
from kassay.engine.codegen.emit import F32, I1, I64, INTEGERS, Vec
from kassay.engine.codegen.lowering import Lowering, lowers
from kassay.engine.codegen.masks import holds_everywhere
from kassay.engine.codegen.rounding import encode
from kassay.engine.codegen.steps import pointee_bytes
from kassay.engine.codegen.tiles import Point, Tile, Uniform, counted, mapped
from kassay.engine.ir import Op, Value
from kassay.numerics.formats import FloatFormat

_INTEGER_POISON = 0x5B5B5B5B5B5B5B5B
_ATOMICS = {1: "andi", 2: "ori", 3: "xori", 4: "addi", 6: "maxsi", 7: "minsi", 8: "maxui", 9: "minui"}
_FLOAT_ADD = 5


@lowers("tt.load")
def _load(lowering: Lowering, op: Op, pointers: Tile, mask: Tile | None = None, other: Tile | None = None) -> Tile:
    access = Access(lowering, op, pointers)
    window, mask = access.window(), mask and lowering.scratch.straight(access.ordered(mask))
    with lowering.scratch.temporary():
        rows = access.rows()
        with access.copying(access.reach("load", rows, window)):
            access.transfer("load", rows, access.mask_bytes(mask), window.copy)
    values = access.values(window.patterns, window.shadows)
    if mask:
        other = access.ordered(other) if other else _undefined(access, op.operands[1])
        values = mapped(Vec.select, values.kind, mask, values, other)
    return access.restored(values)


def _undefined(access: Access, mask: Value) -> Tile:
    """What masked-off lanes hold with no `other`. An infinity spoils a sum, an extreme and a product by 0."""
    code, thread, element = access.code, access.lowering.thread, access.element
    with (
        code.when(~thread.site_has(access.site, SiteFlag.HAD_MASKED_LANES)),
        code.when(~holds_everywhere(access.lowering, mask)),
    ):
        flags = thread.site_flags(access.site)
        flags.store(flags.load(INTEGERS[8]) | int(SiteFlag.HAD_MASKED_LANES))
    poison = code.index(_INTEGER_POISON)
    if isinstance(element, FloatFormat):
        number = code.constant(F32, math.inf if element.bits > 8 else math.nan)
        poison = encode(number, element).view(INTEGERS[element.bits]).to(I64)
    poison |= thread.site_has(access.site, SiteFlag.NEGATIVE).to(I64) << 8 * access.size - 1
    return _everywhere(access, thread.site_has(access.site, SiteFlag.POISONED).select(poison, 0))


def _everywhere(access: Access, bits: Vec) -> Tile:
    return access.values(Uniform(bits.to(INTEGERS[8 * access.size]).view(access.kind), access.rank))


@lowers("tt.store")
def _store(lowering: Lowering, op: Op, pointers: Tile, value: Tile, mask: Tile | None = None) -> list[Tile]:
    access = Access(lowering, op, pointers)
    with lowering.scratch.temporary():
        rows, window = access.rows(), access.window()
        is_due, mask = access.reach("store", rows, window), mask and lowering.scratch.straight(access.ordered(mask))
        access.write(window, access.ordered(value), mask)
        with access.copying(is_due):
            access.transfer("store", rows, access.mask_bytes(mask), window.copy)
    access.note_progress(1)
    return []


def _update(access: Access, mask: Tile | None, function: Callable[..., Vec], *operands: Tile) -> Tile:
    """Read, change and write a row at a time, since rows may overlap. Only one program with atomics runs at once."""
    code, lowering, old = access.code, access.lowering, access.copy()
    before, mask = access.values(old.patterns, old.shadows), mask and access.scratch.stored(access.ordered(mask))
    with access.scratch.temporary():
        rows, new, active = access.rows(), access.copy(), access.mask_bytes(mask)
        given = [access.scratch.computed(access.ordered(operand)) for operand in operands]
        with code.loop(rows.count) as row:
            start = row * rows.length
            one = replace(rows, pointers=rows.pointers.at(row, I64), count=code.index(1))
            held = active.at(start) if mask else active
            access.transfer("load", one, held, old.starting_at(start))
            with code.loop(rows.length) as column:
                point = Point(code, tuple(counted(start + column, access.rank)))
                after = function(before.at(point), *(operand.at(point) for operand in given))
                new.patterns.put(point, access.pattern(after))
                if new.shadows:
                    new.shadows.put(point, after)
                bits = [to_bits(lowering, each, access.element) for each in (after, before.at(point))]
                changed = bits[0].ne(bits[1])
                access.note_progress((changed & active.at(point.base()).load(I1) if mask else changed).to(I64))
            access.transfer("store", one, held, new.starting_at(start))
    if mask:
        before = mapped(Vec.select, before.kind, mask, before, _everywhere(access, code.index(0)))
    return access.restored(before)


@lowers("tt.atomic_rmw")
def _read_modify_write(lowering: Lowering, op: Op, pointers: Tile, value: Tile, mask: Tile | None = None) -> Tile:
    operation = op.attributes["atomic_rmw_op"]

    def function(old: Vec, new: Vec) -> Vec:
        if operation == _FLOAT_ADD:
            return lowering.arithmetic.apply(op.name, FLOAT_OPS["arith.addf"][0], format_of(op), (old, new))
        return INTEGER_OPS[f"arith.{_ATOMICS[operation]}"][0](old, new) if operation in _ATOMICS else new

    return _update(Access(lowering, op, pointers), mask, function, value)


@lowers("tt.atomic_cas")
def _compare_and_swap(lowering: Lowering, op: Op, pointers: Tile, *operands: Tile) -> Tile:
    element = op.results[0].type.element

    def function(old: Vec, expected: Vec, new: Vec) -> Vec:
        return to_bits(lowering, old, element).eq(to_bits(lowering, expected, element)).select(new, old)

    return _update(Access(lowering, op, pointers), None, function, *operands)


@lowers("tt.addptr")
def _add_pointer(lowering: Lowering, op: Op, pointers: Tile, offsets: Tile) -> Tile:
    size = pointee_bytes(op.results[0].type)
    return elementwise(lowering, op, lambda pointer, offset: pointer + offset.to(I64) * size, pointers, offsets, cost=3)


@lowers("tt.ptr_to_int", "tt.int_to_ptr")
def _convert_pointer(lowering: Lowering, op: Op, tile: Tile) -> Tile:
    convert = address_of if op.name == "tt.ptr_to_int" else pointer_to
    return elementwise(lowering, op, partial(convert, lowering), tile, cost=20)
