"""The floating-point formats that kernels compute in."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class FloatFormat:
    """A sign bit, then the exponent, then the mantissa."""

    name: str
    bits: int
    mantissa_bits: int
    has_infinity: bool = True
    """Without it the top exponent holds numbers too, and only the largest pattern is NaN."""

    @property
    def bias(self) -> int:
        return 2 ** (self.bits - self.mantissa_bits - 2) - 1

    @property
    def largest(self) -> float:
        if self.has_infinity:
            return (2 - 2.0**-self.mantissa_bits) * 2.0**self.bias
        return (2 - 2.0 ** (1 - self.mantissa_bits)) * 2.0 ** (self.bias + 1)

    def pattern(self, number: float) -> int:
        """The bits of a number that the format holds. A NaN is the quiet one."""
        sign, top = (math.copysign(1, number) < 0) << self.bits - 1, 2 * self.bias + 1 << self.mantissa_bits
        if not math.isfinite(number):
            quiet = 1 << self.mantissa_bits - 1 if self.has_infinity else 2**self.mantissa_bits - 1
            return sign | top | quiet * math.isnan(number)
        exponent = max(math.frexp(number)[1] - 1 + self.bias, 1) if number else 1
        significand = int(math.ldexp(abs(number), self.mantissa_bits + self.bias - exponent))
        return sign | (exponent - 1 << self.mantissa_bits) + significand


FLOAT64 = FloatFormat("float64", 64, 52)
FLOAT32 = FloatFormat("float32", 32, 23)
FLOAT16 = FloatFormat("float16", 16, 10)
BFLOAT16 = FloatFormat("bfloat16", 16, 7)
FLOAT8_E5M2 = FloatFormat("float8_e5m2", 8, 2)
FLOAT8_E4M3 = FloatFormat("float8_e4m3fn", 8, 3, has_infinity=False)
