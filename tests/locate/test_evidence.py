"""What the judge and the locator gather for a report: the heat map, its tiles, and the error by op."""

from pathlib import Path

import pytest

from kassay.workflows.check.options import CheckOptions
from kassay.workflows.equiv.stages import equiv_files

ROOT = Path(__file__).parents[2]
TILED = """
import triton, triton.language as tl

def make_cases(runtime):
    return [OperatorCase(((ROWS, COLUMNS),), {"ROWS": ROWS, "COLUMNS": COLUMNS})]

@triton.jit
def kernel(x_ptr, y_ptr, rows, columns, down, across):
    r = tl.program_id(0) * 16 + tl.arange(0, 16)[:, None]
    c = tl.program_id(1) * 32 + tl.arange(0, 32)[None, :]
    inside = (r < rows) & (c < columns)
    x = tl.load(x_ptr + r * columns + c, inside, 0.0)
    tl.store(y_ptr + r * down + c * across, x * 2 + ((r == 17) & (c == 41)), inside)  # here

def custom_op(x):
    y = x.new_empty(x.shape[::-1]).T if TRANSPOSED else torch.empty_like(x)
    kernel[triton.cdiv(x.shape[0], 16), triton.cdiv(x.shape[1], 32)](x, y, *x.shape, *y.stride())
    return y
"""


def places(grid, letters):
    return {(y, x) for y, row in enumerate(grid) for x, letter in enumerate(row) if letter in letters}


@pytest.mark.parametrize(("rows", "columns", "transposed"), [(40, 70, False), (40, 70, True), (250, 500, False)])
def test_the_map_of_the_declared_case_has_the_wrong_element_and_the_tiles(check, marked, rows, columns, transposed):
    heat = check(f"ROWS, COLUMNS, TRANSPOSED = {rows}, {columns}, {transposed}", TILED).findings[0].heat_map
    down, across = heat.pool
    assert (heat.shape, heat.worst, heat.wrong_elements) == ((rows, columns), (17, 41), 1)
    assert places(heat.cells, "ABCDEF") == {(17 // down, 41 // across)}
    assert (heat.tiling.shape, [heat.tiling.line.line]) == ((16, 32), marked())
    assert {x * across for _, x in places(heat.tiling.borders, "13")} == set(range(32, columns, 32))
    assert {y * down for y, _ in places(heat.tiling.borders, "23")} == set(range(16, rows, 16))


def test_a_result_that_torch_wrote_last_is_given_no_tiles(check):
    copied = "launch = custom_op\ncustom_op = lambda x: launch(x).flip(1).flip(1)\n"
    heat = check("ROWS, COLUMNS, TRANSPOSED = 40, 70, False", TILED, copied).findings[0].heat_map
    assert (heat.worst, heat.tiling) == ((17, 41), None)


def test_a_pass_carries_no_evidence(check):
    result = check("custom_op = lambda x: x + x")
    assert result
    assert not any(finding.heat_map or finding.op_errors for finding in result.findings)


def test_the_map_of_a_gradient_has_its_name(check):
    source = "GRADIENTS = True\ncustom_op = lambda x: x + x.detach()"
    assert check(source, atol=1e-3).findings[0].heat_map.name.lower() == "the gradient of x"


def test_ops_match_up_to_a_wrong_formula():
    finding = equiv_files([ROOT / "examples/layer_norm_wrong.py"], CheckOptions()).findings[0]
    by_op = {(each.line.line, each.name): each for each in finding.op_errors}
    assert {each.state for (line, _), each in by_op.items() if line < 29} == {"right"}
    assert by_op[29, "mul"].error == pytest.approx(28 / 128, abs=0.01)  # The lanes past a row's end.
    assert (by_op[29, "reduce"].state, by_op[29, "reduce"].error) == ("wrong", 1)
    assert {y for y, _ in places(finding.heat_map.tiling.borders, "23")} == {1, 2, 3, 4}


def test_an_op_that_is_right_in_one_call_and_scaled_in_another_does_not_match(check):
    source = "golden = lambda x: (x.exp() * 2, x.sin() * 2)\nscale = lambda x, s: x * s\n"
    finding = check(source, "custom_op = lambda x: tuple(map(scale, (x.exp(), x.sin()), (2.0, 3.0)))").findings[0]
    assert {each.name: each.state for each in finding.op_errors} == {"exp": "right", "sin": "right", "mul": "scaled"}


def test_only_the_narrow_sum_costs_accuracy(check_path):
    finding = check_path(ROOT / "tests/cases/faults/low_precision_accumulator/bad.py").findings[0]
    assert len(finding.op_errors) > 2
    assert [each.name for each in finding.op_errors if each.error > each.limit] == ["float16 sum"]
