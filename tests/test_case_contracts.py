import json
from pathlib import Path

import numpy
import pytest

from kassay.cases.contract import Performance, read_contract
from kassay.cases.options import CaseMetric
from kassay.cases.precision import precision_figures
from kassay.cases.runs import Timing, judge_thresholds
from kassay.cases.tensors import TensorFile, numpy_dtype
from kassay.errors import ContractError

TEXT = (Path(__file__).parents[1] / "examples" / "isinf_maskedfill" / "case.json").read_text()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"schema_version": 1', '"schema_version": true', "schema_version is True"),
        ('"bool", "dynamic"', '"half", "dynamic"', "inputs[1].dtype is 'half'"),
        ('"atol": 0', '"atol": NaN', "verification.atol is nan"),
        ('"atol": 0', '"atol": 2', "verification.atol is 2"),
        ('"atol": 0', '"atol": 0, "atol": 1', "'atol' twice"),
        ("[127, 129]", "[127, 0]", "support_matrix[0].shapes[2][1] is 0"),
        ('"precision": "required"', '"precison": "required"', "support_matrix[0] has the key 'precison'"),
        ('"name": "or"', '"name": "../or"', "variants.unfused.steps[1].name"),
        ('"case_id": "isinf_maskedfill",', "", "case_id is missing"),
        ('"case_id"', "case_id", "case.json:3:3"),
        (TEXT, "[]", "the top level"),
    ],
    ids=lambda text: text[:20],
)
def test_a_wrong_field_is_named_by_its_path(tmp_path, old, new, words):
    (tmp_path / "case.json").write_text(TEXT.replace(old, new, 1))
    with pytest.raises(ContractError) as raised:
        read_contract(tmp_path)
    assert (raised.value.code, words in str(raised.value)) == ("invalid_case", True), raised.value


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_with_another_tools_keys_is_read(tmp_path, encoding):
    text = TEXT.replace('"inputs": [\n', '"graph_name": "融合", "inputs": [\n', 1)
    (tmp_path / "case.json").write_text(text, encoding, newline="\r\n")
    assert read_contract(tmp_path).support_matrix[0].shapes[2] == (127, 129)


def figures(folder, dtype, actual, expected, atol=0.0):
    files = [TensorFile(folder / name, dtype, (len(actual),)) for name in "ab"]
    for file, values in zip(files, (actual, expected), strict=True):
        file.path.write_bytes(numpy.array(values, numpy_dtype(dtype)).tobytes())
    return json.loads(json.dumps(precision_figures(files[:1], files[1:], atol, 0.0), allow_nan=False))


def test_bfloat16_is_compared_as_numbers(tmp_path):
    nan, inf = numpy.nan, numpy.inf
    found = figures(tmp_path, "bfloat16", [2.25, nan, inf, nan, -inf], [2, nan, inf, 1, inf], atol=0.25)
    assert [found[f"{kind}mismatch_count"] for kind in ("", "nan_", "inf_")] == [2, 1, 1]
    assert (found["max_abs_error"], found["max_rel_error"]) == (0.25, 0.125)
    assert found["first_mismatch"] == {"linear_index": 3, "actual": "nan", "expected": 1, "tensor_index": 0}


def test_integers_are_exact_whatever_the_tolerance(tmp_path):
    found = figures(tmp_path, "int64", [2**62 + 1, -3], [2**62, 2], atol=1.0)
    assert (found["mismatch_count"], found["max_abs_error"]) == (2, 5)


def test_steps_are_added_by_iteration_and_percentiles_interpolated():
    timing = Timing(CaseMetric.KERNEL_DURATION, "", ((1, 9, 3), (9, 11, 37)))
    assert timing.figures == pytest.approx({"p50": 20, "mean": 70 / 3, "p90": 36, "p99": 39.6})


@pytest.mark.parametrize(
    ("limits", "speedup", "status"),
    [
        ({}, 0.1, "not_declared"),
        ({"min_speedup": 2}, 2.0, "passed"),
        ({"min_speedup": 2}, 1.9, "failed"),
        ({"min_speedup": 2}, None, "not_evaluated"),
        ({"max_regression_ratio": 1.25}, 0.9, "passed"),
        ({"max_regression_ratio": 1.25}, 0.7, "failed"),
        ({"kernel_reduction_required": True}, None, "failed"),
    ],
)
def test_thresholds(limits, speedup, status):
    assert judge_thresholds(Performance(**limits), speedup, 0)[0] == status
