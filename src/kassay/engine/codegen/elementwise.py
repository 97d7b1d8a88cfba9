"""Ops that work on each element alone: integer and float arithmetic, comparisons and casts."""

import operator
from collections.abc import Callable
from functools import partial

from kassay.engine.codegen.emit import F64, I32, I64, INTEGERS, Vec, aligned
from kassay.engine.codegen.library.functions import FUNCTIONS
from kassay.engine.codegen.lowering import RULES, Lowering, lowers
from kassay.engine.codegen.rounding import pattern_kind, to_integer
from kassay.engine.codegen.steps import STEP_RULES
from kassay.engine.codegen.tiles import Tile, Uniform, mapped, rank_of, with_steps
from kassay.engine.ir import Element, Op, Pointer
from kassay.numerics.formats import FloatFormat


def elementwise(lowering: Lowering, op: Op, function: Callable[..., Vec], *tiles: Tile, cost: int = 1) -> Tile:
    if sum(not isinstance(tile, Uniform) for tile in tiles) > 1:
        tiles = tuple(map(lowering.scratch.straight, tiles))
    result = mapped(function, lowering.kind(op.results[0].type.element), *tiles, cost=cost)
    return with_steps(result, STEP_RULES[op.name](op, *tiles)) if op.name in STEP_RULES else result


def format_of(op: Op, operand: int | None = None) -> FloatFormat:
    element = (op.results[0] if operand is None else op.operands[operand]).type.element
    assert isinstance(element, FloatFormat)
    return element


def _divide(dividend: Vec, divisor: Vec, *, signed: bool) -> Vec:
    """The processor would trap on x / 0 and on MIN / -1. A GPU gives all ones and MIN."""
    if divisor.known is not None and 0 < divisor.known < 2 ** (divisor.bits - 1):
        return dividend.binary("sdiv" if signed else "udiv", divisor)
    safe = (divisor.eq(0) | divisor.eq(-1) if signed else divisor.eq(0)).select(1, divisor)
    if max(dividend.lanes, divisor.lanes) > 1 and dividend.bits <= 32:
        # There is no vector division of integers, and float64's is exact for these.
        quotient = (dividend.to(F64, signed=signed) / safe.to(F64, signed=signed)).to(I32, signed=signed).to(safe.kind)
    else:
        quotient = dividend.binary("sdiv" if signed else "udiv", safe)
    return divisor.eq(0).select(-1, divisor.eq(-1).select(-quotient, quotient) if signed else quotient)


def _multiply_high(a: Vec, b: Vec) -> Vec:
    if a.bits < 64:
        return ((a.to(I64, signed=False) * b.to(I64, signed=False)) >> a.bits).to(a.kind)
    low = 2**32 - 1
    middle = (a >> 32) * (b & low) + (((a & low) * (b & low)) >> 32)
    return (a >> 32) * (b >> 32) + (middle >> 32) + (((a & low) * (b >> 32) + (middle & low)) >> 32)


# A GPU clamps the distance of a shift, where LLVM's result would be undefined.
INTEGER_OPS: dict[str, tuple[Callable[..., Vec], int]] = {
    "arith.addi": (operator.add, 1),
    "arith.subi": (operator.sub, 1),
    "arith.muli": (operator.mul, 1),
    "arith.divsi": (partial(_divide, signed=True), 12),
    "arith.divui": (partial(_divide, signed=False), 12),
    "arith.remsi": (lambda a, b: a - _divide(a, b, signed=True) * b, 14),
    "arith.remui": (lambda a, b: a - _divide(a, b, signed=False) * b, 14),
    "arith.andi": (operator.and_, 1),
    "arith.ori": (operator.or_, 1),
    "arith.xori": (operator.xor, 1),
    "arith.shli": (lambda a, b: b.below(a.bits).select(a << b, 0), 1),
    "arith.shrui": (lambda a, b: b.below(a.bits).select(a >> b, 0), 1),
    "arith.shrsi": (lambda a, b: a.binary("ashr", b.intrinsic("umin", a.bits - 1)), 1),
    "arith.minsi": (lambda a, b: a.intrinsic("smin", b), 1),
    "arith.maxsi": (lambda a, b: a.intrinsic("smax", b), 1),
    "arith.minui": (lambda a, b: a.intrinsic("umin", b), 1),
    "arith.maxui": (lambda a, b: a.intrinsic("umax", b), 1),
    "math.absi": (abs, 1),
    "tt.mulhiui": (_multiply_high, 6),
}

FLOAT_OPS: dict[str, tuple[Callable[..., Vec], int]] = {
    "arith.addf": (operator.add, 1),
    "arith.subf": (operator.sub, 1),
    "arith.mulf": (operator.mul, 1),
    "arith.divf": (operator.truediv, 8),
    "tt.precise_divf": (operator.truediv, 8),
    "arith.negf": (operator.neg, 1),
    "arith.remf": (FUNCTIONS["fmod"], 40),
    "arith.maxnumf": (lambda a, b: a.intrinsic("maxnum", b), 2),
    "arith.minnumf": (lambda a, b: a.intrinsic("minnum", b), 2),
    "arith.maximumf": (lambda a, b: a.intrinsic("maximum", b), 4),
    "arith.minimumf": (lambda a, b: a.intrinsic("minimum", b), 4),
    "math.absf": (abs, 1),
    "tt.precise_sqrt": (FUNCTIONS["sqrt"], 8),
    **{f"math.{name}": (FUNCTIONS[name], 1) for name in ("floor", "ceil", "fma")},
    **{f"math.{name}": (FUNCTIONS[name], 16) for name in ("exp", "exp2", "log", "log2", "sin", "cos", "erf")},
    **{f"math.{name}": (FUNCTIONS[name], 8) for name in ("sqrt", "rsqrt")},
}


@lowers(*INTEGER_OPS)
def _integer(lowering: Lowering, op: Op, *tiles: Tile) -> Tile:
    function, cost = INTEGER_OPS[op.name]
    return elementwise(lowering, op, function, *tiles, cost=cost)


def _float(lowering: Lowering, op: Op, function: Callable[..., Vec], cost: int, *tiles: Tile) -> Tile:
    def apply(*operands: Vec) -> Vec:
        return lowering.arithmetic.apply(op.name, function, format_of(op), aligned(*operands))

    return elementwise(lowering, op, apply, *tiles, cost=cost + _conversion_cost(format_of(op)))


RULES.update(dict.fromkeys(FLOAT_OPS, lambda lowering, op, *tiles: _float(lowering, op, *FLOAT_OPS[op.name], *tiles)))


def _conversion_cost(format: FloatFormat) -> int:
    return {8: 8, 16: 2}.get(format.bits, 0)


@lowers("tt.clampf")
def _clamp(lowering: Lowering, op: Op, *tiles: Tile) -> Tile:
    larger, smaller = ("maximum", "minimum") if op.attributes["propagateNan"] else ("maxnum", "minnum")
    return _float(lowering, op, lambda x, low, high: x.intrinsic(larger, low).intrinsic(smaller, high), 4, *tiles)


@lowers("arith.constant")
def _constant(lowering: Lowering, op: Op) -> Tile:
    result, number = op.results[0].type, op.attributes["value"]
    if isinstance(result.element, FloatFormat):
        value = lowering.arithmetic.constant(lowering.code, result.element, number, op.attributes.get("exact", number))
    else:
        value = lowering.code.constant(lowering.kind(result.element), int(number))
    return Uniform(value, rank_of(result.count))


@lowers("arith.select")
def _select(lowering: Lowering, op: Op, condition: Tile, yes: Tile, no: Tile) -> Tile:
    if isinstance(condition, Uniform):
        condition = Uniform(condition.value, yes.rank)
    return elementwise(lowering, op, Vec.select, condition, yes, no)


@lowers("arith.cmpi")
def _compare_integers(lowering: Lowering, op: Op, *tiles: Tile) -> Tile:
    predicate = op.attributes["predicate"]
    symbol = ("==", "!=", "<", "<=", ">", ">=", "<", "<=", ">", ">=")[predicate]
    return elementwise(lowering, op, lambda a, b: a.compare(symbol, b, "unsigned" if predicate > 5 else ""), *tiles)


@lowers("arith.cmpf")
def _compare_floats(lowering: Lowering, op: Op, *tiles: Tile) -> Tile:
    predicate, real = op.attributes["predicate"], partial(lowering.arithmetic.real, format=format_of(op, 0))
    symbol = ("false", "==", ">", ">=", "<", "<=", "!=", "ord", "==", ">", ">=", "<", "<=", "!=", "uno", "true")
    how = "unordered" if predicate > 7 else "ordered"
    return elementwise(lowering, op, lambda a, b: real(a).compare(symbol[predicate], real(b), how), *tiles)


@lowers("arith.extsi", "arith.extui", "arith.trunci")
def _resize(lowering: Lowering, op: Op, tile: Tile) -> Tile:
    kind, signed = lowering.kind(op.results[0].type.element), op.name == "arith.extsi"
    if signed and op.operands[0].type.element.bits == 1:
        return elementwise(lowering, op, lambda value: -value.to(kind), tile)
    return elementwise(lowering, op, lambda value: value.to(kind, signed=signed), tile)


@lowers("arith.extf", "arith.truncf", "tt.fp_to_fp")
def _convert(lowering: Lowering, op: Op, tile: Tile) -> Tile:
    arithmetic, source, target = lowering.arithmetic, format_of(op, 0), format_of(op)
    convert = partial(arithmetic.convert, source=source, target=target, toward_zero=op.attributes.get("rounding") == 0)
    return elementwise(lowering, op, convert, tile, cost=1 + _conversion_cost(target) + 6 * (source.bits == 8))


@lowers("arith.sitofp", "arith.uitofp")
def _integer_to_float(lowering: Lowering, op: Op, tile: Tile) -> Tile:
    convert = partial(lowering.arithmetic.from_integer, format=format_of(op), signed=op.name == "arith.sitofp")
    return elementwise(lowering, op, convert, tile, cost=1 + _conversion_cost(format_of(op)))


@lowers("arith.fptosi", "arith.fptoui")
def _float_to_integer(lowering: Lowering, op: Op, tile: Tile) -> Tile:
    kind, source = lowering.kind(op.results[0].type.element), format_of(op, 0)
    convert = partial(to_integer, kind=kind, signed=op.name == "arith.fptosi", from_double=source.bits == 64)
    return elementwise(lowering, op, lambda value: convert(lowering.arithmetic.real(value, source)), tile, cost=6)


def to_bits(lowering: Lowering, value: Vec, element: Element) -> Vec:
    """An integer of the element's declared width."""
    if isinstance(element, FloatFormat):
        return lowering.arithmetic.pattern(value, element).view(INTEGERS[element.bits])
    return value


def from_bits(lowering: Lowering, bits: Vec, element: Element) -> Vec:
    if isinstance(element, FloatFormat):
        return lowering.arithmetic.from_pattern(bits.view(pattern_kind(element)), element)
    return bits


@lowers("arith.bitcast", "tt.bitcast")
def _bitcast(lowering: Lowering, op: Op, tile: Tile) -> Tile:
    source, target = op.operands[0].type.element, op.results[0].type.element
    if source == target or isinstance(source, Pointer):
        return tile
    return elementwise(lowering, op, lambda value: from_bits(lowering, to_bits(lowering, value, source), target), tile)
