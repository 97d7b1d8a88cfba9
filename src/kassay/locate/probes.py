"""The small edits that could be made to each op of a kernel, with their odds."""

import ast
import difflib
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache

from kassay.engine.accesses import Accesses
from kassay.engine.ir import Block, Integer, Kernel, Op, Pointer, Type, Value
from kassay.engine.rewriting import Rewriter
from kassay.locate import source
from kassay.locate.edits import Change, kindred, spelled
from kassay.locate.switchboard import (
    Operand,
    Probe,
    calling,
    combining,
    instead,
    keeping,
    masking,
    reducing,
    rounding_up,
)
from kassay.locate.tapping import MASK_POSITIONS, is_float

_INTEGER_OPS = {
    "+": "arith.addi", "-": "arith.subi", "*": "arith.muli", "//": "arith.divsi", "%": "arith.remsi",
    "&": "arith.andi", "|": "arith.ori", "maximum": "arith.maxsi", "minimum": "arith.minsi",
}  # fmt: skip
_FLOAT_OPS = {
    "+": "arith.addf", "-": "arith.subf", "*": "arith.mulf", "/": "arith.divf",
    "maximum": "arith.maxnumf", "minimum": "arith.minnumf",
    **{name: f"math.{name}" for name in ("exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sin", "cos", "floor", "ceil")},
}  # fmt: skip
_WORDS = {name: word for table in (_INTEGER_OPS, _FLOAT_OPS) for word, name in table.items()}
_COMBINERS = {"max": "arith.maxnumf", "min": "arith.minnumf", "sum": "arith.addf"}
_PREDICATES = {"arith.cmpi": ("==", "!=", "<", "<=", ">", ">="), "arith.cmpf": ("", "==", ">", ">=", "<", "<=", "!=")}
_ADAPTERS = ("tt.splat", "tt.broadcast", "tt.expand_dims", "arith.ext", "arith.trunc", "arith.sitofp")
_ROUNDINGS = ("rint", "round", "trunc", "floor", "ceil")
_UNUSED = 6.0
"""How much likelier an edit is if it brings in a variable that nothing reads."""


class _Finder:
    def __init__(self, kernel: Kernel, numbers: Collection[float]) -> None:
        self._kernel, self._numbers, self._used = kernel, numbers, Accesses(kernel).used

    def in_block(self, block: Block, scope: dict[str, Value], carried: dict[Value, Value]) -> Iterator[Probe]:
        scope = scope | {value.name: value for value in block.arguments if value.name}
        recent: dict[str, Value] = {}
        for op, previous, following in zip(
            block.ops, (None, *block.ops), (*block.ops[1:], *block.ops[:1]), strict=False
        ):
            if previous is not None and previous.line != op.line:
                scope, recent = scope | recent, {}
            self._scope, self._op, self._next = scope, op, following
            yield from self._on_operands(op)
            if len(op.results) == 1 and not op.name.startswith(("scf.", "arith.constant", *_ADAPTERS)):
                yield from self._on_result(op, op.results[0], carried.get(op.results[0]))
            if op.name == "tt.broadcast" and len(shape := op.results[0].type.shape) == 2 and shape[0] == shape[1]:
                yield Probe(op, None, calling("tt.trans", order=(1, 0)), Change("swap"), 0.7)
            for region in (
                each for each in op.regions if op.name.startswith("scf.") or any(x.line != op.line for x in each.ops)
            ):
                loops = dict(zip(region.results, region.arguments[1:], strict=True)) if op.name == "scf.for" else {}
                yield from self.in_block(region, scope | recent if op.name.startswith("scf.") else {}, loops)
            recent |= {value.name: value for value in op.results if value.name}

    def _fitting(self, type: Type) -> Iterator[Operand]:
        """The variables and the constexprs that can stand where a value of this type does."""
        function = source.function_at(self._op.line)
        unused, known = (set(), set()) if function is None else _names(function)
        floats = not isinstance(type.element, Integer | Pointer)
        for name, value in self._scope.items():
            ours, shape, odds = value.type.element, value.type.shape, 1.0 if value in self._used else _UNUSED
            wide_integers = all(isinstance(each, Integer) and each.bits > 1 for each in (ours, type.element))
            as_float = floats and (is_float(value) or (not shape and isinstance(ours, Integer) and ours.bits > 1))
            if name not in known or not (ours == type.element or wide_integers or as_float):
                continue
            odds *= 0.3 if floats and not is_float(value) else 1.0
            if not shape or (
                len(shape) == len(type.shape) and all(x in (1, y) for x, y in zip(shape, type.shape, strict=True))
            ):
                yield Operand(name, value, odds * (1.0 if shape == type.shape else 0.4))
            elif len(shape) == 1 and len(type.shape) == 2:
                for axis, index in ((1, "[:, None]"), (0, "[None, :]")):
                    if shape[0] == type.shape[1 - axis]:
                        yield Operand(name + index, value, odds * 0.5, axis)
        if type.element.bits > 1 and not isinstance(type.element, Pointer):
            for name, number in self._kernel.constants.items():
                if name in known and (floats or isinstance(number, int)):
                    yield Operand(name, number, (_UNUSED if name in unused else 1.0) * (0.2 if floats else 0.7))

    def _on_operands(self, op: Op) -> Iterator[Probe]:
        for position, value in enumerate(op.operands):
            maker, type = value.producer, value.type
            is_constant = maker is not None and maker.name == "arith.constant"
            is_named = maker is None or maker.line != op.line
            if op.name == "scf.for" and position > 2 and not is_constant:
                continue
            if is_constant and maker is not None:
                for number, odds in self._constants(value, maker.attributes.get("exact", maker.attributes["value"])):
                    yield self._replacing(position, Operand(spelled(number), number, odds))
            for other in self._fitting(type) if is_constant or is_named else ():
                if other.value is not value:
                    likeness = 0.2 + difflib.SequenceMatcher(None, value.name, other.word).ratio()
                    yield self._replacing(
                        position, replace(other, odds=0.5 * other.odds * (0.5 if is_constant else likeness))
                    )
            # What the result's own probes do as well is left out.
            is_sum = _WORDS.get(op.name) in ("+", "-") or op.name in ("tt.broadcast", "tt.expand_dims")
            if (
                _is_number(value)
                and not is_float(value)
                and not is_sum
                and (is_named or is_constant or op.name == "scf.for")
            ):
                yield from self._shifts(position, 0.3)
            if (is_named or op.name in ("tt.addptr", "tt.store")) and _is_number(value):
                symbols = "*/" if is_sum else "+-" if _WORDS.get(op.name) == "*" else "*+-/"
                is_carried = maker is None and value not in self._kernel.body.arguments
                yield from self._terms(position, type, symbols, 0.25 if is_carried else 0.05)
            if is_float(value) and is_named and op.name.startswith(("math.", "tt.extern")):
                yield Probe(op, position, calling("arith.negf"), Change("negate"), 0.2)
        if (position := MASK_POSITIONS.get(op.name, 4)) <= len(op.operands):
            for mask in self._fitting(Type(Integer(1), op.operands[0].type.shape)):
                odds = mask.odds * (2.0 if position == len(op.operands) else 0.5)
                yield Probe(op, position, combining("arith.andi", mask), Change("mask", mask.word), odds)

    def _on_result(self, op: Op, result: Value, carried: Value | None) -> Iterator[Probe]:
        table = _FLOAT_OPS if is_float(result) else _INTEGER_OPS
        if (word := _WORDS.get(op.name)) is not None:
            for other in filter(table.__contains__, kindred(word)):
                odds = 0.8 if {word, other} in ({"+", "-"}, {"*", "/"}, {"//", "%"}) or other.isalnum() else 0.4
                yield Probe(op, None, instead(table[other]), Change("operator", other), odds)
            if word in ("-", "/", "//", "%"):
                yield Probe(op, None, instead(op.name, swapped=True), Change("swap"), 0.5)
            if word == "//":
                yield Probe(op, None, rounding_up, Change("cdiv", "tl"), 1.2)
        if word is not None or op.name in ("arith.negf", "math.absf", "tt.addptr"):
            for kept in (position for position, value in enumerate(op.operands) if value.type == result.type):
                yield Probe(op, None, keeping(kept), Change("drop"), 0.5)
        if op.name in _PREDICATES and op.attributes["predicate"] < len(symbols := _PREDICATES[op.name]):
            for other in kindred(symbols[op.attributes["predicate"]]):
                make = instead(op.name, predicate=symbols.index(other))
                yield Probe(op, None, make, Change("operator", other), 0.9)
        if op.name == "arith.select":
            yield Probe(op, None, lambda into, _, x: into.select(x[0], x[2], x[1]), Change("swap"), 0.5)
        if op.name == "tt.get_program_id":
            for axis in {0, 1, 2} - {op.attributes["axis"]}:
                yield Probe(op, None, instead(op.name, axis=axis), Change("value", str(axis)), 1.5)
        if op.name == "tt.get_num_programs":
            yield Probe(op, None, instead("tt.get_program_id", **op.attributes), Change("operator", "program_id"), 1.5)
        if op.name in ("math.floor", "math.ceil") or any(x in op.attributes.get("symbol", "") for x in _ROUNDINGS):
            for other in _ROUNDINGS:
                make = instead("tt.extern_elementwise", symbol=f"__nv_{other}f", pure=True)
                yield Probe(op, None, make, Change("operator", other), 1.0)
        if op.name == "tt.reduce" and is_float(result):
            for other, name in _COMBINERS.items():
                if name != op.regions[0].ops[-1].name:
                    yield Probe(op, None, reducing(name, op.attributes["axis"]), Change("operator", other), 0.4)
        if not _is_number(result):
            return
        if not is_float(result):
            yield from self._shifts(None, 0.25)
        yield from self._terms(None, result.type, "*+-/", 0.04)
        if (earlier := carried or self._scope.get(result.name)) is not None and earlier.type in (
            result.type,
            Type(result.type.element),
        ):
            for symbol in ("+", "*", "-", "maximum"):
                odds = (0.5 if symbol == "+" else 0.25) * (1.0 if earlier in self._used else _UNUSED)
                make = combining(table[symbol], Operand("", earlier, 1), swapped=True)
                yield Probe(op, None, make, Change("accumulate", symbol), odds)
        for mask in self._fitting(Type(Integer(1), result.type.shape)) if is_float(result) else ():
            for number in (0.0, -math.inf):
                change = Change("where", f"{mask.word}, {spelled(number)}")
                yield Probe(
                    op, None, masking(mask, number), change, (0.4 if op.line != self._next.line else 0.15) * mask.odds
                )

    def _constants(self, value: Value, old: float) -> Iterator[tuple[float, float]]:
        if not is_float(value):
            yield from ((number, 0.2) for number in (0, 1) if abs(number - old) > 1 and _is_number(value))
            return
        if self._op.name == "scf.for" and math.isinf(old):  # A maximum that starts at 0 would hide a NaN, and be wrong.
            yield from ((math.copysign(1e30, old), 1.0), (-old, 1.5))
            return
        is_filler = self._op.name in ("tt.load", "arith.select", "scf.for", "arith.truncf")
        usual = (0.0, -math.inf, 1.0, -old) if is_filler else (0.0, 1.0, -old or -math.inf, 0.5, 2.0)
        yield from ((number, 1.5 if is_filler else 0.6) for number in dict.fromkeys(usual) if number != old)
        for number in set(self._numbers) - {old, 0.0, 1.0, 0.5, 2.0}:
            is_near = (
                old and math.isfinite(old) and abs(math.log10(abs(number / old))) < (4 if abs(old) < 1e-2 else 0.5)
            )
            yield number, 1.0 if is_near else 0.1

    def _replacing(self, position: int, other: Operand) -> Probe:
        def make(rewriter: Rewriter, value: Value, operands: Sequence[Value]) -> Value:
            return other.fitted(rewriter, value.type)

        maker = self._op.operands[position].producer
        is_literal = maker is not None and maker.name == "arith.constant" and not other.word.isidentifier()
        return Probe(self._op, position, make, Change("value", other.word), other.odds, maker if is_literal else None)

    def _shifts(self, position: int | None, odds: float) -> Iterator[Probe]:
        for step in (1, -1):
            make = combining("arith.addi", Operand("", step, 1))
            yield Probe(self._op, position, make, Change("shift", f"{step:+}"), odds)

    def _terms(self, position: int | None, type: Type, symbols: str, odds: float) -> Iterator[Probe]:
        table = _INTEGER_OPS if isinstance(type.element, Integer) else _FLOAT_OPS
        for other in self._fitting(type):
            is_count = table is _FLOAT_OPS and not (
                is_float(other.value) if isinstance(other.value, Value) else isinstance(other.value, float)
            )
            for symbol in (each for each in symbols if each in table and not (is_count and each in "+-")):
                likely = odds * max(other.odds, other.odds**2) * (1.0 if symbol in "*+" else 0.5)
                change = Change("term", f"{symbol} {other.word}")
                yield Probe(self._op, position, combining(table[symbol], other), change, min(likely, 2.0))


def probes_of(kernel: Kernel, numbers: Collection[float]) -> Iterator[Probe]:
    """`numbers` are the constants worth trying: the golden's."""
    return _Finder(kernel, numbers).in_block(kernel.body, {}, {})


@cache
def _names(function: source.Function) -> tuple[set[str], set[str]]:
    """The names that a function never reads, and all of its names."""
    unused = source.unused_names(function)
    return unused, unused | source.names_in(ast.walk(function))


def _is_number(value: Value) -> bool:
    return not isinstance(value.type.element, Pointer) and value.type.element.bits > 1
