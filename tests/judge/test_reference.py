import random

import numpy as np
import pytest
import torch

from kassay.judge.compare import compare
from kassay.judge.reference import measure
from kassay.results import Verdict


def test_inputs_are_made_as_written_and_the_golden_runs_in_float64():
    def run_golden(mark):
        x = (torch.ones(1) / 3).bfloat16()
        mark({"x": x})
        return x / 3

    reference = measure(run_golden)
    assert reference.native.dtype is torch.bfloat16
    assert reference.expectations["output"].truth.item() == 171 / 512 / 3


def test_every_run_draws_the_same_random_numbers_and_the_generators_advance_once():
    draws = []

    def run_golden(mark):
        mark(())
        draws.append((torch.rand(1).item(), random.random(), np.random.rand()))
        return torch.ones(1)

    torch.manual_seed(0)
    measure(run_golden)
    assert len(draws) > 1 and len(set(draws)) == 1
    assert torch.rand(1) == torch.rand(2, generator=torch.Generator().manual_seed(0))[1]


def test_an_exception_in_the_plain_run_is_the_callers():
    with pytest.raises(ZeroDivisionError):
        measure(lambda mark: 1 / 0)


def test_a_golden_that_reuses_its_output_buffer_is_judged_by_its_plain_run():
    buffer, x = torch.empty(40), torch.linspace(1, 2, 40)

    def run_golden(mark):
        mark(x)
        return torch.mul(x, 3, out=buffer)

    reference = measure(run_golden)
    buffer.zero_()
    assert compare(x * 3, reference).verdict is Verdict.PASSED


def test_a_golden_that_runs_only_once_can_pass_or_fail_a_kernel_but_not_judge_a_small_gap():
    results = [torch.linspace(1, 2, 40)]
    exact = results[0].clone()
    reference = measure(lambda mark: results.pop())
    verdicts = [compare(exact * factor, reference).verdict for factor in (1, 1 + 1e-5, 1.1)]
    assert verdicts == [Verdict.PASSED, Verdict.UNCHECKED, Verdict.WRONG]
    assert "pop from empty list" in compare(exact * (1 + 1e-5), reference).findings[0].message
