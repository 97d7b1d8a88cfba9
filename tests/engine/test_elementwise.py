"""Operators on every type, against NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


def pairs(edges, others):
    """Every pair of eight edge cases, and then random pairs."""
    edges = np.array(edges, others.dtype)
    return np.concatenate([np.repeat(edges, 8), others[0]]), np.concatenate([np.tile(edges, 8), others[1]])


def integer_pairs(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    others = np.random.default_rng(0).integers(low, high, (2, 192), dtype, endpoint=True)
    return pairs([low, low + 1, -1 if low else high // 2 + 1, 0, 1, 7, high - 1, high], others)


def float_pairs(dtype):
    info = ml_dtypes.finfo(dtype)
    others = (np.random.default_rng(0).standard_normal((2, 192)) * 10).astype(dtype)
    return pairs([0.0, -0.0, np.inf, -np.inf, np.nan, info.max, info.smallest_subnormal, -1.5], others)


def comparisons(a, b):
    return {"a < b": a < b, "a <= b": a <= b, "a > b": a > b, "a >= b": a >= b, "a == b": a == b, "a != b": a != b}


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operators_wrap(expect, dtype):
    a, b = integer_pairs(dtype)
    n = b % (8 * a.itemsize)
    expected = {
        "a + b": a + b,
        "a - b": a - b,
        "a * b": a * b,
        "-a": -a,
        "~a": ~a,
        "a & b": a & b,
        "a | b": a | b,
        "a ^ b": a ^ b,
        "a << n": a << n,
        "a >> n": a >> n,
        "tl.abs(a)": np.abs(a),
        "tl.minimum(a, b)": np.minimum(a, b),
        "tl.maximum(a, b)": np.maximum(a, b),
        "tl.where(a % 2 == 0, a, b)": np.where(a % 2 == 0, a, b),
    }
    expect(expected | comparisons(a, b), a=a, b=b, n=n)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_division_truncates(expect, dtype):
    a, b = integer_pairs(dtype)
    b[(b == 0) | (b.astype(object) == -1)] = 3
    remainder = np.fmod(a, b)
    expect({"a // b": (a - remainder) // b, "a % b": remainder, "a // 8": (a - np.fmod(a, 8)) // 8}, a=a, b=b)


def test_undefined_integer_division_does_not_trap(expect):
    a, b = integer_pairs("int32")
    expect({"tl.where(b == 1, a // b + a % b, 0)": np.where(b == 1, a, 0)}, a=a, b=b)


@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_umulhi_is_the_high_half(expect, dtype):
    a, b = integer_pairs(dtype)
    expect({"tl.umulhi(a, b)": (a.astype(object) * b.astype(object) >> 8 * a.itemsize).astype(dtype)}, a=a, b=b)


def test_booleans(expect):
    a, b = np.random.default_rng(0).random((2, 64)) < 0.5
    expected = {"a & b": a & b, "a | b": a | b, "a ^ b": a ^ b, "~a": ~a, "a == b": a == b}
    casts = {"a.to(tl.int32)": a.astype(np.int32), "a.to(tl.float32)": a.astype(np.float32)}
    expect(expected | casts | {"tl.where(a, b, ~b)": a == b}, a=a, b=b)


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_operators_round_once(expect, dtype):
    a, b = float_pairs(dtype)
    expected = {"a + b": a + b, "a - b": a - b, "a * b": a * b, "a / b": a / b, "tl.abs(a)": np.abs(a)}
    expect(expected | comparisons(a, b) | {"tl.where(a < b, a, b)": np.where(a < b, a, b)}, a=a, b=b)


@pytest.mark.parametrize("dtype", FLOATS)
def test_minimum_and_maximum_skip_nan_unless_asked(expect, dtype):
    a, b = float_pairs(dtype)
    b[b == 0] = 2
    expected = {
        "tl.minimum(a, b)": np.fmin(a, b),
        "tl.maximum(a, b)": np.fmax(a, b),
        "tl.minimum(a, b, tl.PropagateNan.ALL)": np.minimum(a, b),
        "tl.maximum(a, b, tl.PropagateNan.ALL)": np.maximum(a, b),
        "tl.clamp(a, -1.0, 2.0)": np.fmin(np.fmax(a, dtype(-1)), dtype(2)),
        "tl.clamp(a, -1.0, 2.0, tl.PropagateNan.ALL)": np.minimum(np.maximum(a, dtype(-1)), dtype(2)),
        "-b": -b,
    }
    expect(expected, a=a, b=b)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exact_functions(expect, dtype):
    a, b = np.random.default_rng(0).standard_normal((2, 128)).astype(dtype) * 10
    expect({"tl.floor(a)": np.floor(a), "tl.ceil(a)": np.ceil(a), "tl.sqrt(a)": np.sqrt(a)}, a=a)
    expect({"a % b": np.fmod(a, b)}, tolerance=1e-5, a=a, b=b)


def test_only_fma_is_fused(expect):
    a, b = np.random.default_rng(0).standard_normal((2, 128)).astype(np.float32)
    c = -(a * b)
    error = (a.astype(np.float64) * b + c).astype(np.float32)
    assert error.any()
    expect({"a * b + c": np.zeros_like(a), "tl.fma(a, b, c)": error}, a=a, b=b, c=c)


@pytest.mark.parametrize("dtype", FLOATS)
def test_constants_take_the_tensors_format(expect, dtype):
    a, _ = float_pairs(dtype)
    expected = {f"a * tl.full((), {value!r}, a.dtype)": a * dtype(value) for value in (0.1, -3.0, 1 / 3, 1234.567)}
    expect(expected | {"a + float('-inf')": a + dtype(-np.inf), "a * float('nan')": a * dtype(np.nan)}, a=a)


@pytest.mark.parametrize("size", [1, 2, 4, 32, 4096])
def test_blocks_of_any_size(expect, size):
    a = np.arange(size, dtype=np.float32)
    expect({"a * 2 + s": a * 2 + 3, f"tl.arange(5, {5 + size})": a.astype(np.int32) + 5}, a=a, s=np.array(3, "f4"))
