"""Atomics across lanes and programs, against NumPy's unbuffered ops."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

pytestmark = pytest.mark.usefixtures("engine")
ARITHMETIC = {"add": np.add, "max": np.maximum, "min": np.minimum}
BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64", "float32", "float64"])
def test_colliding_updates_all_take_effect(load_source, dtype):
    operations, random = ARITHMETIC | (BITWISE if "int" in dtype else {}), np.random.default_rng(0)
    lines = [
        "@triton.jit\ndef update(bins, places, values):",
        "offsets = tl.program_id(0) * 32 + tl.arange(0, 32)",
        "place, value = tl.load(places + offsets), tl.load(values + offsets)",
        *(f"tl.atomic_{name}(bins + {16 * row} + place, value, place < 14)" for row, name in enumerate(operations)),
    ]
    bins = random.integers(-99, 99, (len(operations), 16)).astype(dtype)
    places, values = random.integers(0, 16, 128), random.integers(-99, 99, 128).astype(dtype)
    expected = bins.copy()
    for row, operation in zip(expected, operations.values(), strict=True):
        operation.at(row, places[places < 14], values[places < 14])
    load_source("\n    ".join(lines)).update[(4,)](*map(torch.from_numpy, (bins, places, values)))
    np.testing.assert_array_equal(bins, expected)


@pytest.mark.parametrize(("dtype", "limit"), [(torch.float16, 2048), (torch.bfloat16, 256), (torch.float32, 3000)])
def test_each_addition_rounds_to_the_tensors_format(dtype, limit):
    @triton.jit
    def count(total):
        tl.atomic_add(total, 1.0, sem="relaxed")

    total = torch.zeros(1, dtype=dtype)
    count[(3000,)](total)
    assert total.item() == limit


def test_the_old_value_is_returned():
    @triton.jit
    def take_tickets(counter, tickets):
        offsets = tl.arange(0, 8)
        tl.store(tickets + tl.program_id(0) * 8 + offsets, tl.atomic_add(counter + offsets * 0, 1))

    tickets = torch.zeros(400, dtype=torch.int32)
    take_tickets[(50,)](torch.zeros(1, dtype=torch.int32), tickets)
    assert sorted(tickets.tolist()) == list(range(400))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float32])
def test_exchange_and_compare(dtype):
    @triton.jit
    def exchange(cells, old):
        offsets = tl.arange(0, 4)
        two = tl.full((4,), 2, cells.dtype.element_ty)
        tl.store(old + offsets, tl.atomic_cas(cells + offsets, two, two * 10))
        tl.store(old + 4 + offsets, tl.atomic_xchg(cells + 4 + offsets, two))

    cells, old = torch.arange(8, dtype=dtype), torch.zeros(8, dtype=dtype)
    exchange[(1,)](cells, old)
    assert cells.tolist() == [0, 1, 20, 3, 2, 2, 2, 2]
    assert old.tolist() == list(range(8))


def test_a_lock_orders_plain_updates():
    @triton.jit
    def locked_add(lock, total):
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(total, tl.load(total) + tl.program_id(0))
        tl.debug_barrier()
        tl.atomic_xchg(lock, 0)

    total = torch.zeros(1, dtype=torch.int32)
    locked_add[(20,)](torch.zeros(1, dtype=torch.int32), total)
    assert total.item() == sum(range(20))


def test_a_program_can_wait_for_a_later_one():
    @triton.jit
    def relay(ready, values):
        place = tl.program_id(0)
        while tl.atomic_add(ready + place + 1, 0) == 0:
            pass
        tl.store(values + place, tl.load(values + place + 1) * 2)
        tl.atomic_xchg(ready + place, 1)

    values = torch.tensor([0, 0, 0, 0, 1], dtype=torch.int32)
    relay[(4,)](values.clone(), values)
    assert values.tolist() == [16, 8, 4, 2, 1]
