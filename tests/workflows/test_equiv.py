"""`kassay equiv` in float64."""

import pytest

from kassay.errors import UsageError
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.equiv.stages import SERVICE, equiv_files
from kassay.workflows.processes.workers import ForkServer

FILE = """\
import torch, triton, triton.language as tl
from triton.language.extra import libdevice
from operator_api import *

DTYPE = torch.bfloat16

def make_cases(runtime):
    return [OperatorCase(((8, 128),))]

@triton.jit
def kernel(x_ptr, out_ptr):
    offsets = tl.program_id(0) * 128 + tl.arange(0, 128)
    x = tl.load(x_ptr + offsets).to(tl.float32)
    y = {kernel}  # here
    tl.store(out_ptr + offsets, y)

def custom_op(x):
    out = torch.empty_like(x)
    kernel[(len(x),)](x, out)
    return out

def golden(x):
    return ({golden}).expand_as(x)
"""


@pytest.fixture(scope="module")
def equiv():
    with ForkServer(SERVICE) as server:
        yield lambda *paths: equiv_files(paths, CheckOptions(), server=server)


@pytest.mark.parametrize(
    ("kernel", "golden"),
    [
        ("tl.exp2(x * 1.44269504)", "x.exp()"),
        ("2 * tl.sigmoid(2 * x) - 1", "x.tanh()"),
        ("tl.sum(x * x) / 128 - tl.sum(x) * tl.sum(x) / 16384", "x.var(1, correction=0, keepdim=True)"),
    ],
)
def test_a_rewrite_is_the_same_and_says_for_what(equiv, write, kernel, golden):
    result = equiv(write(kernel, golden))
    assert (result.answer, result.exit_code) == ("same", 0)
    assert "(8, 128): as declared, tiny" in result.findings[0].message


@pytest.mark.parametrize(
    ("kernel", "golden"),
    [
        ("x * tl.rsqrt(tl.sum(x * x) / 128 + 1e-13)", "x * (x.square().mean(1, keepdim=True) + 1e-12).rsqrt()"),
        ("x * 1.0", "x.clamp(max=1e4)"),
    ],
)
def test_a_fault_that_normal_values_hide_is_different(equiv, write, kernel, golden):
    result = equiv(write(kernel, golden))
    assert (result.answer, result.exit_code) == ("different", 5)


def test_the_line_is_named_in_the_second_of_two_files(equiv, write, marked, tmp_path):
    right = write("x * tl.sigmoid(x) + 1", path=tmp_path / "right.py")
    wrong = write("x * tl.sigmoid(-x) + 1")
    first = equiv(right, wrong).findings[0].suspects[0]
    assert (first.file, [first.line]) == (str(wrong), marked())


def test_a_table_that_never_was_float64_leaves_it_undecided(equiv, write):
    result = equiv(write("x * tl.sin(tl.arange(0, 128) * 1.0)", "x * TABLE", "TABLE = torch.arange(128.0).sin()\n"))
    assert (result.answer, result.exit_code, result.findings[0].kind) == ("undecided", 3, "narrow-values")


def test_a_cached_table_remembers_that_it_came_from_float32(equiv, write):
    source = """
        import functools
        ANGLES = torch.arange(128.0) / 7
        table = functools.cache(lambda: ANGLES.sin())
        custom_op = lambda x: x * table()
    """
    assert equiv(write(golden="x * (torch.arange(128.0) / 7).sin()", more=source)).answer == "undecided"


def test_rules_of_rounding_that_part_only_at_ties_are_not_called_the_same(equiv, write):
    result = equiv(write("tl.floor(x + 0.5)", "x.round()"))
    assert (result.answer, result.findings[0].kind) == ("undecided", "ties")


def test_a_missing_file_is_named(equiv, write, tmp_path):
    with pytest.raises(UsageError, match=r"no file .*absent\.py"):
        equiv(write(), tmp_path / "absent.py")
