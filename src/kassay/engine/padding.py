"""Tiles of any size for a lowering that knows only powers of two.

Each dimension is padded at its end. The padding may hold anything: it is masked out of every op that has an effect or
that mixes elements. This is the last step before the lowering, so all other passes see the shapes that were written.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any
from weakref import WeakKeyDictionary

from kassay.engine.building import BOOL, Builder, Shape
from kassay.engine.ir import Kernel, Op, Type, Value
from kassay.errors import KernelError

_PADDED: WeakKeyDictionary[Kernel, Kernel | None] = WeakKeyDictionary()
_INDIFFERENT = (
    *("arith.", "math.", "scf.", "tt.addptr", "tt.bitcast", "tt.clampf", "tt.extern_", "tt.fp_to_fp", "tt.mulhiui"),
    *("tt.precise_", "tt.ptr_to_int", "tt.int_to_ptr", "tt.make_range", "tt.splat", "tt.broadcast", "tt.expand_dims"),
    *("tt.trans", "tt.join", "tt.split"),
)
"""The starts of the names of the ops in which padding goes only to padding."""
_IDENTITIES = {
    **dict.fromkeys(("arith.addf", "arith.addi"), 0),
    **dict.fromkeys(("arith.maxnumf", "arith.minnumf"), math.nan),
    "arith.maximumf": -math.inf,
    "arith.minimumf": math.inf,
}


def padded(kernel: Kernel) -> Kernel:
    """The kernel itself, if every dimension is a power of two."""
    if kernel not in _PADDED:
        _PADDED[kernel] = _Padder(kernel, _RULES).build() if any(map(_is_ragged, kernel.body.walk())) else None
    return _PADDED[kernel] or kernel


def _rounded(shape: Shape) -> Shape:
    return tuple(1 << (size - 1).bit_length() for size in shape)


def _is_ragged(op: Op) -> bool:
    return any(size & size - 1 for value in (*op.operands, *op.results) for size in value.type.shape)


class _Padder(Builder):
    def visit(self, op: Op) -> None:
        if not _is_ragged(op):
            self.copy(op)
        elif op.name in _RULES or op.name.startswith(_INDIFFERENT):
            super().visit(op)
        else:
            raise KernelError.unsupported(op.line, f"{op.name} on a tile whose size is no power of two")

    def real(self, shape: Shape, axes: Sequence[int] | None = None) -> Value:
        """The mask of the elements that are not padding, looking only along `axes` if they are given."""
        whole = _rounded(shape)
        masks = [
            self.spread(self.compare(self.count_to(whole[axis]), "<", shape[axis]), whole, axis)
            for axis in (range(len(shape)) if axes is None else axes)
            if shape[axis] < whole[axis]
        ]
        return reduce(partial(self.apply, "arith.andi"), masks) if masks else self.constant(1, Type(BOOL, whole))

    def filled(self, tile: Value, shape: Shape, number: float, axis: int | None = None) -> Value:
        if axis is not None and shape[axis] == tile.type.shape[axis]:
            return tile
        return self.select(self.real(shape, None if axis is None else [axis]), tile, self.constant(number, tile.type))

    def narrowed(self, mask: Value | None, shape: Shape) -> Value:
        return self.real(shape) if mask is None else self.apply("arith.andi", mask, self.real(shape))

    def written(self, op: Op, operands: Sequence[Value]) -> Op:
        """Copy an op, with a note of the types that its operands had."""
        new = self.copy(op, operands)
        new.attributes["written"] = op.operand_types
        return new

    def relaid(self, tile: Value, old: Shape, new: Shape) -> Value:
        """Reshape the real elements. Where that moves the padding, each is fetched from its old place."""
        whole = _rounded(new)
        if _runs(old) == _runs(new):
            return self.reshaped(tile, whole)
        count = math.prod(whole)
        places = self._restrided(self._restrided(self.count_to(count), whole, new), old, _rounded(old))
        return self.reshaped(self.take(self.reshaped(tile, (tile.type.count,)), 0, places), whole)

    def _restrided(self, flat: Value, old: Shape, new: Shape) -> Value:
        """From flat indices in one shape, those of the same coordinates in another."""
        total = self.constant(0, flat.type)
        for axis, size in enumerate(old):
            place = self.apply("arith.remui", self.apply("arith.divui", flat, math.prod(old[axis + 1 :])), size)
            total = self.apply("arith.addi", total, self.apply("arith.muli", place, math.prod(new[axis + 1 :])))
        return total

    def _define(self, values: Sequence[Value], producer: Op | None) -> list[Value]:
        copies = super()._define(values, producer)
        for value in copies:
            value.type = replace(value.type, shape=_rounded(value.type.shape))
        return copies


def _runs(shape: Shape) -> list[int]:
    """Shapes with the same runs have their padding in the same places: a power of two joins the dimension before it."""
    runs = [1]
    for size in shape:
        runs += [size] if size & size - 1 else [runs.pop() * size]
    return [run for run in runs if run > 1]


def _load(into: _Padder, op: Op, pointers: Value, mask: Value | None = None, *other: Value) -> None:
    if mask is None:  # With no `other`, the padding would count as undefined lanes.
        other = (into.constant(0, Type(op.results[0].type.element, pointers.type.shape)),)
    into.written(op, [pointers, into.narrowed(mask, op.operands[0].type.shape), *other])


def _write(into: _Padder, op: Op, pointers: Value, values: Value, mask: Value | None = None) -> None:
    into.written(op, [pointers, values, into.narrowed(mask, op.operands[0].type.shape)])


def _compare_and_swap(into: _Padder, op: Op, pointers: Value, expected: Value, new: Value) -> None:
    """It takes no mask. The padding goes to real addresses, and swaps in what it expects there."""
    shape = op.operands[0].type.shape
    for axis, (size, whole) in enumerate(zip(shape, pointers.type.shape, strict=True)):
        pointers = into.take(pointers, axis, into.apply("arith.minsi", into.count_to(whole), size - 1))
    into.copy(op, [pointers, expected, into.select(into.real(shape), new, expected)])


def _fold(into: _Padder, op: Op, *tiles: Value) -> None:
    shape, axis, combiner = op.operands[0].type.shape, op.attributes["axis"], op.regions[0]
    is_plain = [(each.operands, each.results) for each in combiner.ops] == [(combiner.arguments, combiner.results)]
    if shape[axis] == tiles[0].type.shape[axis] or not op.attributes.get("reverse", op.name == "tt.reduce"):
        into.copy(op)
    elif is_plain and combiner.ops[0].name in _IDENTITIES and into.kernel.fpsan is None:
        into.copy(op, [into.filled(tiles[0], shape, _IDENTITIES[combiner.ops[0].name], axis)])
    else:
        _fold_real_elements(into, into.copy(op, [*tiles, into.real(shape, [axis])]))


def _fold_real_elements(into: _Padder, op: Op) -> None:
    """A combiner need have no identity. So a flag is folded beside the values, and padding is passed over."""
    old, count = op.regions[0], len(op.results)
    left, right, flags = old.arguments[:count], old.arguments[count:], [Value(Type(BOOL)), Value(Type(BOOL))]

    def choose(*_: Value) -> list[Value]:
        triples = zip(old.results, left, right, strict=True)
        chosen = [into.select(flags[0], into.select(flags[1], both, a), b) for both, a, b in triples]
        return [*chosen, into.apply("arith.ori", *flags)]

    op.regions[0] = into.block([*left, flags[0], *right, flags[1]], choose)
    op.regions[0].ops[:0] = old.ops
    op.results.append(Value(Type(BOOL, op.results[0].type.shape), producer=op))


def _dot(into: _Padder, op: Op, left: Value, right: Value, addend: Value) -> None:
    """Both factors, since zero times a NaN in the padding would be no zero."""
    first, second = (value.type.shape for value in op.operands[:2])
    into.copy(op, [into.filled(left, first, 0, len(first) - 1), into.filled(right, second, 0, len(first) - 2), addend])


def _reshape(into: _Padder, op: Op, tile: Value) -> Value:
    return into.relaid(tile, op.operands[0].type.shape, op.results[0].type.shape)


def _concatenate(into: _Padder, op: Op, *halves: Value) -> Value:
    return into.relaid(into.copy(op).results[0], (2, op.operands[0].type.count), op.results[0].type.shape)


def _gather(into: _Padder, op: Op, source: Value, indices: Value) -> None:
    """An index that points into the source's padding is made to point outside, where it is a fault."""
    size = op.operands[0].type.shape[op.attributes["axis"]]
    if size < 2 ** (indices.type.element.bits - 1):
        indices = into.select(into.compare(indices, "<", size), indices, into.constant(-1, indices.type))
    into.written(op, [source, into.filled(indices, op.operands[1].type.shape, 0)])


def _histogram(into: _Padder, op: Op, values: Value, mask: Value | None = None) -> None:
    into.copy(op, [values, into.narrowed(mask, op.operands[0].type.shape)])


def _assert(into: _Padder, op: Op, condition: Value) -> None:
    into.copy(op, [into.filled(condition, op.operands[0].type.shape, 1)])


def _hand_over(into: _Padder, op: Op, *tiles: Value) -> None:
    """Python is given the real elements first."""
    pairs = zip(tiles, op.operand_types, strict=True)
    into.written(op, [into.relaid(tile, type.shape, (type.count,)) if type.shape else tile for tile, type in pairs])


_RULES: dict[str, Callable[..., Any]] = {
    "tt.load": _load,
    **dict.fromkeys(("tt.store", "tt.atomic_rmw"), _write),
    "tt.atomic_cas": _compare_and_swap,
    **dict.fromkeys(("tt.reduce", "tt.scan"), _fold),
    "tt.dot": _dot,
    "tt.reshape": _reshape,
    "tt.cat": _concatenate,
    "tt.gather": _gather,
    "tt.histogram": _histogram,
    **dict.fromkeys(("tt.assert", "llvm.intr.assume"), _assert),
    **dict.fromkeys(("tt.print", "kassay.record"), _hand_over),
}
