"""TTIR's types and numbers, from their printed forms."""

import math
import re
from functools import cache

from kassay.engine import ir
from kassay.numerics.formats import BFLOAT16, FLOAT8_E4M3, FLOAT8_E5M2, FLOAT16, FLOAT32, FLOAT64, FloatFormat

_FORMATS = {
    "f64": FLOAT64,
    "f32": FLOAT32,
    "f16": FLOAT16,
    "bf16": BFLOAT16,
    "f8E5M2": FLOAT8_E5M2,
    "f8E4M3FN": FLOAT8_E4M3,
}


class Unknown(Exception):
    """Something that the engine's IR cannot hold. The message names it."""


@cache
def read_type(text: str) -> ir.Type:
    if found := re.fullmatch(r"tensor<((?:\d+x)*)(.*)>", text):
        return ir.Type(_element(found[2]), tuple(int(size) for size in found[1].split("x")[:-1]))
    return ir.Type(_element(text))


def _element(text: str) -> ir.Element:
    if text in _FORMATS:
        return _FORMATS[text]
    if text == "index":
        return ir.Integer(64)
    if found := re.fullmatch(r"[su]?i(1|8|16|32|64)", text):
        return ir.Integer(int(found[1]))
    if found := re.fullmatch(r"!tt\.ptr<(.*?)(?:, [^<>]*)?>", text):
        return ir.Pointer(_element(found[1]))
    raise Unknown(f"the type {text}")


def read_constant(text: str, element: ir.Element) -> dict[str, bool | int | float]:
    """The attributes of an `arith.constant`."""
    literal = text.partition(" : ")[0].removeprefix("dense<").removesuffix(">")
    if literal[0] in '["':
        raise Unknown("a constant tensor of different values")
    if isinstance(element, FloatFormat):
        value = _from_bits(int(literal, 16), element) if literal.startswith("0x") else _nearest(float(literal), element)
        return {"value": value, "exact": value}
    return {"value": literal not in ("false", "0") if element.bits == 1 else int(literal)}


def _nearest(number: float, format: FloatFormat) -> float:
    """MLIR prints only as many digits as tell a format's values apart."""
    if number == 0:
        return number
    spacing = max(math.frexp(number)[1] - 1, 1 - format.bias) - format.mantissa_bits
    return math.ldexp(round(math.ldexp(number, -spacing)), spacing)


def _from_bits(bits: int, format: FloatFormat) -> float:
    negative, magnitude = divmod(bits, 1 << format.bits - 1)
    exponent, mantissa = divmod(magnitude, 1 << format.mantissa_bits)
    if format.has_infinity and exponent == 2 * format.bias + 1:
        value = math.nan if mantissa else math.inf
    elif magnitude == (1 << format.bits - 1) - 1:
        value = math.nan
    else:
        significand = mantissa + (bool(exponent) << format.mantissa_bits)
        value = math.ldexp(significand, max(exponent, 1) - format.bias - format.mantissa_bits)
    return -value if negative else value
