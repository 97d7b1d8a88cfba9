"""Conversions between number formats, rounded as an NVIDIA GPU rounds them.

A *pattern* is a float as memory holds it: an LLVM float for float32 and float64, else an integer of its width.
A *real* is a float32 or a float64 that can be computed with.
"""

from kassay.engine.codegen.emit import F16, F32, F64, I16, I32, I64, INTEGERS, Kind, Vec, bits_of
from kassay.numerics.formats import BFLOAT16, FLOAT16, FloatFormat


def pattern_kind(format: FloatFormat) -> Kind:
    return {64: F64, 32: F32}.get(format.bits) or INTEGERS[format.bits]


def decode(pattern: Vec, format: FloatFormat) -> Vec:
    if format.bits >= 32:
        return pattern
    if format is BFLOAT16:
        return (pattern.to(I32, signed=False) << 16).view(F32)
    if format is FLOAT16:
        return pattern.view(F16).to(F32)
    top = pattern.to(I16, signed=False) << 8
    if format.has_infinity:
        return decode(top, FLOAT16)
    # Moved down one bit, the fields line up with float16's, whose bias is 8 more.
    half = (top & 0x8000) | ((top & 0x7F00) >> 1)
    return decode((top & 0x7F00).eq(0x7F00).select(0x7E00, half), FLOAT16) * 256.0


def encode(real: Vec, format: FloatFormat, *, toward_zero: bool = False) -> Vec:
    """Round once, to nearest even unless told otherwise. The float8 formats saturate."""
    if format.bits == 64:
        return real.to(F64)
    if real.kind is F64:
        if format.bits == 32 and not toward_zero:
            return real.to(F32)
        cut = _cut(real.to(F32).view(I32), real.to(F32).to(F64), real).view(F32)
        # Rounding to odd first keeps the second rounding from being a double one.
        real = cut if format.bits == 32 else (cut.view(I32) | cut.to(F64).ne(real).to(I32)).view(F32)
    if format.bits == 32:
        return real
    nearest = _nearest(real, format)
    return _cut(nearest, decode(nearest, format), real) if toward_zero else nearest


def _cut(pattern: Vec, rounded: Vec, real: Vec) -> Vec:
    return pattern - (abs(rounded) > abs(real)).to(pattern.kind)


def _nearest(real: Vec, format: FloatFormat) -> Vec:
    if format is FLOAT16:
        return real.to(F16).view(I16)
    if format is BFLOAT16:
        return real.is_nan().select(0x7FFF, _drop_bits(real.view(I32), 16)).to(I16)
    size = abs(real).at_most(format.largest)
    normal = _drop_bits(size.view(I32), 23 - format.mantissa_bits) - ((127 - format.bias) << format.mantissa_bits)
    smallest_normal = 2.0 ** (1 - format.bias)
    # Beside 2**23 the float32 spacing is 1, so the sum rounds to a whole number of subnormal steps.
    subnormal = (size * (2**format.mantissa_bits / smallest_normal) + 2.0**23).view(I32) & 0xFF
    pattern = (size < smallest_normal).select(subnormal, normal) | ((real.view(I32) >> 24) & 0x80)
    return real.is_nan().select(0x7F, pattern).to(INTEGERS[8])


def _drop_bits(bits: Vec, count: int) -> Vec:
    return (bits + (2 ** (count - 1) - 1) + ((bits >> count) & 1)) >> count


def to_integer(real: Vec, kind: Kind, *, signed: bool, from_double: bool = False) -> Vec:
    """Truncate and saturate. A GPU has no 8-bit conversion: it keeps the low byte of a 16-bit one.

    NaN gives the top bit alone if either side has 64 bits, else 0.
    """
    bits = max(16, bits_of(kind))
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1)) if signed else (0, 2**bits)
    too_large = real >= float(high)
    safe = (too_large | real.is_nan()).select(0.0, real.at_least(float(low)))
    integer = too_large.select(high - 1, safe.to(I64 if bits == 64 else I32, signed=signed))
    return (real.is_nan().select(1 << bits - 1, integer) if from_double or bits == 64 else integer).to(kind)


def from_integer(integer: Vec, format: FloatFormat, *, signed: bool) -> Vec:
    """A real that rounds to `format` as the integer itself would."""
    if format.bits >= 32:
        return integer.to(pattern_kind(format), signed=signed)
    if integer.bits == 64:
        # Bits that float64 would round away become one sticky bit, far below any that the format keeps.
        large = ~(abs(integer) if signed else integer).below(2**53)
        integer = (large & (integer & 0xFFF).ne(0)).select((integer & ~0xFFF) | 0x800, integer)
    return integer.to(F32 if integer.bits <= 16 else F64, signed=signed)
