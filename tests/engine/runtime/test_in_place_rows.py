"""A kernel reads and writes long rows where they lie. It must never be able to tell that from a copy."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import kassay
from kassay.engine import EngineOptions, running

BLOCK = 64


@pytest.fixture(params=[False, True], ids=["unchecked", "checked"])
def engine(request):
    with running(EngineOptions(checks=request.param)) as session:
        yield session


def roomy(*shape):
    """With room after it, since the last elements of a storage are always copied."""
    count = int(np.prod(shape))
    return torch.arange(count + 256, dtype=torch.float32)[:count].view(shape)


@triton.jit
def overwrite_after_load(source, alias, out, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    before = tl.load(source + offsets)
    tl.store(alias + offsets, -1.0)
    tl.store(out + offsets, before)


@pytest.mark.parametrize("alias", [lambda x: x, lambda x: torch.from_numpy(x.numpy())], ids=["same", "another storage"])
def test_a_loaded_value_does_not_change_with_the_memory(engine, alias):
    source, out = roomy(BLOCK), torch.zeros(BLOCK)
    overwrite_after_load[(1,)](source, alias(source), out, BLOCK)
    assert (out.tolist(), source.tolist()) == (list(range(BLOCK)), [-1] * BLOCK)


@triton.jit
def reshaped(x, transposed, odd, sums, BLOCK: tl.constexpr):
    rows, columns = tl.arange(0, BLOCK)[:, None], tl.arange(0, BLOCK)[None, :]
    tile = tl.load(x + rows * 100 + columns)
    tl.store(transposed + rows * BLOCK + columns, tile.T)
    tl.store(
        odd + rows * (BLOCK // 2) + tl.arange(0, BLOCK // 2)[None, :], tile.reshape(BLOCK, BLOCK // 2, 2).split()[1]
    )
    tl.store(sums + tl.arange(0, BLOCK), tl.sum(tile, 0))


def test_rows_that_lie_apart_can_be_read_in_any_order(engine):
    x = roomy(BLOCK, 100)
    transposed, odd, sums = torch.empty(BLOCK, BLOCK), torch.empty(BLOCK, BLOCK // 2), torch.empty(BLOCK)
    reshaped[(1,)](x, transposed, odd, sums, BLOCK)
    tile = x[:, :BLOCK]
    assert all(map(torch.equal, (transposed, odd, sums), (tile.T, tile[:, 1::2], tile.sum(0))))


@triton.jit
def sparse_copy(x, out, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(out + offsets, tl.load(x + offsets, offsets % 3 != 0, other=7), (offsets % 5 != 0) | (offsets > 40))


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32, torch.int64], ids=str)
def test_masked_off_lanes_are_neither_read_nor_written(engine, dtype):
    x, out = torch.arange(4 * BLOCK).to(dtype), torch.full((4 * BLOCK,), 99, dtype=dtype)
    sparse_copy[(1,)](x, out, BLOCK)
    expected = [(i if i % 3 else 7) if i % 5 or i > 40 else 99 for i in range(BLOCK)]
    assert out.tolist() == expected + [99] * 3 * BLOCK


@triton.jit
def bounded_load(x, out, start, limit, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(out + offsets, tl.load(x + offsets, start + offsets > limit))


@pytest.mark.parametrize(("start", "limit", "masked"), [(5, 4, False), (5, 5, True), (2**31 - 9, -(2**31) + 5, True)])
def test_a_masked_lane_is_seen_even_where_the_offsets_wrap_between_true_ends(engine, start, limit, masked):
    bounded_load[(1,)](roomy(BLOCK), torch.empty(BLOCK), start, limit, BLOCK)
    assert bool(engine.undefined_loads) == masked


@triton.jit
def reinterpret(x, bits, out, BLOCK: tl.constexpr):
    for step in range(2):
        pointers = (x if step == 0 else bits.to(x.dtype)) + tl.arange(0, BLOCK)
        tl.store(out + step * BLOCK + tl.arange(0, BLOCK), tl.load(pointers))


def test_memory_with_no_shadow_does_not_borrow_that_of_an_earlier_load():
    with kassay.emulate(arithmetic="wide"):
        x, out = torch.ones(BLOCK) / 3, torch.empty(2, BLOCK)
        reinterpret[(1,)](x, x.view(torch.int32).clone(), out, BLOCK)
    assert kassay.wide_values(out)[:, 0].tolist() == [1 / 3, float(np.float32(1 / 3))]
