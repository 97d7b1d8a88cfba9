"""Casts by NVIDIA's rules, from every 8- and 16-bit pattern and from the hard cases of wider types."""

import math

import ml_dtypes
import numpy as np
import pytest

FLOAT8 = {"float8e4nv": ml_dtypes.float8_e4m3fn, "float8e5": ml_dtypes.float8_e5m2}
FLOATS = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16, "float32": np.float32, "float64": np.float64}
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def patterns(dtype):
    dtype = np.dtype(dtype)
    if dtype.itemsize <= 2:
        return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)
    random = np.random.default_rng(0)
    bits = np.frombuffer(random.bytes(4096 * dtype.itemsize), dtype)
    if dtype.kind != "f":
        return bits >> random.integers(0, 8 * dtype.itemsize, 4096).astype(dtype)
    # Numbers of few digits include the narrow formats' ties.
    short = np.ldexp(random.integers(-4096, 4096, 4096) >> random.integers(0, 10, 4096), random.integers(-30, 56, 4096))
    short[:8] = [np.inf, -np.inf, np.nan, -0.0, 2.0**31, -(2.0**31), 2.0**63, 2.0**64]
    short = short.astype(dtype)
    return np.concatenate([bits, short, np.nextafter(short, dtype.type(np.inf)), np.nextafter(short, dtype.type(0))])


def rounded(numbers, dtype):
    """To nearest even in one step. ml_dtypes goes through float32, and so rounds twice."""
    info, numbers = ml_dtypes.finfo(dtype), numbers.astype(np.longdouble)
    spacing = np.maximum(np.frexp(numbers)[1] - 1, info.minexp) - info.nmant
    return np.ldexp(np.rint(np.ldexp(numbers, -spacing)), spacing).astype(np.float64).astype(dtype)


def saturated(numbers, dtype):
    largest = float(ml_dtypes.finfo(dtype).max)
    return rounded(np.clip(numbers.astype(np.float64), -largest, largest), dtype)


def truncated(numbers, dtype):
    """As PTX's `cvt`: NaN gives the top bit if either type has 64 bits, else 0. 8 bits are the low byte of 16."""
    info = np.iinfo(dtype.replace("8", "16"))
    nan = (info.min or 2 ** (info.bits - 1)) if 8 in (numbers.itemsize, info.dtype.itemsize) else 0
    floats = numbers.astype(np.float64).tolist()
    whole = [nan if math.isnan(x) else int(min(max(x, info.min), info.max)) for x in floats]
    return np.array(whole, info.dtype).astype(dtype)


@pytest.mark.parametrize("source", FLOATS)
def test_floats_round_to_nearest_even(expect, source):
    a = patterns(FLOATS[source])
    expect({f"a.to(tl.{name})": rounded(a.astype(np.float64), dtype) for name, dtype in FLOATS.items()}, a=a)


@pytest.mark.parametrize("source", ["float16", "bfloat16", "float32"])
def test_float8_saturates(expect, source):
    a = patterns(FLOATS[source])
    expect({f"a.to(tl.{name})": saturated(a, dtype) for name, dtype in FLOAT8.items()}, a=a)


@pytest.mark.parametrize("source", FLOAT8)
def test_float8_widens_exactly(expect, source):
    a = patterns(FLOAT8[source])
    names = ("float16", "bfloat16", "float32")
    expect({f"a.to(tl.{name})": a.astype(np.float32).astype(FLOATS[name]) for name in names}, a=a)


@pytest.mark.parametrize("target", ["float16", "bfloat16"])
def test_rounding_toward_zero(expect, target):
    a = patterns(np.float32)
    nearest = a.astype(FLOATS[target])
    too_large = np.abs(nearest.astype(np.float32)) > np.abs(a)
    expected = (nearest.view(np.uint16) - too_large).view(nearest.dtype)
    expect({f"a.to(tl.{target}, fp_downcast_rounding='rtz')": expected}, a=a)


@pytest.mark.parametrize("source", FLOATS)
def test_floats_truncate_and_saturate_to_integers(expect, source):
    a = patterns(FLOATS[source])
    expected = {f"a.to(tl.{name})": truncated(a, name) for name in INTEGERS}
    expect(expected | {"a.to(tl.int1)": a.astype(np.float64) != 0}, a=a)


@pytest.mark.parametrize("source", INTEGERS)
def test_integers_wrap_or_round(expect, source):
    a = patterns(source)
    expected = {f"a.to(tl.{name})": a.astype(name) for name in INTEGERS}
    expected |= {f"a.to(tl.{name})": rounded(a, dtype) for name, dtype in FLOATS.items()}
    # Triton itself goes to bfloat16 through float32.
    expected["a.to(tl.bfloat16)"] = rounded(rounded(a, np.float32), ml_dtypes.bfloat16)
    expect(expected | {"a.to(tl.int1)": a != 0}, a=a)


@pytest.mark.parametrize(("name", "dtype"), (FLOAT8 | FLOATS).items())
def test_bitcasts_and_copies_keep_every_bit(expect, name, dtype):
    a = patterns(dtype)
    bits, integer = a.view(f"i{a.itemsize}"), f"tl.int{8 * a.itemsize}"
    expected = {
        f"a.to({integer}, bitcast=True)": bits,
        f"bits.to(tl.{name}, bitcast=True)": a,
        f"bits.to(tl.{name}, bitcast=True).to({integer}, bitcast=True)": bits,
    }
    expect(expected, a=a, bits=bits)
