import mmap

import pytest
import torch
import triton
import triton.language as tl

from kassay.engine import EngineOptions, running
from kassay.errors import KernelError


@triton.jit
def copy(x, y, shift, step, n, m, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + i * step + shift, mask=i < n, other=0)
    tl.store(y + i, value, mask=i < m)


@triton.jit
def fill_rows(y, stride, WIDTH: tl.constexpr):
    tl.store(y + tl.program_id(0) * stride + tl.arange(0, WIDTH), 1)


@triton.jit
def fill_rows_wide(y, stride, WIDTH: tl.constexpr):
    tl.store(y + tl.program_id(0).to(tl.int64) * stride + tl.arange(0, WIDTH), 1)


@triton.jit
def fill_row(y, row, stride, WIDTH: tl.constexpr):
    start = tl.load(row) * stride
    tl.store(y + start + tl.arange(0, WIDTH), 1)


@triton.jit
def follow(table, y, n: tl.constexpr):
    x = tl.load(table).to(tl.pointer_type(tl.float32))
    tl.store(y + tl.arange(0, n), tl.load(x + tl.arange(0, n)))


@triton.jit
def count(y, where):
    tl.atomic_add(y + where, 1)


@triton.jit
def total(x, y, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(y, tl.sum(tl.load(x + i, mask=i < n)))


def test_a_store_past_the_end_names_line_tensor_elements_and_program(fault):
    finding, lines = fault(lambda: copy[(4,)](torch.ones(128), torch.zeros(100), 0, 1, 128, 110, BLOCK=32))
    assert (finding.kind, finding.verdict) == ("out-of-bounds", "unsafe")
    assert "stores to elements 100-109 of y, which has 100 (program 3)" in finding.message
    assert lines == ["tl.store(y + i, value, mask=i < m)"]


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(("shift", "step", "text"), [(-1, 1, "element -1 "), (1, 1, "element 64 "), (0, 2, "64-126")])
def test_a_load_one_element_outside_is_caught(fault, dtype, shift, step, text):
    x, y = torch.ones(64, dtype=dtype), torch.zeros(64, dtype=dtype)
    finding, _ = fault(lambda: copy[(1,)](x, y, shift, step, 64, 64, BLOCK=64))
    assert text in finding.message
    assert not y.any()


def test_bounds_hold_with_checks_off_and_nothing_beyond_is_written():
    memory = bytearray(1024)
    y = torch.frombuffer(memory, dtype=torch.float32, count=100)
    with running(EngineOptions(checks=False)), pytest.raises(KernelError, match="elements 100-127 of y"):
        copy[(1,)](torch.ones(128), y, 0, 1, 128, 128, BLOCK=128)
    assert not any(memory[400:])


def test_masked_lanes_may_point_anywhere(session):
    y = torch.ones(3)
    copy[(2,)](torch.empty(0), y, 2**30, 1000, 0, 3, BLOCK=64)
    assert not y.any()


def test_an_atomic_is_bounds_checked(fault):
    finding, _ = fault(lambda: count[(1,)](torch.zeros(4, dtype=torch.int32), 4))
    assert "atomically updates element 4 of y" in finding.message


def test_a_pointer_made_from_an_address_is_checked_against_its_tensor(fault):
    x, y = torch.arange(8.0), torch.zeros(16)
    table = torch.tensor([x.data_ptr()])
    follow[(1,)](table, y, 8)
    assert torch.equal(y[:8], x)
    assert "elements 8-15" in fault(lambda: follow[(1,)](table, y, 16))[0].message


def test_an_address_of_no_tensor_is_never_read(fault):
    assert "belongs to no tensor" in fault(lambda: follow[(1,)](torch.tensor([64]), torch.zeros(8), 8))[0].message


@pytest.mark.parametrize("columns", [slice(0, 12), slice(0, 32, 2)])
def test_a_store_between_the_rows_of_a_view_is_caught(fault, columns):
    whole = torch.zeros(4, 32)
    finding, _ = fault(lambda: fill_rows[(4,)](whole[:, columns], 32, 16))
    assert (finding.kind, finding.verdict) == ("store-outside-view", "unsafe")


def test_a_store_past_a_slice_is_caught(fault):
    whole = torch.zeros(64)
    finding, _ = fault(lambda: fill_rows[(1,)](whole[8:20], 0, 16))
    assert "elements 12-15" in finding.message
    assert not whole[20:].any()


def test_stores_inside_a_view_pass(session):
    whole = torch.zeros(4, 40)
    fill_rows[(4,)](whole[:, 8:40], 40, 32)
    assert whole.sum() == 128


def sparse_bytes(count):
    return torch.frombuffer(mmap.mmap(-1, count), dtype=torch.uint8)


@pytest.mark.parametrize("row", [2, 4])
def test_an_offset_that_overflows_is_unsafe_even_if_it_wraps_to_a_valid_place(fault, row):
    y = sparse_bytes(2**32 + 64)
    fill_row[(1,)](y, torch.tensor([1], dtype=torch.int32), 2**30, 16)
    finding, lines = fault(lambda: fill_row[(1,)](y, torch.tensor([row], dtype=torch.int32), 2**30, 16))
    assert (finding.kind, finding.verdict) == ("offset-overflow", "unsafe")
    assert lines[0] == "start = tl.load(row) * stride"
    assert y[2**30] == 1


def test_a_narrow_offset_gets_a_note_with_the_largest_safe_size(session):
    fill_rows[(4,)](torch.zeros(4, 16), 16, 16)
    (note,) = session.findings
    assert (note.kind, note.verdict) == ("offset-limit", "passed")
    assert f"up to {2**31 // 16:,} along dimension 0" in note.message


def test_a_wide_offset_gets_none(session):
    fill_rows_wide[(3,)](sparse_bytes(2**31 + 16), 2**30, 16)
    assert session.findings == []


def test_masked_lanes_with_no_other_are_zero_until_poisoned(session):
    y = torch.zeros(1)
    total[(1,)](torch.ones(16), y, 16, 16)
    assert not session.undefined_loads
    total[(1,)](torch.ones(16), y, 10, 16)
    assert y == 10
    with running(EngineOptions(poisoned_loads=frozenset(session.undefined_loads))):
        total[(1,)](torch.ones(16), y, 10, 16)
    assert y.isinf()


def test_a_grid_that_a_gpu_refuses_is_refused(fault):
    assert "65535" in fault(lambda: count[(1, 65536)](torch.zeros(1, dtype=torch.int32), 0))[0].message


@triton.jit
def walk_rows(y, rows, stride):
    offsets = tl.arange(0, 16)
    for _ in range(rows):
        tl.store(y + offsets, 1)
        offsets += stride


def test_an_offset_summed_in_a_loop_gets_the_note_too(session):
    walk_rows[(1,)](torch.zeros(4, 16), 4, 16)
    assert [note.kind for note in session.findings] == ["offset-limit"]
