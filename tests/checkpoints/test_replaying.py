"""Triton on a device whose compiler spoils one op."""

import json

import pytest
import torch

from kassay.render.bisect import render_bisection
from kassay.render.json_file import as_json

SOURCE = """\
import torch
import triton
import triton.language as tl
from operator_api import OperatorCase

DTYPE = torch.float32


def make_cases(runtime):
    return [OperatorCase(((3, 70),), {"WIDTH": 70})]


def golden(x):
    return (torch.nn.functional.silu(x) * 0.5).sum(1).abs().sqrt() + 1


@triton.jit
def swish(x):
    decay = tl.exp(-x)  # 衰减
    return x / (1 + decay)


@triton.autotune([triton.Config({"BLOCK": 32})], key=["width"])
@triton.jit
def kernel(x_ptr, out_ptr, width, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        before = total
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * width + columns, mask=columns < width)
        y = swish(x)
        idle = tl.log(2 + y * y)
        y = tl.where(columns < width, y * 0.5, tl.minimum(idle, 0.0))
        total = before + y
    root = tl.sqrt(tl.abs(tl.sum(total)))
    tl.store(out_ptr + row, root + 1)


def custom_op(x):
    out = x.new_empty(len(x))
    kernel[lambda meta: (len(x),)](x, out, x.shape[1])
    return out
"""


@pytest.fixture
def spoiled(bisect, line_of):
    def spoiled(text, *fault, more="", keep=None):
        result = bisect(f"{SOURCE}\nFAULT = {(line_of(SOURCE, text), *fault)}\n{more}", "faulty", keep)
        assert (result.exit_code, result.findings[0].kind) == (5, "device-differs")
        assert result.findings[0].suspects[0].line == line_of(SOURCE, text)
        return result

    return spoiled


@pytest.mark.parametrize(
    ("text", "op"),
    [("before + y", "arith.addf"), ("y * 0.5", "arith.cmpi"), ("x / (1", "arith.divf"), ("root + 1", "arith.addf")],
    ids=["carried to an earlier line", "a mask", "a helper's return", "inside a store"],
)
def test_the_spoiled_op_is_named(spoiled, text, op):
    assert max(each.run for each in spoiled(text, op).checkpoints) <= 6


def test_the_copies_are_kept_and_the_file_is_not_changed(spoiled, tmp_path, operator_path):
    result = spoiled("tl.exp", "math.exp", keep=tmp_path / "kept copies")
    assert operator_path.read_text("utf-8").startswith(SOURCE)
    assert any("; kassay_keep(" in each.read_text("utf-8") for each in (tmp_path / "kept copies").glob("run-*/*.py"))
    checkpoints = {
        each["name"]: each for each in json.loads(json.dumps(as_json(result), allow_nan=False))["checkpoints"]
    }
    assert (checkpoints["x"]["state"], checkpoints["x"]["error"], checkpoints["decay"]["state"]) == (
        "right",
        0,
        "wrong",
    )
    assert "(mock, faulty)" in render_bisection(result).plain


def test_an_error_that_is_masked_is_not_blamed(spoiled, line_of):
    spoiled("tl.sqrt", "math.sqrt", more=f"HEALING = ({line_of(SOURCE, 'tl.log')}, 'math.log')")


def test_a_checkpoint_that_cures_the_fault_is_noticed(spoiled):
    result = spoiled("tl.exp", "math.exp", "fused")
    assert [each.name for each in result.checkpoints if each.state == "intrusive"] == ["decay"]


@pytest.mark.parametrize(("device", "platform"), [("cpu", "cpu-engine"), ("faulty", "mock")])
def test_a_fault_in_the_source_is_not_put_down_to_the_device(bisect, line_of, device, platform):
    result = bisect(SOURCE.replace("(1 + decay)", "(1 - decay)"), device)
    assert (result.exit_code, result.platform.executed_on) == (5, platform)
    assert result.findings[0].kind != "device-differs"
    assert result.findings[0].suspects[0].line == line_of(SOURCE, "x / (1")


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_on_a_gpu(bisect, line_of):
    """`FLAW` is compiled in only where the engine is not the driver, which stands in for a compiler's fault."""
    flawed = SOURCE.replace("tl.exp(-x)", "tl.exp(-x) * flaw()") + FLAW
    assert bisect(SOURCE, "cuda").exit_code == 0
    result = bisect(flawed, "cuda")
    assert (result.platform.executed_on, result.findings[0].kind) == ("hardware", "device-differs")
    assert result.findings[0].suspects[0].line == line_of(SOURCE, "tl.exp")


FLAW = """

@tl.core.builtin
def flaw(_semantic=None):
    return tl.constexpr(1.0 if type(triton.runtime.driver.active).__name__ == "EngineDriver" else 1.5)
"""
