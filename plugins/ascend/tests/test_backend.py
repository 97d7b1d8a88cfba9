import json
import os
import shutil
import sys
from importlib.metadata import entry_points
from pathlib import Path

import pytest

from kassay.cases.options import CaseMetric, Mode
from kassay.workflows.doctor.stages import try_backend
from kassay_ascend import cann

MOCK = Path(__file__).with_name("mock")
pytestmark = pytest.mark.codegen
PROFILED = {"mode": Mode.PERFORMANCE, "metric": CaseMetric.KERNEL_DURATION, "warmup": 1, "repeat": 3}


@pytest.mark.parametrize("shape", [(128, 128), (128, 130), (127, 129), (512, 512)], ids=str)
def test_both_abis_and_aclnn_pass_with_two_kernels_fewer(case, ledger, shape):
    reports = fused, unfused, aclnn = case.run("all", "unfused_aclnn", shapes=(shape,), **PROFILED)
    for report in reports:
        assert (report["stage_status"], report["precision"]["mismatch_count"]) == ("passed", 0), report["reason"]
        assert (report["executed_on"], report["hardware_pass"]) == ("mock", False)
        assert report["performance"]["actual"]["timing_source"] == "mock_msprof"
    assert [step["actual_abi"] for step in unfused["steps"]] == ["AutofuseLaunch", "AutofuseLaunch", "AutofuseLaunchV2"]
    # Neither the warm-up's 900 us nor the helper task that lies inside each launch.
    assert fused["performance"]["actual"]["samples"] == [12.5, 13.5, 14.5]
    assert aclnn["performance"]["actual"]["samples"] == [37.5, 40.5, 43.5]
    assert [(each["kernel_reduction"], each["p50_speedup"]) for each in fused["performance_comparisons"]] == [
        (2, 3)
    ] * 2
    assert (fused["autofuse"]["origin"], ledger()[:2]) == ("source", (0, 0))
    assert "no hardware pass" in case.text


def test_a_fused_legacy_kernel_has_a_wall_clock_sample_for_each_repeat(case):
    (report,) = case.run("fused_legacy", mode=Mode.RUN, warmup=5, repeat=2)
    actual = report["performance"]["actual"]
    assert (report["actual_abi"], actual["sample_count"], actual["unit"]) == ("AutofuseLaunch", 2, "ms")
    assert (actual["workspace_size"], actual["block_dimension"]) == (96, 8)


@pytest.mark.parametrize(
    ("fault", "code", "exit_code"),
    [
        ("tail", "precision_failed", 5),
        ("only_once", "precision_failed", 5),
        ("overrun", "unsafe_kernel", 5),
        ("padding", "", 0),
        ("crash", "runner_failed", 4),
        ("launch", "launch_failed", 4),
    ],
)
def test_a_faulty_kernel_is_no_pass(case, ledger, monkeypatch, fault, code, exit_code):
    monkeypatch.setenv("MOCK_FAULT", fault)
    (report,) = case.run("fused", mode=Mode.RUN)
    assert (report["error_code"], case.exit_code, ledger()[:2]) == (code, exit_code, (0, 0))
    if fault == "tail":
        assert report["precision"]["first_mismatch"]["linear_index"] == 127 * 129 - 1


@pytest.mark.parametrize(
    ("addition", "code"),
    [
        ("1 / 0", "codegen_failed"),
        ("open('host_impl.cpp', 'a').write('not C')", "jit_failed"),
        ("open('device_impl.cpp', 'w').close()", "abi_metadata"),
        ("open('abi_metadata.json', 'w').write('{\"input_count\": 2}')", "input_count"),
        ("open('abi_metadata.json', 'w').write('{\"output_dtypes\": [\"float32\"]}')", "abi_metadata"),
    ],
)
def test_faulty_generated_code_is_never_launched(case, ledger, addition, code):
    with (case.folder / "input_ascir.py").open("a") as script:
        script.write(addition)
    assert (case.run("fused")[0]["error_code"], case.exit_code, ledger()[2]) == (code, 4, 0)


@pytest.mark.parametrize(
    ("formula", "code", "states"),
    [
        ("not C", "jit_failed", ["not_run", "failed", "not_run"]),
        ("*(volatile char *)0", "runner_failed", ["completed", "failed", "not_run"]),
        ("(out[work->count + 99] = 1, a[i] || b[i])", "unsafe_kernel", ["completed", "failed", "completed"]),
    ],
)
def test_the_step_that_failed_is_marked(case, formula, code, states):
    script = case.folder / "step_or.py"
    script.write_text(script.read_text().replace("a[i] || b[i]", formula))
    (report,) = case.run("unfused")
    assert (report["step"], report["steps"][1]["error_code"]) == (1, code)
    assert [step["stage_status"] for step in report["steps"]] == states


def test_a_tiling_function_that_is_declared_to_have_six_arguments_is_given_the_shape(case):
    with (case.folder / "fused_legacy.py").open("a") as script:
        script.write("open('abi_metadata.json', 'w').write('{\"tiling_arguments\": 6}')")
    (report,) = case.run("fused_legacy")
    assert (report["stage_status"], report["abi_metadata"]["tiling_arguments"]) == ("passed", 6)


def test_a_graph_name_of_null_is_the_default(case):
    case.contract["graph_name"] = None
    (report,) = case.run("fused_legacy")
    assert Path(report["artifact"], "jit.log").read_text().strip() == "autofuse"


def test_a_relative_pythonpath_finds_the_same_autofuse(case, monkeypatch, tmp_path):
    shutil.copytree(MOCK, tmp_path / "build")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", "build", prepend=os.pathsep)
    assert case.run("fused")[0]["autofuse"]["path"] == str(tmp_path.resolve() / "build/autofuse/pyautofuse.py")


@pytest.mark.parametrize(("msprof", "fault"), [(None, ""), ("/bin/false", ""), (MOCK / "msprof", "analysis")])
def test_either_exporter_gives_the_device_time(case, mock_toolkit, monkeypatch, tmp_path, msprof, fault):
    shutil.copytree(mock_toolkit / "lib64", tmp_path / "cann/lib64")
    shutil.copytree(MOCK / "msinterface", tmp_path / "cann/tools/profiler/profiler_tool/analysis/msinterface")
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path / "cann"))
    monkeypatch.setenv("PYTHONPATH", os.environ["PYTHONPATH"].replace(str(MOCK), str(tmp_path)))
    monkeypatch.setenv("MOCK_FAULT", fault)
    monkeypatch.setattr(cann, "find_profiler", lambda *_: msprof)
    assert case.run("unfused_aclnn", **PROFILED)[0]["performance"]["actual"]["samples"] == [37.5, 40.5, 43.5]


def test_the_profile_may_say_where_sqlite_is(monkeypatch, tmp_path):
    (tmp_path / "lib64").mkdir()
    (tmp_path / "lib64" / "libsqlite3.so.0").touch()
    monkeypatch.delenv(cann.SQLITE, raising=False)
    monkeypatch.setenv("MY_SQLITE", str(tmp_path))
    assert cann.sqlite_folders("MY_SQLITE") == cann.sqlite_folders(str(tmp_path)) == [tmp_path / "lib64"]


def test_an_unknown_aclnn_op_is_named_by_its_path(case):
    case.contract["variants"]["unfused_aclnn"]["steps"][1]["aclnn"] = "Or"
    (report,) = case.run("unfused_aclnn")
    assert (report["error_code"], "unfused_aclnn.steps[1].aclnn" in report["reason"]) == ("unknown_aclnn_op", True)


@pytest.mark.parametrize("variable", ["ASCEND_HOME_PATH", "AUTOFUSE_DEVICE_JIT", "DEVICE_VALIDATION_RUNNER", ""])
def test_a_missing_part_starts_no_device_work(case, ledger, monkeypatch, variable):
    if variable:
        monkeypatch.setenv(variable, str(case.folder / "absent"))
    (report,) = case.run("fused", device=0 if variable else 2)
    assert (case.exit_code, (variable or "--device") in report["reason"], ledger()[2]) == (3, True, 0)


@pytest.mark.parametrize(("fault", "level"), [("lost_record", "required"), ("aclprofStart", "optional")])
def test_the_wall_clock_never_passes_for_a_failed_profiler(case, ledger, monkeypatch, fault, level):
    monkeypatch.setenv("MOCK_FAULT", fault)
    case.contract["support_matrix"][0]["performance"] = level
    (report,) = case.run("fused", **PROFILED)
    actual = report["performance"]["actual"]
    assert (actual["metric"], actual["timing_source"], actual["sample_count"]) == (
        "runner_wall_clock",
        "mock_host_clock",
        3,
    )
    assert (actual["profiler_error"], report["precision"]["passed"]) == ("profiler_export_failed", True)
    assert (case.exit_code, ledger()[:2]) == (4 * (level == "required"), (0, 0))


def test_a_profiler_that_is_absent_is_said_to_be(case, monkeypatch):
    monkeypatch.setattr(cann, "find_profiler", lambda *_: None)
    (report,) = case.run("fused", **PROFILED | {"metric": CaseMetric.WALL_CLOCK, "profiler": True})
    assert (report["performance"]["status"], case.exit_code) == ("profiler_export_unavailable", 0)


def test_the_users_jit_runner_and_sqlite_are_used(case, monkeypatch, tmp_path):
    for variable, module in (("AUTOFUSE_DEVICE_JIT", "jit"), ("DEVICE_VALIDATION_RUNNER", "runner")):
        program = tmp_path / module
        program.write_text(f'#!/bin/sh\ntouch "$0.ran"\nexec "{sys.executable}" -m kassay_ascend.{module} "$@"\n')
        program.chmod(0o755)
        monkeypatch.setenv(variable, str(program))
    (tmp_path / "libsqlite3.so").touch()
    monkeypatch.setenv("MOCK_FAULT", "sqlite")
    monkeypatch.setenv("DEVICE_VALIDATION_SQLITE_LIB_PATH", str(tmp_path))
    assert case.run("fused_legacy", **PROFILED)[0]["performance"]["status"] == "measured"
    assert {"jit.ran", "runner.ran"} <= set(os.listdir(tmp_path))


def test_a_runner_that_does_nothing_is_no_pass(case, monkeypatch):
    monkeypatch.setenv("DEVICE_VALIDATION_RUNNER", "true")
    assert (case.run("unfused_aclnn")[0]["error_code"], case.exit_code) == ("runner_failed", 4)


def test_a_wrong_field_of_the_profile_is_named(case):
    path = case.folder / "profiles" / "mock_chip.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"ascir": {"platform": "mock", "core_type": 1}}))
    assert case.run("fused")[0]["reason"] == "mock_chip.json: ascir.ub_size is missing."


def test_the_self_test_on_the_mock_says_so(ledger, case_server, tmp_path):
    found = try_backend(entry_points(group="kassay.backends")["ascendc_real_device"], tmp_path, case_server)
    assert (found.status, found.words.startswith("(mock)"), ledger()[:2]) == ("passed", True, (0, 0))
