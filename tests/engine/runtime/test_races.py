import pytest
import torch
import triton
import triton.language as tl

from kassay.engine import EngineOptions, running


def integers(count):
    return torch.zeros(count, dtype=torch.int32)


@triton.jit
def add_plainly(y, BLOCK: tl.constexpr):
    old = tl.load(y + tl.arange(0, BLOCK))
    tl.store(y + tl.arange(0, BLOCK), old + 1)


@triton.jit
def overlap(y, stride, SAME: tl.constexpr):
    i = tl.program_id(0) * stride + tl.arange(0, 64)
    tl.store(y + i, i if SAME else tl.program_id(0) + 1)


@triton.jit
def shift_in_place(x, y, distance):
    i = tl.program_id(0) * 32 + tl.arange(0, 32)
    tl.store(y + i, tl.load(x + (i + distance) % 128) + 1)


@triton.jit
def clear_then_add(y):
    if tl.program_id(0) == 0:
        tl.store(y, 0.0)
    tl.atomic_add(y, 1.0)


@triton.jit
def locked_add(lock, y, LOCKS: tl.constexpr):
    mine = lock + tl.program_id(0) % LOCKS
    while tl.atomic_cas(mine, 0, 1) == 1:
        pass
    i = tl.arange(0, 32)
    tl.store(y + i, tl.load(y + i) + 1)
    tl.atomic_xchg(mine, 0)


@triton.jit
def last_one_sums(counter, parts, y, EARLY: tl.constexpr):
    if EARLY:
        arrived = tl.atomic_add(counter, 1)
    tl.store(parts + tl.program_id(0), tl.program_id(0) + 1)
    if not EARLY:
        arrived = tl.atomic_add(counter, 1)
    if arrived == 7:
        tl.store(y, tl.sum(tl.load(parts + tl.arange(0, 8))))


@triton.jit
def barrier_then_read(counter, parts, y, wanted):
    me, everyone = tl.program_id(0), tl.num_programs(0)
    tl.store(parts + me, me + 1)
    tl.atomic_add(counter, 1)
    while tl.atomic_add(counter, 0) < wanted:
        pass
    tl.store(y + me, tl.load(parts + (me + 1) % everyone))


@triton.jit
def chain_backwards(flags, y):
    me = tl.program_id(0)
    before = 0
    if me + 1 < tl.num_programs(0):
        while tl.load(flags + me + 1, volatile=True) == 0:
            pass
        before = tl.load(y + me + 1)
    tl.store(y + me, before + me)
    tl.store(flags + me, 1)


@pytest.mark.parametrize("block", [1, 4, 64])
def test_a_plain_read_and_write_race_and_both_lines_are_named(fault, block):
    finding, lines = fault(lambda: add_plainly[(2,)](torch.zeros(block), block))
    assert (finding.kind, finding.verdict) == ("race", "unsafe")
    assert [line[:8] for line in lines] == ["old = tl", "tl.store"]


def test_launches_do_not_race_with_each_other(session):
    y = integers(256)
    overlap[(4,)](y, 64, False)
    overlap[(3,)](y[32:], 64, False)
    assert y[32] == 1


def test_one_shared_element_among_many_programs_is_a_race(fault):
    assert "element 63 of y" in fault(lambda: overlap[(2,)](integers(128), 63, False))[0].message


def test_races_between_threads_are_not_missed(fault):
    assert fault(lambda: overlap[(20_000,)](integers(63 * 20_001), 63, False))[0].kind == "race"


def test_identical_writes_are_no_race(session):
    y = integers(128)
    overlap[(3,)](y, 32, True)
    assert torch.equal(y, torch.arange(128, dtype=torch.int32))


@pytest.mark.parametrize("distance", [1, 127])
def test_arguments_that_share_a_storage_race(fault, distance):
    x = torch.zeros(128)
    shift_in_place[(4,)](x, x, 0)
    assert fault(lambda: shift_in_place[(4,)](x, x.view(-1), distance))[0].kind == "race"


def test_clearing_what_others_add_to_is_a_race(fault):
    _, lines = fault(lambda: clear_then_add[(4,)](torch.zeros(1)))
    assert lines == ["tl.atomic_add(y, 1.0)", "tl.store(y, 0.0)"]


def test_a_lock_orders_programs(session):
    y = torch.zeros(32)
    locked_add[(50,)](integers(1), y, 1)
    assert (y == 50).all()


def test_different_locks_do_not(fault):
    assert fault(lambda: locked_add[(4,)](integers(2), torch.zeros(32), 2))[0].kind == "race"


def test_a_counter_orders_only_what_came_before_it(fault):
    y = integers(1)
    last_one_sums[(8,)](integers(1), integers(8), y, False)
    assert y == 36
    assert fault(lambda: last_one_sums[(8,)](integers(1), integers(8), y, True))[0].kind == "race"


@pytest.mark.parametrize("checks", [True, False])
def test_programs_can_wait_for_later_ones(checks):
    y, sums = integers(132), integers(20)
    with running(EngineOptions(checks=checks)):
        barrier_then_read[(132,)](integers(1), integers(132), y, 132)
        chain_backwards[(20,)](integers(20), sums)
    assert y.tolist() == [*range(2, 133), 1]
    assert sums.tolist() == [sum(range(me, 20)) for me in range(20)]


def test_a_wait_that_cannot_end_is_a_finding(fault):
    finding, lines = fault(lambda: barrier_then_read[(4,)](integers(1), integers(4), integers(4), 5))
    assert (finding.kind, finding.verdict) == ("deadlock", "error")
    assert lines[0].startswith("while")
