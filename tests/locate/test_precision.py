"""Faults that float64 cures."""

import random
from pathlib import Path

import pytest

from kassay.judge.cases import Variation
from kassay.locate.precision import needed
from kassay.render.terminal import render
from kassay.results import Verdict

ROWS = """
import triton
import triton.language as tl


def custom_op(x):
    out = torch.empty_like(x)
    kernel[(len(x),)](x, out, x.shape[1])
    return out
"""


def test_the_one_op_that_loses_the_accuracy_is_named_with_the_error_that_remains(check, marked):
    result = check(
        ROWS,
        """
        def golden(x):
            return (x * x + 1).sqrt() * x

        @triton.jit
        def kernel(x_ptr, out_ptr, WIDTH: tl.constexpr):
            offsets = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
            x = tl.load(x_ptr + offsets)
            square = x * x + 1
            root = tl.sqrt(square).to(tl.bfloat16)  # here
            tl.store(out_ptr + offsets, root * x)
        """,
    )
    finding = result.findings[0]
    assert finding.kind == "precision"
    assert [each.line for each in finding.suspects] == marked()
    assert "Rounding, not a different formula" in finding.message
    assert f"With only the cast to bfloat16 at op.py:{marked()[0]} in float64, the error is 0." in finding.message


def test_the_first_overflow_gets_its_line(check, marked):
    result = check(
        ROWS,
        """
        def golden(x):
            return (x * 60).softmax(-1)

        @triton.jit
        def kernel(x_ptr, out_ptr, WIDTH: tl.constexpr):
            offsets = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
            x = tl.load(x_ptr + offsets) * 60
            weights = tl.exp(x)  # here
            total = tl.sum(weights, axis=0)
            tl.store(out_ptr + offsets, weights / total)
        """,
    )
    finding = result.findings[0]
    assert [finding.suspects[0].line] == marked(), render(result).plain
    assert [each.line.line for each in finding.remarks if "the first overflow" in each.text] == marked()


def test_flash_attentions_backward_pass_is_right_on_ascending_values(check_path):
    path = Path(__file__).parents[2] / "benchmarks" / "quality" / "kernels" / "tuning" / "attention_backward.py"
    variation = Variation(sizes={"H": 67, "T": 32}, values="ascending")
    assert check_path(path, seed=10, variation=variation).verdict is Verdict.PASSED


def test_a_torch_op_between_launches_can_be_the_one(check, marked):
    result = check(
        """
        def golden(x):
            return x.exp().sum(-1).log()

        def custom_op(x):
            weights = x.exp()
            total = weights.sum(-1).half()  # here
            return total.float().log()
        """
    )
    assert [each.line for each in result.findings[0].suspects] == marked(), render(result).plain


@pytest.mark.parametrize("seed", range(20))
def test_halving_finds_exactly_the_items_that_are_needed_in_few_runs(seed):
    generator, runs = random.Random(seed), []
    culprits = set(generator.sample(range(64), generator.randint(1, 3)))

    def suffices(chosen):
        runs.append(chosen)
        return culprits <= chosen

    assert set(needed(list(range(64)), suffices, set())) == culprits
    assert len(runs) <= 12 * len(culprits)
