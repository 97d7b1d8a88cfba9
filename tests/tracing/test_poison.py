import sys

import pytest
import torch

from kassay.results import SourceLine
from kassay.tracing.poison import looks_poisoned, poisoned
from kassay.tracing.wide import wide, wide_values

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.uint32, torch.int64]
ALLOCATORS = {
    "empty": lambda: torch.empty(2, 3),
    "empty_like": lambda: torch.empty_like(torch.ones(2, 3)),
    "new_empty": lambda: torch.ones(1).new_empty(5),
    "empty_strided": lambda: torch.empty_strided((2, 3), (8, 2)),
    "new_empty_strided": lambda: torch.ones(1).new_empty_strided((2, 3), (1, 2)),
    "resize_": lambda: torch.ones(0).resize_(7),
    "the constructor": lambda: torch.Tensor(4),
}


def both(dtype):
    tensors = []
    for variant in (0, 1):
        with poisoned(variant):
            tensors.append(torch.empty(4, dtype=dtype))
    return tensors


@pytest.mark.parametrize("name", ALLOCATORS)
def test_every_way_to_get_fresh_memory_is_poisoned(name):
    with poisoned(0):
        assert ALLOCATORS[name]().isnan().all()


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_are_nan_and_then_huge_with_both_signs(dtype):
    first, second = both(dtype)
    assert first.double().isnan().all()
    assert second.double().isfinite().all()
    assert second.double().max() == -second.double().min() > torch.finfo(dtype).max / 4
    assert looks_poisoned(first).all() and looks_poisoned(second).all()
    assert not looks_poisoned(torch.tensor([0.0, 1.0, torch.finfo(dtype).max], dtype=torch.float64).to(dtype)).any()


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_get_two_patterns_that_are_not_zero(dtype):
    first, second = both(dtype)
    assert len({0, *first.tolist(), *second.tolist()}) == 3
    assert looks_poisoned(first).all() and looks_poisoned(second).all()


def test_booleans_and_complex_numbers_are_poisoned():
    assert [tensor.tolist() for tensor in both(torch.bool)] == [[True] * 4, [False] * 4]
    assert torch.view_as_real(both(torch.complex64)[0]).isnan().all()


def test_growing_a_tensor_keeps_what_it_held():
    with poisoned(0):
        x = torch.ones(2).resize_(5)
    assert x.isnan().tolist() == [False, False, True, True, True]


def test_the_allocating_lines_are_gathered_and_can_be_poisoned_alone():
    def allocate():
        first = torch.empty(3)
        return first, torch.empty(3), SourceLine(__file__, sys._getframe().f_lineno)

    with poisoned(0) as allocations:
        *_, second_line = allocate()
        torch.zeros(3)
    assert allocations == {second_line, SourceLine(__file__, second_line.line - 1)}
    with poisoned(0, only=frozenset({second_line})):
        first, second, _ = allocate()
    assert first.tolist() == [0, 0, 0]
    assert second.isnan().all()


def test_a_backward_pass_and_a_custom_op_are_poisoned_too():
    @torch.library.custom_op("kassay_tests::forgetful", mutates_args=())
    def forgetful(x: torch.Tensor) -> torch.Tensor:
        return torch.empty_like(x)

    class Forgetful(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.clone())
        backward = staticmethod(lambda context, gradient: torch.empty_like(gradient))

    x = torch.ones(3, requires_grad=True)
    with poisoned(0):
        assert torch.autograd.grad(Forgetful.apply(x).sum(), x)[0].isnan().all()
        assert forgetful(x.detach()).isnan().all()


@pytest.mark.parametrize("poison_first", [True, False])
def test_poison_and_wide_work_in_either_order(poison_first):
    outer, inner = (poisoned(0), wide()) if poison_first else (wide(), poisoned(0))
    with outer, inner:
        x = torch.empty(2)
        x[0] = torch.ones(()) / 3
    assert wide_values(x)[0] == 1 / 3
    assert wide_values(x)[1].isnan()
