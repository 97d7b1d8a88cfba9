"""Reductions and scans on every axis, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

SHAPES = [(1,), (4,), (1024,), (2, 64), (64, 2), (4, 8, 16)]
AXES = [(shape, axis) for shape in SHAPES for axis in range(len(shape))]
COMBINERS = """
@triton.jit
def compose(scale, shift, next_scale, next_shift):
    return scale * next_scale, shift * next_scale + next_shift

@triton.jit
def summarise(low, total, other_low, other_total):
    if other_low < low:
        low = other_low
    return low, total + other_total
"""


def integers(shape, dtype=np.int32, seed=0):
    return np.random.default_rng(seed).integers(-9, 9, shape).astype(dtype)


def recurrence(scales, shifts, axis):
    state, states = 0, []
    for scale, shift in zip(np.moveaxis(scales, axis, 0), np.moveaxis(shifts, axis, 0), strict=True):
        states.append(state := state * scale + shift)
    return np.stack(states, axis)


@pytest.mark.parametrize(("shape", "axis"), AXES)
def test_reductions(expect, shape, axis):
    a, b = integers(shape), integers(shape, np.float32, seed=1)
    expected = {
        f"tl.sum(a, {axis})": a.sum(axis),
        f"b - tl.max(b, {axis}, keep_dims=True)": b - b.max(axis, keepdims=True),
        f"tl.argmax(b, {axis})": b.argmax(axis),
        f"tl.xor_sum(a, {axis})": np.bitwise_xor.reduce(a, axis),
        "tl.sum(a)": a.sum(),
        "low": a.min(axis),
        "total": b.sum(axis),
    }
    expect(expected, functions=COMBINERS, statements=[f"low, total = tl.reduce((a, b), {axis}, summarise)"], a=a, b=b)


@pytest.mark.parametrize(("shape", "axis"), AXES)
def test_scans_keep_the_operands_in_order(expect, shape, axis):
    a, b = integers(shape) | 1, integers(shape, seed=1)
    statements = [
        f"_, forward = tl.associative_scan((a, b), {axis}, compose)",
        f"_, backward = tl.associative_scan((a, b), {axis}, compose, reverse=True)",
    ]
    expected = {
        f"tl.cumsum(b.to(tl.float32), {axis})": b.cumsum(axis).astype(np.float32),
        "forward": recurrence(a, b, axis),
        "backward": np.flip(recurrence(np.flip(a, axis), np.flip(b, axis), axis), axis),
    }
    expect(expected, functions=COMBINERS, statements=statements, a=a, b=b)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u4", "i8", "f2", ml_dtypes.bfloat16, "f8"])
def test_every_type_reduces(expect, dtype):
    a = integers((8, 16), dtype)
    expected = {
        "tl.sum(a, 1)": a.sum(1, dtype),
        "tl.min(a, 0)": a.min(0),
        "tl.argmin(a, 1)": a.argmin(1),
        "tl.cumsum(a, 0)": a.cumsum(0, dtype),
    }
    expect(expected, a=a)


def test_maximum_skips_nan_and_sum_keeps_it(expect):
    a = integers((4, 32), np.float32)
    a[0, 5], a[1, 0], a[2] = np.nan, np.inf, -np.inf
    expect({"tl.max(a, 1)": np.nanmax(a, 1), "tl.sum(a, 1)": a.sum(1)}, a=a)


def test_a_long_sum_is_as_accurate_as_a_tree(expect):
    a = np.full(2**15, 0.1, np.float32)
    expect({"tl.sum(a)": np.float32(a.sum(dtype=np.float64))}, tolerance=1e-5, a=a)


def test_a_broadcast_operand_counts_each_copy(expect):
    a, spread = integers(16), "tl.broadcast_to(a[None, :], (8, 16))"
    copies = np.tile(a, (8, 1))
    expected = {f"tl.sum({spread}, {axis})": copies.sum(axis) for axis in (0, 1)}
    expect(expected | {f"tl.cumsum({spread}, {axis})": copies.cumsum(axis) for axis in (0, 1)}, a=a)
