"""The `fpsan` arithmetic. Inside a kernel a float is its payload; memory holds patterns, as under Triton's FpSan."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from kassay.engine.codegen.arithmetic import Arithmetic
from kassay.engine.codegen.emit import I1, I16, INTEGERS, Code, Kind, Vec, aligned
from kassay.engine.codegen.rounding import decode, encode, pattern_kind
from kassay.engine.ir import Element, Op, Pointer
from kassay.numerics.formats import FLOAT32, FloatFormat
from kassay.numerics.fpsan.algebra import Algebra, Layout
from kassay.numerics.fpsan.arrays import ArrayAlgebra
from kassay.numerics.fpsan.releases import Rules

_NAMES = {
    **{f"arith.{name}f": name for name in ("add", "sub", "mul", "div", "neg", "rem")},
    **{f"arith.{name}{nans}f": name for name in ("min", "max") for nans in ("num", "imum")},
    **{f"math.{name}": name for name in ("exp", "exp2", "log", "log2", "sin", "cos", "erf", "sqrt", "rsqrt")},
    **{f"math.{name}": name for name in ("floor", "ceil", "fma")},
    "math.absf": "abs",
    "tt.precise_divf": "div",
    "tt.precise_sqrt": "sqrt_rn",
}


class _VectorAlgebra(Algebra):
    def width(self, word: Vec) -> int:
        return word.bits

    def resize(self, word: Vec, bits: int) -> Vec:
        return -word.to(INTEGERS[bits]) if word.kind is I1 else word.to(INTEGERS[bits])

    def smaller(self, first: Vec, second: Vec) -> Vec:
        return first.intrinsic("smin", second)

    def larger(self, first: Vec, second: Vec) -> Vec:
        return first.intrinsic("smax", second)

    def remainder(self, dividend: Vec, divisor: Vec) -> Vec:
        return dividend.binary("srem", abs(divisor))


class Payloads(Arithmetic):
    """What FpSan does not rewrite, such as a comparison, sees the pattern as an ordinary float."""

    holds_patterns = False

    def __init__(self, rules: Rules) -> None:
        self.rules, self._algebra = rules, _VectorAlgebra(rules)
        self.names = dict(_NAMES)
        """The algebra's name for each elementwise op that is rewritten."""
        if rules.release.rewrites_clamp:
            self.names["tt.clampf"] = "clamp"
        if rules.extended:
            self.names["tt.atomic_rmw"] = "add"

    def kind(self, format: FloatFormat) -> Kind:
        return INTEGERS[format.bits]

    def real(self, value: Vec, format: FloatFormat) -> Vec:
        return decode(self.pattern(value, format), format)

    def from_real(self, real: Vec, format: FloatFormat, *, toward_zero: bool = False) -> Vec:
        return self.from_pattern(encode(real, format, toward_zero=toward_zero), format)

    def pattern(self, value: Vec, format: FloatFormat) -> Vec:
        return self._algebra.unembed(value, Layout.of(format)).view(pattern_kind(format))

    def from_pattern(self, pattern: Vec, format: FloatFormat) -> Vec:
        return self._algebra.embed(pattern.view(self.kind(format)), Layout.of(format))

    def from_integer(self, integer: Vec, format: FloatFormat, *, signed: bool) -> Vec:
        return self.from_pattern(super().from_integer(integer, format, signed=signed), format)

    def constant(self, code: Code, format: FloatFormat, rounded: float, exact: float) -> Vec:
        pattern = np.array([format.pattern(rounded)], f"u{format.bits // 8}")
        return code.constant(self.kind(format), int(ArrayAlgebra(self.rules).embed(pattern, Layout.of(format))[0]))

    def convert(self, value: Vec, source: FloatFormat, target: FloatFormat, *, toward_zero: bool) -> Vec:
        return self._algebra.cast(value, target.bits)

    def apply(self, name: str, function: Callable[..., Vec], format: FloatFormat, operands: Sequence[Vec]) -> Vec:
        if name in self.names:
            return self._algebra.ops[self.names[name]](*operands)
        return super().apply(name, function, format, operands)

    def alias(self, op: Op) -> str | None:
        """The built-in op that an extern call counts as."""
        is_single = all(value.type.element is FLOAT32 for value in (*op.operands, *op.results))
        return self.rules.release.aliases.get(op.attributes.get("symbol", "")) if is_single else None

    def stand_ins(self, op: Op) -> list[Callable[..., Vec]]:
        is_call = "symbol" in op.attributes
        takes_numbers = op.operands and not any(isinstance(value.type.element, Pointer) for value in op.operands)
        gives_floats = all(isinstance(value.type.element, FloatFormat) for value in op.results)
        if not (op.attributes["pure"] and takes_numbers and gives_floats):
            return []
        if alias := self.alias(op):
            return [lambda *operands: self._algebra.ops[alias](*aligned(*operands))]
        if not (is_call or self.rules.release.tags_assembly):
            return []

        def tagged(number: int, *operands: Vec) -> Vec:
            text = op.attributes["symbol" if is_call else "asm_string"]
            return self._algebra.opaque(text, operands, op.results[number].type.element.bits, number)

        return [partial(tagged, number) for number in range(len(op.results))]

    def dot_kind(self, format: FloatFormat) -> Kind:
        return self.kind(format)

    def dot_operand(self, value: Vec, format: FloatFormat, precision: int, tf32_mask: Vec) -> Vec:
        return value

    def scaled_kind(self, format: FloatFormat) -> Kind:
        return I16

    def scaled_element(self, value: Vec, element: Element) -> Vec:
        return value if isinstance(element, FloatFormat) else value & 0xF

    def scale(self, value: Vec, element: Element, format: FloatFormat) -> Vec:
        if isinstance(element, FloatFormat):
            return self._algebra.cast(value, format.bits)
        return self._algebra.scale(value, format)
