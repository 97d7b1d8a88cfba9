"""The arithmetics: what a float is inside a kernel, and what float ops do to it."""

import math
from collections.abc import Callable, Sequence

from kassay.engine.codegen.emit import F32, F64, I16, I32, INTEGERS, Code, Kind, Vec
from kassay.engine.codegen.rounding import decode, encode, from_integer, pattern_kind
from kassay.engine.ir import Element, Op
from kassay.numerics.formats import BFLOAT16, FLOAT16, FloatFormat

TF32, TF32_THREE_TIMES, IEEE, BFLOAT16_THREE_TIMES = range(4)


class Arithmetic:
    """`native`: a value is its pattern in the declared format, and every op rounds to that format."""

    shadowed = False
    """Whether memory holds a float64 beside each pattern."""
    holds_patterns = True
    """Whether a value is the very bits that memory holds."""

    def kind(self, format: FloatFormat) -> Kind:
        return pattern_kind(format)

    def real(self, value: Vec, format: FloatFormat) -> Vec:
        return decode(value, format)

    def from_real(self, real: Vec, format: FloatFormat, *, toward_zero: bool = False) -> Vec:
        return encode(real, format, toward_zero=toward_zero)

    def pattern(self, value: Vec, format: FloatFormat) -> Vec:
        return value

    def from_pattern(self, pattern: Vec, format: FloatFormat) -> Vec:
        return pattern

    def from_integer(self, integer: Vec, format: FloatFormat, *, signed: bool) -> Vec:
        return encode(from_integer(integer, format, signed=signed), format)

    def constant(self, code: Code, format: FloatFormat, rounded: float, exact: float) -> Vec:
        return encode(code.constant(F64 if format.bits == 64 else F32, rounded), format)

    def convert(self, value: Vec, source: FloatFormat, target: FloatFormat, *, toward_zero: bool) -> Vec:
        return self.from_real(self.real(value, source), target, toward_zero=toward_zero)

    def apply(self, name: str, function: Callable[..., Vec], format: FloatFormat, operands: Sequence[Vec]) -> Vec:
        """The op called `name`, which on reals is `function`."""
        return self.from_real(function(*(self.real(operand, format) for operand in operands)), format)

    def stand_ins(self, op: Op) -> list[Callable[..., Vec]]:
        """What gives each result of an extern call or of inline assembly, if that is not to be run as written."""
        return []

    def dot_kind(self, format: FloatFormat) -> Kind:
        """What a dot with a result of this format multiplies and adds in."""
        return F64 if format.bits == 64 else F32

    def dot_operand(self, value: Vec, format: FloatFormat, precision: int, tf32_mask: Vec) -> Vec:
        real = self.real(value, format)
        if format.bits != 32 or precision not in (TF32, BFLOAT16_THREE_TIMES):
            return real
        # Tensor cores ignore the low 13 bits. Two bfloat16 terms carry 16 bits.
        bits = real.view(I32)
        return (bits & tf32_mask if precision == TF32 else real.is_nan().select(bits, (bits + 0x40) & ~0x7F)).view(F32)

    def scaled_kind(self, format: FloatFormat) -> Kind:
        """What `dot_scaled` multiplies elements by their scales in."""
        return self.dot_kind(format)

    def scaled_element(self, value: Vec, element: Element) -> Vec:
        """A float, or the e2m1 in the low half of a byte."""
        if isinstance(element, FloatFormat):
            return self.real(value, element)
        # Its fields line up with the low exponent bits of a float16, whose bias is 14 more.
        bits = value.to(I16, signed=False)
        return decode(((bits & 8) << 12) | ((bits & 7) << 9), FLOAT16) * 2.0**14

    def scale(self, value: Vec, element: Element, format: FloatFormat) -> Vec:
        """A float, or a byte as an E8M0. `format` is the one that a GPU would apply it in."""
        if isinstance(element, FloatFormat):
            return self.real(value, element)
        power = decode(value.to(I32, signed=False) << 7, BFLOAT16)
        return value.eq(255).select(math.nan, value.eq(0).select(2.0**-127, power))


class Wide(Arithmetic):
    """Every float is a float64, and casts are erased, except to fewer than 16 bits: those are part of the formula."""

    shadowed = True
    holds_patterns = False

    def kind(self, format: FloatFormat) -> Kind:
        return F64

    def real(self, value: Vec, format: FloatFormat) -> Vec:
        return value

    def from_real(self, real: Vec, format: FloatFormat, *, toward_zero: bool = False) -> Vec:
        if format.bits < 16:
            return self.from_pattern(encode(real, format, toward_zero=toward_zero), format)
        return real.to(F64)

    def pattern(self, value: Vec, format: FloatFormat) -> Vec:
        return _as_torch_rounds(value, format)

    def from_pattern(self, pattern: Vec, format: FloatFormat) -> Vec:
        return decode(pattern, format).to(F64)

    def from_integer(self, integer: Vec, format: FloatFormat, *, signed: bool) -> Vec:
        return integer.to(F64, signed=signed)

    def constant(self, code: Code, format: FloatFormat, rounded: float, exact: float) -> Vec:
        return code.constant(F64, rounded if format.bits < 16 else exact)

    def dot_kind(self, format: FloatFormat) -> Kind:
        return F64

    def dot_operand(self, value: Vec, format: FloatFormat, precision: int, tf32_mask: Vec) -> Vec:
        return value


def from_shadow(shadow: Vec, pattern: Vec, format: FloatFormat) -> Vec:
    """A shadow counts only while it rounds to what memory holds: a store of integers may have come between."""
    same = INTEGERS[format.bits]
    valid = _as_torch_rounds(shadow, format).view(same).eq(pattern.view(same))
    return valid.select(shadow, decode(pattern, format).to(F64))


def _as_torch_rounds(value: Vec, format: FloatFormat) -> Vec:
    """Through float32, so that the engine and torch agree on which pattern a shadow stands for."""
    return encode(value.to(F32) if format.bits == 16 else value, format)


ARITHMETICS = {"native": Arithmetic(), "wide": Wide()}
