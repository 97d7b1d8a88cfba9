import ctypes
import math
import re
from fractions import Fraction
from pathlib import Path

import mpmath
import numpy as np
import pytest
import torch
from triton.language.extra.cuda import libdevice

from kassay.engine.codegen.library.libdevice import find_extern

RANDOM = np.random.default_rng(0)
EDGES = [0.0, -0.0, 1.0, -1.0, 2.0, 0.5, np.inf, -np.inf, np.nan]
REALS = np.concatenate([RANDOM.uniform(-1, 1, 200), RANDOM.uniform(-30, 30, 200), 10.0 ** -np.arange(1, 37), EDGES])


def extern(name):
    return find_extern(f"__nv_{name}")


def from_torch(function):
    return lambda x: function(torch.from_numpy(x)).numpy()


def test_every_symbol_that_triton_names_is_known():
    symbols = set(re.findall(r"__nv_\w+", Path(libdevice.__file__).read_text()))
    assert len(symbols) > 250
    assert [symbol for symbol in symbols if find_extern(symbol) is None] == []
    assert find_extern("__nv_nothing") is None
    assert find_extern("exp") is None


UNARY = {
    **{name: getattr(np, name) for name in ("acos", "asinh", "atanh", "cbrt", "expm1", "log1p", "rint", "tan", "fabs")},
    **{name: from_torch(getattr(torch.special, name)) for name in ("erfc", "erfcx", "erfinv")},
    "normcdf": np.vectorize(lambda x: math.erfc(-x / math.sqrt(2)) / 2),
    "normcdfinv": from_torch(torch.special.ndtri),
    "erfcinv": lambda x: from_torch(torch.special.ndtri)(x / 2) / -math.sqrt(2),
    "cyl_bessel_i0": lambda x: np.where(np.isinf(x), np.inf, from_torch(torch.special.i0)(x)),
    "cyl_bessel_i1": lambda x: np.where(np.isinf(x), x, from_torch(torch.special.i1)(x)),
    "sinpi": np.vectorize(lambda x: float(mpmath.sinpi(x))),
    "cospi": np.vectorize(lambda x: float(mpmath.cospi(x))),
    "exp10": lambda x: 10.0**x,
    "rcbrt": lambda x: 1 / np.cbrt(x),
}


@pytest.mark.parametrize(("end", "dtype", "tolerance"), [("f", np.float32, 2e-7), ("", np.float64, 1e-12)])
@pytest.mark.parametrize("name", UNARY)
def test_function_of_one_real(apply, name, end, dtype, tolerance):
    x = REALS.astype(dtype)
    expected = UNARY[name](x.astype(np.float64)).astype(dtype)
    np.testing.assert_allclose(apply(extern(name + end), x), expected, rtol=tolerance, atol=1e-44)


@pytest.mark.parametrize("name", ["atan2", "copysign", "fmod", "hypot", "nextafter", "pow"])
def test_function_of_two_reals(apply, name):
    x, y = (side.ravel().astype(np.float32) for side in np.meshgrid(REALS[-60:], REALS[-60:]))
    expected = np.nextafter(x, y) if name == "nextafter" else getattr(np, name)(x.astype(float), y).astype(np.float32)
    np.testing.assert_array_equal(apply(extern(name + "f"), x, y), expected)


def test_functions_with_an_integer_operand(apply):
    x, n = np.float32([1.5, -3, 0.25, 7]), np.int32([3, 2, 140, 0])
    np.testing.assert_array_equal(apply(extern("ldexpf"), x, n), np.ldexp(x, n))
    np.testing.assert_array_equal(apply(extern("powif"), x, n), x ** n.astype(np.float32))
    expected = [float(mpmath.besselj(int(order), float(real))) for order, real in zip(n, x, strict=True)]
    np.testing.assert_allclose(apply(extern("jnf"), n, x), expected, rtol=1e-6, atol=1e-44)
    assert apply(extern("ilogbf"), np.float32([0, np.nan, np.inf, 0.3])).tolist() == [-(2**31)] * 2 + [2**31 - 1, -2]


def round_exactly(exact, dtype, mode):
    nearest = dtype(float(exact))
    if mode == "rz":
        mode = "rd" if exact > 0 else "ru"
    if mode == "rd" and Fraction(float(nearest)) > exact:
        return np.nextafter(nearest, dtype(-np.inf))
    return np.nextafter(nearest, dtype(np.inf)) if mode == "ru" and Fraction(float(nearest)) < exact else nearest


@pytest.mark.parametrize("mode", ["rn", "rz", "ru", "rd"])
@pytest.mark.parametrize(
    ("name", "dtypes", "result", "exact"),
    [
        ("fadd", [np.float32] * 2, np.float32, lambda x, y: x + y),
        ("dmul", [np.float64] * 2, np.float64, lambda x, y: x * y),
        ("fdiv", [np.float32] * 2, np.float32, lambda x, y: x / y),
        ("drcp", [np.float64], np.float64, lambda x: 1 / x),
        ("fma", [np.float64] * 3, np.float64, lambda x, y, z: x * y + z),
        ("double2float", [np.float64], np.float32, lambda x: x),
        ("int2float", [np.int32], np.float32, lambda x: x),
        ("ull2double", [np.uint64], np.float64, lambda x: x),
    ],
)
def test_directed_rounding(apply, name, dtypes, result, exact, mode):
    operands = [
        RANDOM.normal(size=64).astype(dtype)
        if np.issubdtype(dtype, np.floating)
        else np.frombuffer(RANDOM.bytes(512), dtype)
        for dtype in dtypes
    ]
    rows = zip(*(operand.tolist() for operand in operands), strict=True)
    expected = [round_exactly(exact(*map(Fraction, row)), result, mode) for row in rows]
    np.testing.assert_array_equal(apply(extern(f"{name}_{mode}"), *operands), expected)
    assert ctypes.CDLL(None).fegetround() == 0


def test_conversions_to_integers_round_and_saturate(apply):
    x = np.float32([2.5, -2.5, 3.5, 1e20, -1e20, np.nan])
    assert apply(extern("float2int_rn"), x).tolist() == [2, -2, 4, 2**31 - 1, -(2**31), 0]
    assert apply(extern("float2uint_ru"), x).view(np.uint32).tolist() == [3, 0, 4, 2**32 - 1, 0, 0]
    assert apply(extern("llroundf"), x).tolist() == [3, -3, 4, 2**63 - 1, -(2**63), -(2**63)]


@pytest.mark.parametrize(
    ("name", "dtype", "oracle"),
    [
        ("clzll", np.uint64, lambda x: 64 - x.bit_length()),
        ("ffs", np.uint32, lambda x: (x & -x).bit_length()),
        ("popc", np.uint32, lambda x: x.bit_count()),
        ("brev", np.uint32, lambda x: int(f"{x:032b}"[::-1], 2)),
        ("mulhi", np.int32, lambda x, y: x * y >> 32),
        ("mul64hi", np.int64, lambda x, y: x * y >> 64),
        ("umul64hi", np.uint64, lambda x, y: x * y >> 64),
        ("umul24", np.uint32, lambda x, y: (x % 2**24) * (y % 2**24) % 2**32),
        ("hadd", np.int32, lambda x, y: (x + y) >> 1),
        ("urhadd", np.uint32, lambda x, y: (x + y + 1) >> 1),
        ("usad", np.uint32, lambda x, y, z: (abs(x - y) + z) % 2**32),
        (
            "byte_perm",
            np.uint32,
            lambda x, y, s: sum(((y << 32 | x) >> 8 * (s >> 4 * i & 7) & 255) << 8 * i for i in range(4)),
        ),
    ],
)
def test_integer_function(apply, name, dtype, oracle):
    operands = [np.frombuffer(bytes(8) + RANDOM.bytes(512), dtype) for _ in range(oracle.__code__.co_argcount)]
    expected = list(map(oracle, *(operand.tolist() for operand in operands)))
    assert apply(extern(name), *operands).astype(dtype).tolist() == expected


def test_float32_symbols_keep_wide_operands_wide_unless_they_read_bits(apply):
    x = np.float64([0.1, 0.7])
    np.testing.assert_allclose(apply(extern("expm1f"), x), np.expm1(x), rtol=1e-15)
    np.testing.assert_array_equal(apply(extern("float_as_int"), x), x.astype(np.float32).view(np.int32))
