"""PTX's types, and how the bits of a register become numbers and back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from kassay.engine.codegen.emit import F16, F32, I16, I32, INTEGERS, Kind, Vec
from kassay.engine.codegen.library.directed import rounded
from kassay.engine.codegen.library.integers import join, split
from kassay.engine.codegen.rounding import decode, encode, pattern_kind
from kassay.numerics.formats import BFLOAT16, FLOAT8_E4M3, FLOAT8_E5M2, FLOAT16, FLOAT32, FLOAT64, FloatFormat

MODES = {"rn": "rn", "rz": "rz", "rp": "ru", "rm": "rd"}
"""CUDA's name for each of PTX's rounding modes."""
_E2M1 = FloatFormat("float4_e2m1", 4, 1, has_infinity=False)
_E8M0 = FloatFormat("float8_e8m0", 8, 0, has_infinity=False)
_TF32 = FloatFormat("tf32", 32, 10)


class UnknownAssemblyError(Exception):
    """The text is outside the part of PTX that is translated. `find_assembly` answers it with None."""


@dataclass(frozen=True)
class Type:
    bits: int
    signed: bool = False
    format: FloatFormat | None = None

    @property
    def kind(self) -> Kind:
        return INTEGERS[self.bits]

    @property
    def count(self) -> int:
        """The numbers in one register."""
        return self.bits // self.format.bits if self.format else 1


_SINGLE = {"f16": FLOAT16, "bf16": BFLOAT16, "tf32": _TF32, "f32": FLOAT32, "f64": FLOAT64}
_PAIRED = {**_SINGLE, "e4m3": FLOAT8_E4M3, "e5m2": FLOAT8_E5M2, "e2m1": _E2M1, "ue8m0": _E8M0}
TYPES = {
    "pred": Type(1),
    **{f"{letter}{bits}": Type(bits, letter == "s") for letter in "bus" for bits in (8, 16, 32, 64)},
    **{name: Type(format.bits, format=format) for name, format in _SINGLE.items()},
    **{f"{name}x2": Type(2 * format.bits, format=format) for name, format in _PAIRED.items() if format.bits <= 32},
}


def rounding_mode(modifiers: frozenset[str]) -> str:
    return next((mode for name, mode in MODES.items() if name in modifiers), "rn")


def flush(real: Vec, format: FloatFormat) -> Vec:
    return (abs(real) < 2.0 ** (1 - format.bias)).select(real.like(0.0).intrinsic("copysign", real), real)


def unpack(register: Vec, format: FloatFormat) -> list[Vec]:
    """The reals in a register, lowest first."""
    if format is _E2M1:
        # With the fields under float16's, the value is 2**14 too small.
        nibbles = [register.to(I16), register.to(I16) >> 4]
        return [(((bits & 8) << 12) | ((bits & 7) << 9)).view(F16).to(F32) * 2.0**14 for bits in nibbles]
    parts = split(register, format.bits)
    if format is _E8M0:
        powers = [(part.to(I32, signed=False) << 23).at_least(1 << 22).view(F32) for part in parts]
        return [power.eq(math.inf).select(math.nan, power) for power in powers]
    return [decode(part.view(pattern_kind(format)), format) for part in parts]


def pack(reals: Sequence[Vec], type: Type, modifiers: frozenset[str]) -> Vec:
    assert type.format
    parts = [_encode(_clamp(real, type.format, modifiers), type.format, modifiers) for real in reals]
    return parts[0] | (parts[1] << 4) if type.format is _E2M1 else join(parts, type.kind)


def _clamp(real: Vec, format: FloatFormat, modifiers: frozenset[str]) -> Vec:
    if "sat" in modifiers:
        return (real > 0.0).select(real.at_most(1.0), 0.0)
    if "relu" in modifiers:
        real = (real <= 0.0).select(0.0, real)
    if "satfinite" in modifiers and format.has_infinity:
        real = real.at_most(format.largest).at_least(-format.largest)
    return real


def _encode(real: Vec, format: FloatFormat, modifiers: frozenset[str]) -> Vec:
    mode = rounding_mode(modifiers)
    if format is _E2M1:
        return _encode_e2m1(real)
    if format is _E8M0:
        return _encode_e8m0(real, up=mode == "ru", finite="satfinite" in modifiers)
    if format is _TF32:
        bits = real.view(I32)
        carry = 0x1000 if "rna" in modifiers else 0 if mode == "rz" else ((bits >> 13) & 1) + 0xFFF
        return real.is_nan().select(0x7FFFFFFF, bits + carry) & ~0x1FFF
    if format.bits >= 32:
        kind = pattern_kind(format)
        narrow = real if real.kind is kind else rounded(mode, lambda wide: wide.to(kind), real)
        return narrow.view(INTEGERS[format.bits])
    pattern = encode(real, format, toward_zero=mode != "rn")
    if mode in ("rn", "rz"):
        return pattern
    outward = real > 0.0 if mode == "ru" else real < 0.0
    return pattern + (outward & decode(pattern, format).to(real.kind).ne(real)).to(pattern.kind)


def _encode_e2m1(real: Vec) -> Vec:
    """Counts the midpoints that are passed. A tie goes to the even pattern, and NaN to the largest."""
    size, byte = real.is_nan().select(6.0, abs(real)), INTEGERS[8]
    pattern = ((real.view(I32) < 0) & ~real.is_nan()).to(byte) << 3
    for below, midpoint in enumerate((0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)):
        pattern += (size >= midpoint if below % 2 else size > midpoint).to(byte)
    return pattern


def _encode_e8m0(real: Vec, *, up: bool, finite: bool) -> Vec:
    bits = abs(real).view(I32)
    exponent = (abs(real) <= 2.0**-127).select(0, (bits + (2**23 - 1 if up else 0)) >> 23)
    return real.is_nan().select(255, exponent.at_most(254 if finite else 255)).to(INTEGERS[8])
