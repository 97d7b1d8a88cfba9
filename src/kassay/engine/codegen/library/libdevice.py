"""CUDA's libdevice: what each `__nv_` symbol computes.

Most symbols compute in the kind of their operands, so a float32 symbol that is given float64 keeps the extra digits.
"""

import math
from functools import partial

from kassay.engine.codegen.emit import F32, F64, I32, I64, INTEGERS, Kind, Vec
from kassay.engine.codegen.library import integers
from kassay.engine.codegen.library.directed import (
    MODES,
    ROUNDED_ONCE,
    TO_WHOLE,
    integer_to_real,
    rounded,
)
from kassay.engine.codegen.library.functions import FUNCTIONS, Function, each_lane, exp2, log2
from kassay.engine.codegen.library.special import SPECIAL
from kassay.engine.codegen.rounding import to_integer

_REAL_TYPES = {"float": F32, "double": F64}
_INTEGER_TYPES = {"int": (I32, True), "uint": (I32, False), "ll": (I64, True), "ull": (I64, False)}


def _in_float64(function: Function) -> Function:
    return lambda *operands: function(*(operand.to(F64) for operand in operands)).to(operands[0].kind)


def _to_integer(to_whole: Function, kind: Kind, *, signed: bool, from_double: bool) -> Function:
    return lambda x: to_integer(to_whole(x), kind, signed=signed, from_double=from_double)


def _ldexp(x: Vec, exponent: Vec) -> Vec:
    return each_lane(lambda power, real: x.code.call("ldexp", F64, real, power), exponent, x.to(F64)).to(x.kind)


def _ilogb(x: Vec) -> Vec:
    return x.is_nan().select(-(2**31), to_integer(FUNCTIONS["logb"](x), I32, signed=True))


def _next_after(x: Vec, target: Vec) -> Vec:
    bits = x.view(INTEGERS[x.bits])
    stepped = (x < target).eq(x > 0.0).select(bits + 1, bits - 1).view(x.kind)
    moved = x.eq(0.0).select(bits.like(1).view(x.kind).intrinsic("copysign", target), stepped)
    return (x.is_nan() | target.is_nan()).select(math.nan, x.eq(target).select(target, moved))


def _fast_divide(x: Vec, y: Vec) -> Vec:
    """It multiplies by a reciprocal that is flushed to zero."""
    return x / y if x.kind is F64 else (abs(y) > 2.0**126).select(x * (0.0 / y), x / y)


def _high_word(x: Vec) -> Vec:
    return (x.view(I64) & -(2**32)).view(F64)


def _is_finite(x: Vec) -> Vec:
    return (abs(x) < math.inf).to(I32)


_REAL: dict[str, Function] = {
    **{name: function for name, function in FUNCTIONS.items() if name != "abs"},
    **{name: _in_float64(function) for name, function in SPECIAL.items()},
    "fabs": abs,
    "nearbyint": FUNCTIONS["rint"],
    "ldexp": _ldexp,
    "scalbn": _ldexp,
    "ilogb": _ilogb,
    "llrint": _to_integer(FUNCTIONS["rint"], I64, signed=True, from_double=False),
    "llround": _to_integer(FUNCTIONS["round"], I64, signed=True, from_double=False),
}
"""Each has a float32 twin whose name ends in f."""

_CLASSES: dict[str, Function] = {
    "isnan": lambda x: x.is_nan().to(I32),
    "isinf": lambda x: abs(x).eq(math.inf).to(I32),
    "signbit": lambda x: (x.view(INTEGERS[x.bits]) < 0).to(I32),
}
"""Their names end in f or d."""

_BIT_COUNTS: dict[str, Function] = {
    "clz": integers.leading_zeros,
    "ffs": integers.first_set,
    "popc": integers.population,
    "brev": lambda x: x.intrinsic("bitreverse"),
}
"""Each has a 64-bit twin whose name ends in ll."""

_SIGNED: dict[str, Function] = {
    "mulhi": integers.high_product,
    "mul64hi": integers.high_product,
    "mul24": integers.product_24,
    "sad": integers.distance_plus,
    "hadd": partial(integers.average, up=False),
    "rhadd": partial(integers.average, up=True),
}
"""Each has an unsigned twin whose name starts with u."""


def _directed(mode: str) -> dict[str, Function]:
    table: dict[str, Function] = {"double2float": partial(rounded, mode, lambda x: x.to(F32))}
    for name, function in ROUNDED_ONCE.items():
        symbols = ("fmaf", "fma") if name == "fma" else (f"f{name}", f"d{name}")
        table |= dict.fromkeys(symbols, partial(rounded, mode, function))
    for real, real_kind in _REAL_TYPES.items():
        for integer, (kind, signed) in _INTEGER_TYPES.items():
            table[f"{real}2{integer}"] = _to_integer(TO_WHOLE[mode], kind, signed=signed, from_double=real_kind is F64)
            table[f"{integer}2{real}"] = partial(integer_to_real, mode, kind=real_kind, signed=signed)
    return {f"{name}_{mode}": function for name, function in table.items()}


_SYMBOLS: dict[str, Function] = {
    **{name + end: function for name, function in _REAL.items() for end in ("", "f")},
    **{name + end: function for name, function in _CLASSES.items() for end in "fd"},
    **{name + end: function for name, function in _BIT_COUNTS.items() for end in ("", "ll")},
    **{start + name: partial(function, signed=not start) for name, function in _SIGNED.items() for start in ("", "u")},
    **{name: function for mode in MODES for name, function in _directed(mode).items()},
    **{f"fast_{name}f": _REAL[name] for name in ("sin", "cos", "tan", "tanh", "exp", "exp10", "log", "log2", "log10")},
    "fast_powf": lambda x, y: exp2(y * log2(x)),
    "fast_fdividef": _fast_divide,
    "frsqrt_rn": _in_float64(FUNCTIONS["rsqrt"]),
    "rcp64h": lambda x: _high_word(1.0 / _high_word(x)),
    "saturatef": lambda x: (x > 0.0).select(x.at_most(1.0), 0.0),
    "finitef": _is_finite,
    "isfinited": _is_finite,
    "nextafter": _next_after,
    "nextafterf": lambda x, target: _next_after(x.to(F32), target.to(F32)),
    "abs": abs,
    "llabs": abs,
    "byte_perm": lambda low, high, selectors: integers.permute_bytes(low, high, selectors & 0x7777),
    **dict.fromkeys(("float_as_int", "float_as_uint"), lambda x: x.to(F32).view(I32)),
    **dict.fromkeys(("int_as_float", "uint_as_float"), lambda x: x.view(F32)),
    "double_as_longlong": lambda x: x.view(I64),
    "longlong_as_double": lambda x: x.view(F64),
    "double2loint": lambda x: x.view(I64).to(I32),
    "double2hiint": lambda x: (x.view(I64) >> 32).to(I32),
    "hiloint2double": lambda high, low: integers.join([low, high], I64).view(F64),
}


def find_extern(symbol: str) -> Function | None:
    """Floats are passed as reals. The caller converts the result, a real or an integer, to the type that it needs."""
    return _SYMBOLS.get(symbol.removeprefix("__nv_")) if symbol.startswith("__nv_") else None
