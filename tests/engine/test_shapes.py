"""Ops that move elements, against NumPy."""

import itertools

import numpy as np
import pytest


def numbered(*shape, dtype=np.int32):
    return np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape).astype(dtype)


@pytest.mark.parametrize(("shape", "dtype"), [((2, 4, 8), "i1"), ((32, 1, 16), "f2"), ((4, 32, 2), "f8")])
def test_every_permutation(expect, shape, dtype):
    a = numbered(*shape, dtype=dtype)
    expect({f"tl.permute(a, {order})": a.transpose(order) for order in itertools.permutations(range(3))}, a=a)


def test_reshapes_keep_row_major_order(expect):
    a = numbered(16, 32)
    expected = {
        "a.reshape(4, 128)": a.reshape(4, 128),
        "a.T.reshape(2, 64, 4)": a.T.reshape(2, 64, 4),
        "(a.T + 1).reshape(16, 32).T * a.T": (a.T + 1).reshape(16, 32).T * a.T,
        "(a > 100).T": (a > 100).T,
        "tl.expand_dims(a, (0, 2))": a[None, :, None],
    }
    expect(expected, a=a)


@pytest.mark.parametrize(("rows", "columns"), [(2, 4), (64, 2), (16, 64)])
def test_broadcasts(expect, rows, columns):
    a, b = numbered(rows), numbered(columns)
    expected = {
        "a[:, None] * 1000 + b[None, :]": a[:, None] * 1000 + b,
        f"tl.broadcast_to(a[:, None], ({rows}, {columns})).reshape({rows * columns})": np.repeat(a, columns),
        "a[:, None, None] - b[None, :, None] * a[None, None, :]": a[:, None, None] - b[:, None] * a,
    }
    expect(expected, a=a, b=b)


@pytest.mark.parametrize("shape", [(2,), (8, 2), (4, 32, 2)])
def test_join_and_split(expect, shape):
    a = numbered(*shape)
    expected = {
        "tl.join(a, -a)": np.stack([a, -a], -1),
        "tl.interleave(a, -a)": np.stack([a, -a], -1).reshape(*shape[:-1], 4),
        "even": a[..., 0],
        "odd": a[..., 1],
    }
    expect(expected, statements=["even, odd = tl.split(a)"], a=a)


@pytest.mark.filterwarnings("ignore:tl.cat")
def test_cat_keeps_every_element(expect):
    a = numbered(32)
    expect({"tl.sort(tl.cat(a, a + 32, can_reorder=True))": np.arange(64, dtype=np.int32)}, a=a)


def test_flip(expect):
    a = numbered(4, 16)
    expect({"tl.flip(a, 0)": a[::-1], "tl.flip(a, 1)": a[:, ::-1]}, a=a)


def test_gather(expect):
    a, random = numbered(8, 32, dtype=np.float32), np.random.default_rng(1)
    rows, columns = random.integers(0, 8, (16, 32), np.int32), random.integers(0, 32, (8, 4), np.int64)
    expected = {
        "tl.gather(a, rows, 0)": np.take_along_axis(a, rows, 0),
        "tl.gather(a, columns, 1)": np.take_along_axis(a, columns, 1),
    }
    expect(expected, a=a, rows=rows, columns=columns)


@pytest.mark.parametrize(("shape", "dtype"), [((64,), "f4"), ((4, 16), "i4")])
def test_sort(expect, shape, dtype):
    a = numbered(*shape, dtype=dtype) - 20
    expect({"tl.sort(a)": np.sort(a), "tl.sort(a, descending=True)": np.sort(a)[..., ::-1]}, a=a)


def test_histogram(expect):
    a = np.random.default_rng(0).integers(0, 32, 256, np.int32)
    expected = {
        "tl.histogram(a, 32)": np.bincount(a, minlength=32),
        "tl.histogram(a, 32, mask=a % 3 == 0)": np.bincount(a[a % 3 == 0], minlength=32),
    }
    expect(expected, a=a)
