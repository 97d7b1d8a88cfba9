"""What a float constant in source code stands for: 1.44269504 is log2(e), and 1.4427 is itself."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy

_FLOAT32_ULP = 2.0**-23
_FLOAT64_SLACK = 2.0**-50
"""A few roundings, as in a host's `log2e / sqrt(96)`."""
_SHORT_DIGITS = 5
_SHORT_BITS = 12
_PLAUSIBLE, _CERTAIN = 1e-2, 2e-4
"""Bounds on the chance that an arbitrary number lies so near a form so simple."""
_FACTORS = [math.log2(math.e) ** a * math.pi ** (b / 2) for a in (0, 1, -1) for b in (0, 2, -2, 1, -1)]


@dataclass(frozen=True)
class Reading:
    """One way to take every constant. It depends on the value alone, so two programs read a constant alike."""

    lean: int = 0
    """1 or -1 moves each constant that binary cannot hold by a few float64 roundings, which tips exact ties."""
    draw: int = 0
    """Other than 0, it moves each constant whose meaning is in doubt by up to a float32 ulp."""

    def __call__(self, number: float) -> float:
        if not 1e-37 < abs(number) < 1e30 or number.is_integer() or _is_dyadic(number):
            return number
        meant, certain = read_back(abs(number))
        size = random.Random(f"{meant!r} {self.draw}").uniform(-0.5, 0.5) if self.draw or self.lean else 0.0
        size += math.copysign(0.5, size)
        shift = _FLOAT32_ULP * size if self.draw and not certain else self.lean * 4 * _FLOAT64_SLACK * size
        return math.copysign(meant * (1 + shift), number)


@lru_cache(maxsize=4096)
def read_back(number: float) -> tuple[float, bool]:
    """The value that a positive constant stands for, and whether that is beyond doubt."""
    if _is_short(number):
        return number, True
    # Whoever means 1 can type it, so 0.9999999 is meant as it stands.
    rough = list(_forms(number, _FLOAT32_ULP))
    rough = [] if rough and _is_dyadic(min(rough)[1]) else rough
    chance, form = min((*_forms(number, _FLOAT64_SLACK), *rough), default=(1.0, number))
    if chance < _PLAUSIBLE:
        return form, chance < _CERTAIN
    single = numpy.float32(number)
    if float(single) == number and _is_short(typed := float(str(single))):
        return typed, False
    return number, False


def _forms(number: float, tolerance: float) -> Iterator[tuple[float, float]]:
    """Each nearby value of the form (p/q)^(1 or 1/2) · log2(e)^a · π^(b/2), after the chance that it is an accident."""
    for factor in _FACTORS:
        for power in (1, 2):
            for above, below in _convergents((number / factor) ** power):
                chance = above * below * power * tolerance * (1 if factor == 1 else 8)
                if chance > _PLAUSIBLE:
                    break
                form = factor * (above / below if power == 1 else math.sqrt(above / below))
                if abs(form - number) <= tolerance * number:
                    yield chance, form
                    break


def _convergents(number: float) -> Iterator[tuple[int, int]]:
    top, bottom = number.as_integer_ratio()
    earlier, latest = (0, 1), (1, 0)
    while bottom:
        whole, top, bottom = top // bottom, bottom, top % bottom
        earlier, latest = latest, (whole * latest[0] + earlier[0], whole * latest[1] + earlier[1])
        yield latest


def _is_short(number: float) -> bool:
    return float(f"{number:.{_SHORT_DIGITS}g}") == number


def _is_dyadic(number: float) -> bool:
    return math.ldexp(math.frexp(number)[0], _SHORT_BITS).is_integer()
