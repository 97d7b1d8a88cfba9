"""The sample operator files, and the examples."""

import json
from pathlib import Path

import pytest

from kassay.errors import UsageError
from kassay.render.terminal import render
from kassay.results import Verdict

CASES = Path(__file__).parents[1] / "cases"
EXPECTED = json.loads((CASES / "harness" / "expected.json").read_text())
FAULTS = sorted(path.name for path in (CASES / "faults").iterdir())
CAUGHT = {
    "autotune_no_reset": Verdict.WRONG,
    "causal_offset": Verdict.WRONG,
    "input_mutated": Verdict.WRONG,
    "int32_offset_overflow": Verdict.PASSED,
    "low_precision_accumulator": Verdict.WRONG,
    "masked_block_nan": Verdict.WRONG,
    "padded_variance": Verdict.FRAGILE,
    "race_nonatomic_add": Verdict.UNSAFE,
    "tail_store_unmasked": Verdict.UNSAFE,
    "uninitialised_output": Verdict.WRONG,
}


@pytest.mark.parametrize("name", [name for name in EXPECTED if EXPECTED[name]["command"] == "check"])
def test_an_awkward_file_gives_its_exit_code_and_its_cause(check_path, name):
    expected = EXPECTED[name]
    options = {"timeout": float(expected["args"][1])} if expected["args"] else {}
    try:
        result = check_path(CASES / "harness" / f"{name}.py", **options)
        code, text = result.exit_code, render(result).plain
    except UsageError as error:
        code, text = 2, str(error)
    assert code in expected["exit"], text
    assert not text.startswith("FRAGILE"), text
    assert not expected["mentions"] or any(words.lower() in text.lower() for words in expected["mentions"]), text


@pytest.mark.parametrize(("name", "verdict"), [("affine_step", Verdict.WRONG), ("all_reduce_mean", Verdict.PASSED)])
def test_files_that_are_written_for_timing_and_ranks_can_be_checked(check_path, name, verdict):
    assert check_path(CASES / "harness" / f"{name}.py").verdict is verdict


@pytest.mark.parametrize("name", FAULTS)
def test_a_right_kernel_passes(check_path, name):
    result = check_path(CASES / "faults" / name / "good.py")
    assert result.verdict is Verdict.PASSED, render(result).plain


@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_kernel_is_caught_and_located(check_path, name):
    result = check_path(CASES / "faults" / name / "bad.py")
    assert result.verdict is CAUGHT[name], render(result).plain
    lines = json.loads((CASES / "faults" / name / "truth.json").read_text())["lines"]
    assert {suspect.line for suspect in result.findings[0].suspects[:3]} & set(lines), render(result).plain


@pytest.mark.parametrize(
    ("name", "verdict"),
    [("softmax", "passed"), ("row_max_fragile", "fragile"), ("axpy_unsafe", "unsafe"), ("layer_norm_wrong", "wrong")],
)
def test_an_example_is_what_it_says(check_path, name, verdict):
    assert check_path(CASES.parents[1] / "examples" / f"{name}.py").verdict == verdict
