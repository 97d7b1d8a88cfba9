"""Counts of bytes and operations, against figures worked out on paper."""

from contextlib import nullcontext

import pytest
import torch

from kassay.devices.cpu import CpuEngine
from kassay.errors import CaseFailed
from kassay.judge.tampering import TorchFunctions
from kassay.operators.model import Operator
from kassay.targets import DEFAULT_TARGET
from kassay.timing.counting import count
from kassay.timing.figures import Work
from kassay.workflows.check.local import LocalExaminer
from kassay.workflows.check.options import CheckOptions, Request
from operator_api import OperatorCase

triton = pytest.importorskip("triton")
tl = triton.language


def counts_of(custom_op, golden, *inputs):
    operator = Operator(
        name="op",
        make_cases=lambda _: [OperatorCase()],
        input_factory=lambda *_: inputs,
        golden=golden,
        custom_op=custom_op,
    )
    device = CpuEngine(DEFAULT_TARGET)
    with device.activate():
        return count(LocalExaminer(operator, device, CheckOptions(), TorchFunctions()).trial(Request(index=0)))


@triton.jit
def matmul_kernel(a, b, c, K, SIZE: tl.constexpr):
    rows, columns, inner = (
        tl.program_id(0) * 32 + tl.arange(0, 32),
        tl.program_id(1) * 32 + tl.arange(0, 32),
        tl.arange(0, 16),
    )
    total = tl.zeros((32, 32), tl.float32)
    for start in range(0, K, 16):
        left = tl.load(a + rows[:, None] * K + start + inner[None, :])
        total = tl.dot(left, tl.load(b + (start + inner[:, None]) * SIZE + columns[None, :]), total)
    tl.store(c + rows[:, None] * SIZE + columns[None, :], total)


@pytest.mark.parametrize(("dtype", "name"), [(torch.float16, "float16"), (torch.float32, "tf32")])
def test_a_tiled_matmul_reads_each_factor_once_for_each_tile_across(dtype, name):
    def matmul(a, b):
        matmul_kernel[(2, 2)](a, b, c := a.new_empty(64, 64), 48, 64)
        return c

    counts = counts_of(matmul, torch.mm, torch.ones(64, 48, dtype=dtype), torch.ones(48, 64, dtype=dtype))
    factors, result, operations = 2 * 64 * 48 * dtype.itemsize, 64 * 64 * dtype.itemsize, 2 * 64 * 64 * 48
    assert counts.custom == Work(
        loaded_bytes=2 * factors, stored_bytes=result, matrix_operations={name: operations}, launches=1
    )
    assert counts.golden.traffic_bytes == counts.least_bytes == factors + result
    assert counts.golden.operations == operations


@triton.jit
def bag_kernel(table, indices, total, width):
    index, columns = tl.load(indices + tl.program_id(0)), tl.arange(0, 16)
    if index >= 0:
        row = tl.load(table + index * width + columns, mask=columns < width, other=0.0)
        tl.atomic_add(total, tl.sum(row * 2))


def test_masks_branches_and_repeated_rows_are_counted_as_they_ran():
    def bag(table, indices):
        bag_kernel[(4,)](table, indices, total := table.new_zeros(()), 10)
        return total

    def golden(table, indices):
        return (table[indices[indices >= 0]] * 2).sum()

    counts = counts_of(bag, golden, torch.ones(100, 10), torch.tensor([7, -1, 7, 3]))
    # Three programs load a row, and read and write the total. new_zeros writes it too.
    assert counts.custom == Work(
        loaded_bytes=4 * 8 + 3 * (40 + 4),
        stored_bytes=3 * 4 + 4,
        vector_operations=3 * (16 + 15 + 1),
        launches=1,
        torch_ops=1,
    )
    assert counts.least_bytes == 4 * 8 + 2 * 40 + 4


def test_views_cost_nothing_and_an_update_in_place_is_a_result():
    def update(x, bias):
        return x[:2].t().add_(bias.expand(2, 8).t())

    counts = counts_of(update, update, torch.ones(4, 8), torch.ones(8))
    assert (counts.custom.loaded_bytes, counts.custom.stored_bytes, counts.least_bytes) == (64 + 32, 64, 64 + 32 + 64)


def _through_a_third(side):
    (third := torch.cuda.Stream()).wait_stream(side)
    torch.cuda.current_stream().wait_event(third.record_event())


def _by_a_copy(side):
    with torch.cuda.stream(side):
        torch.ones(1, device="cuda").cpu()


@pytest.mark.parametrize(
    ("ending", "is_joined"),
    [
        (lambda side: torch.cuda.current_stream().wait_stream(side), True),
        (lambda side: side.record_event().wait(), True),
        (lambda side: side.synchronize(), True),
        (lambda side: torch.cuda.synchronize(), True),
        (_through_a_third, True),
        (_by_a_copy, True),
        (lambda side: None, False),
        (lambda side: side.wait_stream(torch.cuda.current_stream()), False),
        (lambda side: torch.cuda.current_stream().synchronize(), False),
    ],
)
def test_work_on_another_stream_must_be_waited_for(ending, is_joined):
    def square(x):
        out = torch.empty_like(x)
        with torch.cuda.stream(side := torch.cuda.Stream()):
            matmul_kernel[(1, 1)](x, x, out, 32, 32)
        ending(side)
        return out

    with nullcontext() if is_joined else pytest.raises(CaseFailed, match="another stream"):
        counts_of(square, lambda x: x @ x, torch.ones(32, 32))
