"""The embedding, and every op on payloads.

A *word* is any value whose `+ - * & | ^ << >>` work on unsigned integers of one width and wrap. The formulas use
nothing else, so the same text computes on arrays and emits the engine's machine code.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import Any

from kassay.numerics.formats import BFLOAT16, FLOAT32, FloatFormat
from kassay.numerics.fpsan.releases import Rules

Word = Any
_Pair = tuple[Word, Word]
"""The real and imaginary parts of a Gaussian integer."""

TAGS = {"log": 1, "log2": 3, "sqrt": 6, "rsqrt": 7, "erf": 8, "floor": 9, "ceil": 10, "sqrt_rn": 11}
"""The functions of which FpSan knows only that they are functions, with their ids."""
_TAG_FACTOR = 314159
_FOLD_FACTOR = 3511


@dataclass(frozen=True)
class Layout:
    """All that the embedding needs to know of a format."""

    bits: int
    one: int
    """The pattern of 1.0."""

    @staticmethod
    def of(format: FloatFormat) -> "Layout":
        return Layout(format.bits, format.bias << format.mantissa_bits)


class Algebra(ABC):
    """A subclass supplies the few primitives that operators cannot say."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.ops: dict[str, Callable[..., Word]] = {
            "add": operator.add,
            "sub": operator.sub,
            "mul": operator.mul,
            "neg": operator.neg,
            "fma": lambda a, b, c: a * b + c,
            "div": lambda a, b: a * self.inverse(b),
            "rem": lambda a, b: self.remainder(a, b | 1),
            "min": self.smaller,
            "max": self.larger,
            "clamp": lambda a, low, high: self.smaller(self.larger(a, low), high),
            "abs": lambda a: self._signed_like(a, a) & 2 ** (self.width(a) - 1) - 1,
            "exp": lambda a: self.exp2(a * (rules.release.log2e % 2 ** self.width(a))),
            "exp2": self.exp2,
            "cos": lambda a: self.rotation(a)[0],
            "sin": lambda a: self.rotation(a)[1],
            **{name: partial(self._tagged, _finalised(number)) for name, number in TAGS.items()},
        }

    @abstractmethod
    def width(self, word: Word) -> int: ...

    @abstractmethod
    def resize(self, word: Word, bits: int) -> Word:
        """Sign-extend or truncate."""

    @abstractmethod
    def smaller(self, first: Word, second: Word) -> Word:
        """In signed order."""

    @abstractmethod
    def larger(self, first: Word, second: Word) -> Word: ...

    @abstractmethod
    def remainder(self, dividend: Word, divisor: Word) -> Word:
        """Signed, as in C. The divisor is odd, and -1 gives 0."""

    def embed(self, pattern: Word, layout: Layout) -> Word:
        """The payload of a float. It keeps the sign bit, and takes 0 and ±1 to themselves."""
        half, (shift, before, after) = 2 ** (layout.bits - 1), _mixing(self.rules.release.multiplier, layout)
        mixed = pattern * before & half - 1
        return self._signed_like((mixed ^ mixed >> shift) * after, pattern) & half - 1 | pattern & half

    def unembed(self, payload: Word, layout: Layout) -> Word:
        half, (shift, before, after) = 2 ** (layout.bits - 1), _mixing(self.rules.release.multiplier, layout)
        mixed = self._signed_like(payload * pow(after, -1, half), payload) & half - 1
        while shift < layout.bits - 1:
            mixed, shift = mixed ^ mixed >> shift, 2 * shift
        return mixed * pow(before, -1, half) & half - 1 | payload & half

    def cast(self, payload: Word, bits: int) -> Word:
        """To a float format of this width."""
        width, low = self.width(payload), self.resize(payload, bits)
        if bits >= width or not self.rules.folds_casts:
            return low
        factor = sum(_FOLD_FACTOR % 2**bits << place for place in range(0, width, bits))
        high = self.resize((payload ^ self.resize(low, width)) * factor >> width - bits, bits)
        return low ^ high ^ high >> bits // 2

    def inverse(self, payload: Word) -> Word:
        """The reciprocal of an odd payload. An even one has none, and gets that of its odd neighbour, made even."""
        odd = payload | 1
        guess, right_bits = odd * 3 ^ 2, 5
        while right_bits < self.width(payload):
            guess, right_bits = guess * (2 - odd * guess), 2 * right_bits
        return guess - 1 | payload & 1

    def exp2(self, payload: Word) -> Word:
        bits = self.width(payload)
        return _binomial(payload, (2 ** (bits // 4), 0), bits, 0) + 1

    def rotation(self, angle: Word) -> _Pair:
        """The cosine and the sine: the power of (-3 + 4i)/5, which has norm 1."""
        bits = self.width(angle)
        modulus, low_bits = 2**bits, bits // 4 - 2
        fifth = pow(5, -1, modulus)
        squares = [(-3 * fifth % modulus, 4 * fifth % modulus)]
        for _ in range(low_bits):
            real, imaginary = _product(squares[-1], squares[-1])
            squares.append((real % modulus, imaginary % modulus))
        # Each squaring brings the base a bit nearer to 1, until the series serves for the rest of the exponent.
        real, imaginary = squares.pop()
        series = partial(_binomial, angle >> low_bits, (real - 1, imaginary), bits)
        power = series(0) + 1, series(1)
        for place, (real, imaginary) in enumerate(squares):
            taken = -(angle >> place & 1)
            power = _product(power, ((taken & real - 1) + 1, taken & imaginary))
        return power

    def opaque(self, name: str, operands: Sequence[Word], bits: int, result: int = 0) -> Word:
        """A call of an extern function, or one result of inline assembly, which is known only by its text."""
        words = [self.resize(operand, bits) for operand in operands]
        turned = [x << place % bits | x >> -place % bits if place % bits else x for place, x in enumerate(words)]
        return reduce(operator.add, turned) ^ (_fnv1a(name) ^ result) % 2**bits

    def scale(self, byte: Word, format: FloatFormat) -> Word:
        """An E8M0 scale, in the 16-bit format that `dot_scaled` computes in."""
        if format is BFLOAT16:
            pattern = (self.resize(byte, 16) & 0xFF) << 7
            return self.embed(self.larger(pattern, pattern & 0 | self.rules.release.least_scale), Layout.of(format))
        return self.cast(self.embed((self.resize(byte, 32) & 0xFF) << 23, Layout.of(FLOAT32)), 16)

    def _signed_like(self, word: Word, model: Word) -> Word:
        """Negated where the model's top bit is set."""
        negative = -(model >> self.width(model) - 1)
        return (word ^ negative) - negative

    def _tagged(self, tag: int, payload: Word) -> Word:
        modulus = 2 ** self.width(payload)
        return (payload * (_TAG_FACTOR % modulus) ^ tag % modulus) * (_TAG_FACTOR % modulus)


@cache
def _mixing(multiplier: int, layout: Layout) -> tuple[int, int, int]:
    """The distance of the xor-shift, and the factors before and after it. The last is what takes 1.0 to 1."""
    half = 2 ** (layout.bits - 1)
    shift, mixed = (layout.one & -layout.one).bit_length() - 1, layout.one * multiplier % half
    return shift, multiplier % half, pow(mixed ^ mixed >> shift, -1, half)


def _product(first: _Pair, second: _Pair) -> _Pair:
    return first[0] * second[0] - first[1] * second[1], first[0] * second[1] + first[1] * second[0]


def _binomial(exponent: Word, step: tuple[int, int], bits: int, part: int) -> Word:
    """One part of (1 + step)^exponent - 1, where the step ends in a quarter of `bits` zeros, so three terms are all."""
    modulus, square = 2**bits, _product(step, step)
    second, third = square[part] // 2 % modulus, _product(square, step)[part] // 2 * pow(3, -1, modulus) % modulus
    return (((exponent - 2) * third + second) * (exponent - 1) + step[part]) * exponent


def _finalised(number: int) -> int:
    """MurmurHash3's last step."""
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        number = (number ^ number >> 33) * factor % 2**64
    return number ^ number >> 33


def _fnv1a(text: str) -> int:
    return reduce(lambda state, byte: (state ^ byte) * 0x100000001B3 % 2**64, text.encode(), 0xCBF29CE484222325)
