"""Matrix products, against float64 and exact integers."""

import ml_dtypes
import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import kassay
from kassay.engine import EngineOptions, running

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def tf32(a):
    return (a.view(np.int32) & -(2**13)).view(np.float32)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_narrow_operands_accumulate_in_float32(expect, dtype):
    a, b, c = normal(32, 64, dtype=dtype), normal(64, 16, dtype=dtype), normal(32, 16)
    expected = {"tl.dot(a, b)": product(a, b), "tl.dot(a, b, c)": product(a, b) + c, "tl.dot(a, a.T)": product(a, a.T)}
    expect(expected, tolerance=2e-5, a=a, b=b, c=c)


@pytest.mark.parametrize(("m", "k", "n"), [(1, 16, 2), (16, 16, 16), (4, 128, 64), (128, 32, 8)])
def test_float32_operands_are_truncated_to_tf32_by_default(expect, m, k, n):
    a, b = normal(m, k), normal(k, n)
    expected = {f"tl.dot(a, b, input_precision={name!r})": product(a, b) for name in ("ieee", "tf32x3")}
    expect(expected | {"tl.dot(a, b)": product(tf32(a), tf32(b))}, tolerance=2e-5, a=a, b=b)


def test_tf32_can_be_switched_off(expect):
    a, b = normal(16, 32), normal(32, 16)
    with running(EngineOptions(tf32=False)):
        expect({"tl.dot(a, b)": product(a, b)}, tolerance=1e-5, a=a, b=b)


def test_float64(expect):
    a, b = normal(16, 32, dtype=np.float64), normal(32, 16, dtype=np.float64)
    expect({"tl.dot(a, b, out_dtype=tl.float64)": a @ b}, tolerance=1e-13, a=a, b=b)


def test_float16_results(expect):
    a, b = np.random.default_rng(0).integers(-4, 5, (2, 32, 32)).astype(np.float16)
    expect({"tl.dot(a, b, out_dtype=tl.float16) + 0.0": product(a, b) + 0.0}, a=a, b=b)


def test_int8_is_exact(expect):
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 64, 64), np.int8)
    c = np.full((64, 64), 2**30 + 1, np.int32)
    exact = a.astype(np.int32) @ b.astype(np.int32)
    expect({"tl.dot(a, b)": exact, "tl.dot(a, b, c, out_dtype=tl.int32)": exact + c}, a=a, b=b, c=c)


def test_batches(expect):
    a, b = normal(4, 16, 32, dtype=np.float16), normal(4, 32, 16, dtype=np.float16)
    expect({"tl.dot(a, b)": product(a, b)}, tolerance=1e-5, a=a, b=b)


def test_zero_times_infinity_is_nan(expect):
    a, b = np.zeros((16, 16), np.float16), np.ones((16, 16), np.float16)
    b[3, 5] = np.inf
    expect({"tl.dot(a, b)": product(a, b)}, a=a, b=b)


def microscaled(format, rows, seed):
    """The stored elements, the scales and the values of a matrix with 64 columns."""
    random = np.random.default_rng(seed)
    scales = random.integers(124, 130, (rows, 2), np.uint8)
    if format == "e2m1":
        codes = random.integers(0, 16, (rows, 64), np.uint8)
        stored, values = codes[:, ::2] | codes[:, 1::2] << 4, E2M1[codes]
    else:
        dtype = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}[format]
        values = random.standard_normal((rows, 64)).astype(dtype)
        stored = values.view(np.uint8)
    return stored, scales, values.astype(np.float64) * np.repeat(2.0 ** (scales - 127.0), 32, 1)


@pytest.mark.parametrize(("left", "right"), [("e4m3", "e5m2"), ("e2m1", "e4m3"), ("e2m1", "e2m1")])
def test_scaled(expect, left, right):
    (a, a_scale, a_values), (b, b_scale, b_values) = microscaled(left, 32, 0), microscaled(right, 16, 1)
    expected = {f"tl.dot_scaled(a, a_scale, {left!r}, b, b_scale, {right!r})": a_values @ b_values.T}
    expect(expected, tolerance=1e-4, a=a, a_scale=a_scale, b=b.T, b_scale=b_scale)


def test_scaled_with_a_plain_operand(expect):
    (a, a_scale, values), b = microscaled("e2m1", 32, 0), normal(64, 16, dtype=ml_dtypes.bfloat16)
    expected = {"tl.dot_scaled(a, a_scale, 'e2m1', b, None, 'bf16')": product(values, b)}
    expect(expected, tolerance=1e-4, a=a, a_scale=a_scale, b=b)


@triton.jit
def scaled_matmul(a, b, out, m, n, k, BLOCK: tl.constexpr):
    inner = tl.arange(0, BLOCK)
    rows, columns = tl.program_id(0) * BLOCK + inner[:, None], tl.program_id(1) * BLOCK + inner[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, k, BLOCK):
        across, down = start + inner[None, :], start + inner[:, None]
        left = tl.load(a + rows * k + across, (rows < m) & (across < k), 0.0)
        right = tl.load(b + down * n + columns, (down < k) & (columns < n), 0.0)
        total = tl.dot(left, right, total)
    tl.store(out + rows * n + columns, (total * 0.1).to(tl.bfloat16), (rows < m) & (columns < n))


@pytest.mark.parametrize(("arithmetic", "tolerance"), [("native", 2**-8), ("wide", 1e-13)])
def test_a_tiled_bfloat16_matmul(arithmetic, tolerance):
    a, b = (torch.from_numpy(normal(*shape)).bfloat16() for shape in ((50, 70), (70, 40)))
    expected = a.double() @ b.double() * 0.1
    with kassay.emulate(arithmetic=arithmetic):
        out = torch.empty(50, 40, dtype=torch.bfloat16, device="cuda")
        scaled_matmul[(2, 2)](a.cuda(), b.cuda(), out, 50, 40, 70, 32)
        actual = kassay.wide_values(out).cpu()
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)
