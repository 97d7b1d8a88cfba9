"""What each PTX instruction computes from the bits of its sources."""

import inspect
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

from kassay.engine.codegen.emit import F64, I8, I32, I64, INTEGERS, Vec
from kassay.engine.codegen.library import integers
from kassay.engine.codegen.library.directed import ROUNDED_ONCE, TO_WHOLE, integer_to_real, rounded
from kassay.engine.codegen.library.functions import FUNCTIONS, Function
from kassay.engine.codegen.library.integers import join, shift_left, shift_right, split
from kassay.engine.codegen.library.ptx_types import (
    MODES,
    TYPES,
    Type,
    UnknownAssemblyError,
    flush,
    pack,
    rounding_mode,
    unpack,
)
from kassay.engine.codegen.rounding import from_integer, pattern_kind, to_integer

Source = Callable[[Type], Vec]
"""An operand. An immediate has no bits until its type is known."""
_U32, _PREDICATE = TYPES["u32"], TYPES["pred"]
_ORDERS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_UNSIGNED_ORDERS = {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
_LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_TO_WHOLE = {f"{name}i": TO_WHOLE[mode] for name, mode in MODES.items()}
_REAL_MODIFIERS = {*MODES, "approx", "full", "ftz", "sat", "relu", "NaN"}
_INTEGER_MODIFIERS = {
    **dict.fromkeys(("mul", "mad"), ("lo", "hi", "wide")),
    **dict.fromkeys(("add", "sub"), ("sat",)),
    "mul24": ("lo",),
    "shf": ("l", "r", "wrap", "clamp"),
}


@dataclass(frozen=True)
class Instruction:
    name: str
    modifiers: frozenset[str]
    types: tuple[Type, ...]
    """The first is the result's and the last is the sources'."""

    @property
    def signed(self) -> bool:
        return self.types[-1].signed

    def allow(self, *modifiers: str) -> None:
        if not self.modifiers.issubset(modifiers):
            raise UnknownAssemblyError

    def reals(self, source: Source) -> list[Vec]:
        format = self.types[-1].format
        assert format
        reals = unpack(source(self.types[-1]), format)
        return [flush(real, format) for real in reals] if "ftz" in self.modifiers else reals


def _expect(sources: Sequence[Source], count: int) -> None:
    if len(sources) != count:
        raise UnknownAssemblyError


def _extreme(op: Instruction, first: Vec, second: Vec) -> Vec:
    """-0 is less than +0, and NaN loses unless the instruction says .NaN."""
    result = first.intrinsic(f"{op.name}imum", second)
    return result if "NaN" in op.modifiers else first.is_nan().select(second, second.is_nan().select(first, result))


_REAL: dict[str, tuple[int, Function]] = {
    **{name: (2, ROUNDED_ONCE[name]) for name in ("add", "sub", "mul", "div")},
    **{name: (1, FUNCTIONS[name]) for name in ("abs", "sqrt", "rsqrt", "sin", "cos", "tanh")},
    **dict.fromkeys(("fma", "mad"), (3, FUNCTIONS["fma"])),
    "rcp": (1, ROUNDED_ONCE["rcp"]),
    "neg": (1, lambda x: -x),
    "ex2": (1, FUNCTIONS["exp2"]),
    "lg2": (1, FUNCTIONS["log2"]),
    "copysign": (2, lambda sign, size: size.intrinsic("copysign", sign)),
}
"""With the number of sources. An approximate instruction gives the accurate result."""


def _real_arithmetic(op: Instruction, sources: Sequence[Source]) -> Vec:
    op.allow(*_REAL_MODIFIERS)
    type, results = op.types[0], []
    assert type.format
    if op.name not in ("min", "max"):
        _expect(sources, _REAL.get(op.name, (-1,))[0])
    for reals in zip(*map(op.reals, sources), strict=True):
        if op.name in ("min", "max"):
            result = reduce(lambda first, second: _extreme(op, first, second), reals)
        else:
            # In float32, an FMA of halves would round twice.
            operands = [real.to(F64) for real in reals] if len(reals) == 3 and type.format.bits < 32 else reals
            result = rounded(rounding_mode(op.modifiers), _REAL[op.name][1], *operands)
        results.append(flush(result, type.format) if "ftz" in op.modifiers else result)
    return pack(results, type, op.modifiers)


def _multiply(op: Instruction, x: Vec, y: Vec) -> Vec:
    if "wide" in op.modifiers and x.bits < 64:
        kind = INTEGERS[2 * x.bits]
        return x.to(kind, signed=op.signed) * y.to(kind, signed=op.signed)
    return integers.high_product(x, y, signed=op.signed) if "hi" in op.modifiers else x * y


def _divide(op: Instruction, x: Vec, y: Vec) -> Vec:
    """The processor traps on the divisors 0 and -1, where a GPU carries on."""
    negates = y.eq(-1) & op.signed
    result = x.binary(("s" if op.signed else "u") + op.name, (y.eq(0) | negates).select(1, y))
    return y.eq(0).select(-1, negates.select(-result, result))


def _funnel_shift(op: Instruction, low: Vec, high: Vec, count: Vec) -> Vec:
    both = join([low, high], I64)
    count = (count.intrinsic("umin", 32) if "clamp" in op.modifiers else count & 31).to(I64)
    return ((both << count) >> 32 if "l" in op.modifiers else both >> count).to(I32)


def _look_up(_: Instruction, x: Vec, y: Vec, z: Vec, table: Vec) -> Vec:
    result = x.like(0)
    for row in range(8):
        term = (x if row & 4 else ~x) & (y if row & 2 else ~y) & (z if row & 1 else ~z)
        result |= term & -((table >> row) & 1)
    return result


def _extract_field(op: Instruction, x: Vec, start: Vec, length: Vec) -> Vec:
    start, length = start & 0xFF, length & 0xFF
    spare = (x.bits - length).at_least(0)
    field = shift_left(shift_right(x, start, signed=op.signed), spare)
    return shift_right(field, spare, signed=op.signed)


def _insert_field(_: Instruction, field: Vec, base: Vec, start: Vec, length: Vec) -> Vec:
    mask = shift_left(~shift_left(base.like(-1), length & 0xFF), start & 0xFF)
    return (base & ~mask) | (shift_left(field, start & 0xFF) & mask)


def _dot_of_bytes(op: Instruction, x: Vec, y: Vec, total: Vec) -> Vec:
    for left, right in zip(split(x, 8), split(y, 8), strict=True):
        total += left.to(I32, signed=op.types[0].signed) * right.to(I32, signed=op.signed)
    return total


_INTEGER: dict[str, Function] = {
    "add": lambda op, x, y: x.intrinsic("sadd.sat", y) if op.modifiers else x + y,
    "sub": lambda op, x, y: x.intrinsic("ssub.sat", y) if op.modifiers else x - y,
    "mul": _multiply,
    "mad": lambda op, x, y, addend: _multiply(op, x, y) + addend,
    "mul24": lambda op, x, y: integers.product_24(x, y, signed=op.signed),
    "sad": lambda op, x, y, addend: integers.distance_plus(x, y, addend, signed=op.signed),
    "dp4a": _dot_of_bytes,
    **dict.fromkeys(("div", "rem"), _divide),
    **dict.fromkeys(("min", "max"), lambda op, x, y: x.intrinsic(("s" if op.signed else "u") + op.name, y)),
    **dict.fromkeys(_LOGIC, lambda op, x, y: _LOGIC[op.name](x, y)),
    "abs": lambda _, x: abs(x),
    "neg": lambda _, x: -x,
    "not": lambda _, x: ~x,
    "cnot": lambda _, x: x.eq(0).to(x.kind),
    "shl": lambda _, x, count: shift_left(x, count),
    "shr": lambda op, x, count: shift_right(x, count, signed=op.signed),
    "shf": _funnel_shift,
    "lop3": _look_up,
    "prmt": lambda _, low, high, selectors: integers.permute_bytes(low, high, selectors),
    "bfe": _extract_field,
    "bfi": _insert_field,
    "popc": lambda _, x: integers.population(x),
    "clz": lambda _, x: integers.leading_zeros(x),
    "brev": lambda _, x: x.intrinsic("bitreverse"),
}
_FIRST_COUNT = {"shl": 1, "shr": 1, "bfe": 1, "bfi": 2}
"""From this source on, they are numbers of bits, which are .u32 whatever the instruction's type."""


def _integer_arithmetic(op: Instruction, sources: Sequence[Source]) -> Vec:
    if op.name not in _INTEGER:
        raise UnknownAssemblyError
    op.allow(*_INTEGER_MODIFIERS.get(op.name, ()))
    _expect(sources, len(inspect.signature(_INTEGER[op.name]).parameters) - 1)
    types = [op.types[0] if index < _FIRST_COUNT.get(op.name, 4) else _U32 for index in range(len(sources))]
    if "wide" in op.modifiers:
        types[2:] = [Type(min(64, 2 * type.bits)) for type in types[2:]]
    return _INTEGER[op.name](op, *(source(type) for source, type in zip(sources, types, strict=True)))


def _compare(op: Instruction, order: str, x: Vec, y: Vec) -> Vec:
    if x.is_float and order in ("nan", "num"):
        return x.compare("uno" if order == "nan" else "ord", y)
    if x.is_float and order.removesuffix("u") in _ORDERS:
        return x.compare(_ORDERS[order[:2]], y, "unordered" if order.endswith("u") else "ordered")
    if x.is_float or order not in _ORDERS | _UNSIGNED_ORDERS:
        raise UnknownAssemblyError
    return x.compare((_ORDERS | _UNSIGNED_ORDERS)[order], y, "signed" if op.signed and order in _ORDERS else "unsigned")


def _set_predicates(op: Instruction, sources: Sequence[Source]) -> list[Vec]:
    """A second destination gets the result for the upper half of a pair, or else the opposite result."""
    orders, logic = op.modifiers - {"ftz", *_LOGIC}, op.modifiers & _LOGIC.keys()
    _expect(sources, 2 + len(logic) if len(orders) == 1 else -1)
    sides = [op.reals(source) if op.types[0].format else [source(op.types[0])] for source in sources[:2]]
    results = [_compare(op, min(orders), x, y) for x, y in zip(*sides, strict=True)]
    results.append(~results[0])
    return [_LOGIC[min(logic)](result, sources[2](_PREDICATE)) if logic else result for result in results[:2]]


def _clamp_integer(wide: Vec, target: Type, *, signed: bool) -> Vec:
    highest = 2 ** (target.bits - target.signed) - 1
    if not signed:
        return wide.intrinsic("umin", highest)
    return wide.at_most(min(highest, 2**63 - 1)).at_least(-highest - 1 if target.signed else 0)


def _convert_integer(op: Instruction, integer: Vec) -> Vec:
    target, mode = op.types[0], rounding_mode(op.modifiers)
    if not target.format:
        wide = integer.to(I64, signed=op.signed)
        return (_clamp_integer(wide, target, signed=op.signed) if "sat" in op.modifiers else wide).to(target.kind)
    if target.bits >= 32:
        real = integer_to_real(mode, integer, pattern_kind(target.format), signed=op.signed)
    else:
        real = from_integer(integer, target.format, signed=op.signed)
    return pack([real], target, op.modifiers)


def _convert(op: Instruction, sources: Sequence[Source]) -> list[Vec]:
    op.allow(*MODES, *_TO_WHOLE, "rna", "ftz", "sat", "satfinite", "relu")
    target, origin = op.types[0], op.types[-1]
    _expect(sources, target.count // origin.count or -1)
    if not origin.format:
        return [_convert_integer(op, sources[0](origin))]
    # The first source lands in the upper half.
    reals = [real for source in reversed(sources) for real in op.reals(source)]
    for name in op.modifiers & _TO_WHOLE.keys():
        reals = [_TO_WHOLE[name](real) for real in reals]
    if target.format:
        flushes = "ftz" in op.modifiers and target == TYPES["f32"]
        return [pack([flush(real, target.format) if flushes else real for real in reals], target, op.modifiers)]
    whole = reals[0]
    if target.kind is I8:
        whole = whole.at_most(127.0 if target.signed else 255.0).at_least(-128.0 if target.signed else 0.0)
    return [to_integer(whole, target.kind, signed=target.signed, from_double=origin.bits == 64)]


def _move(op: Instruction, sources: Sequence[Source]) -> list[Vec]:
    op.allow()
    _expect(sources, 1)
    return [sources[0](op.types[0])]


def _select(op: Instruction, sources: Sequence[Source]) -> list[Vec]:
    op.allow()
    _expect(sources, 3)
    return [sources[2](_PREDICATE).select(sources[0](op.types[0]), sources[1](op.types[0]))]


_CLASSES: dict[str, Function] = {
    "finite": lambda x: abs(x) < math.inf,
    "infinite": lambda x: abs(x).eq(math.inf),
    "number": lambda x: x.eq(x),
    "notanumber": Vec.is_nan,
}


def _classify(op: Instruction, sources: Sequence[Source]) -> list[Vec]:
    op.allow(*_CLASSES)
    _expect(sources, 1 if op.modifiers and op.types[0].format else -1)
    return [_CLASSES[min(op.modifiers)](op.reals(sources[0])[0])]


_FOR_ANY_TYPE = {"mov": _move, "selp": _select, "setp": _set_predicates, "testp": _classify, "cvt": _convert}


def compute(op: Instruction, sources: Sequence[Source]) -> list[Vec]:
    """One result for each destination that the instruction may have."""
    if not op.types or not sources:
        raise UnknownAssemblyError
    if op.name in _FOR_ANY_TYPE:
        return _FOR_ANY_TYPE[op.name](op, sources)
    return [(_real_arithmetic if op.types[0].format else _integer_arithmetic)(op, sources)]
