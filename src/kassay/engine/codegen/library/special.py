"""The functions of libdevice that C's library lacks. They take and give float64."""

import math
from functools import reduce

from kassay.engine.codegen.emit import Vec
from kassay.engine.codegen.library.functions import FUNCTIONS, Function, exp, log, polynomial

_ROOT_PI = math.sqrt(math.pi)
_NEWTON_STEPS = 6
_erf, _erfc, _copysign, _sqrt = (FUNCTIONS[name] for name in ("erf", "erfc", "copysign", "sqrt"))


def _erfcx(x: Vec) -> Vec:
    near = x.at_least(-27.0).at_most(25.0)
    square = near * near
    # exp magnifies the rounding error of the square, which the FMA recovers.
    direct = exp(square) * (near.intrinsic("fma", near, -square) + 1.0) * _erfc(near)
    series = polynomial(-0.5 / (x * x), [math.prod(range(1, 2 * k, 2)) for k in range(8)])
    return (x > 25.0).select(series * (1 / _ROOT_PI) / x, direct)


def _inverse_erf(value: Vec, tail: Vec) -> Vec:
    """`tail` is 1 - |value|, which the caller may know to more digits. Newton's method, on log(erfc) in the tail."""
    code, size, log_tail = value.code, abs(value), log(tail)
    central, outer = code.variable(size * (_ROOT_PI / 2)), code.variable(_sqrt(-log_tail))
    with code.loop(_NEWTON_STEPS):
        x = central.get()
        central.set(x - (_erf(x) - size) * exp(x * x) * (_ROOT_PI / 2))
        x = outer.get()
        scaled = _erfcx(x)
        outer.set(x + (log(scaled) - x.fma(x, log_tail)) * scaled * (_ROOT_PI / 2))
    return _copysign(tail.eq(0.0).select(math.inf, (size <= 0.5).select(central.get(), outer.get())), value)


def _erfcinv(x: Vec) -> Vec:
    return _inverse_erf(1.0 - x, x.at_most(2.0 - x))


def _bessel_i(x: Vec, order: int) -> Vec:
    """The power series up to 20, then the asymptotic one."""
    size = abs(x).at_most(1000.0)
    near = polynomial(size * size * 0.25, [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(40)])
    terms = [math.prod(((2 * j - 1) ** 2 - 4 * order**2) / (8 * j) for j in range(1, k + 1)) for k in range(28)]
    # exp(size) overflows before the result does.
    root = exp(size * 0.5)
    far = root * (polynomial(1.0 / size, terms) / _sqrt(size * math.tau)) * root
    return (size < 20.0).select(near * x * 0.5 if order else near, _copysign(far, x) if order else far)


def _half_turns(x: Vec) -> tuple[Vec, Vec]:
    """Whether the nearest whole number is odd, and the distance from it."""
    whole = FUNCTIONS["rint"](x)
    return FUNCTIONS["floor"](whole * 0.5).ne(whole * 0.5), x - whole


def _sinpi(x: Vec) -> Vec:
    odd, rest = _half_turns(x)
    return rest.eq(0.0).select(x * 0.0, FUNCTIONS["sin"](odd.select(-rest, rest) * math.pi))


def _cospi(x: Vec) -> Vec:
    odd, rest = _half_turns(x)
    return FUNCTIONS["sin"](odd.select(abs(rest) - 0.5, 0.5 - abs(rest)) * math.pi)


def _norm(*sides: Vec) -> Vec:
    return reduce(FUNCTIONS["hypot"], sides)


SPECIAL: dict[str, Function] = {
    "erfcx": _erfcx,
    "erfinv": lambda x: _inverse_erf(x, 1.0 - abs(x)),
    "erfcinv": _erfcinv,
    "normcdf": lambda x: _erfc(x * -math.sqrt(0.5)) * 0.5,
    "normcdfinv": lambda x: 0.0 - _erfcinv(x * 2.0) * math.sqrt(2),
    "cyl_bessel_i0": lambda x: _bessel_i(x, 0),
    "cyl_bessel_i1": lambda x: _bessel_i(x, 1),
    "sinpi": _sinpi,
    "cospi": _cospi,
    "exp10": lambda x: FUNCTIONS["pow"](x.like(10.0), x),
    "powi": FUNCTIONS["pow"],
    "rcbrt": lambda x: 1.0 / FUNCTIONS["cbrt"](x),
    "norm3d": _norm,
    "norm4d": _norm,
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), lambda *sides: 1.0 / _norm(*sides)),
}
