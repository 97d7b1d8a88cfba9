import shlex
import sys
from pathlib import Path

import pytest

from kassay.cases.options import CaseMetric, Mode
from kassay_ascend import cann

pytestmark = pytest.mark.codegen
PROFILED = {"mode": Mode.PERFORMANCE, "metric": CaseMetric.KERNEL_DURATION, "warmup": 1, "repeat": 3}
COMMAND = [sys.executable, str(Path(__file__).parent / "mock" / "other_runner.py")]


@pytest.fixture(autouse=True)
def other_runner(ledger, monkeypatch):
    monkeypatch.setenv("DEVICE_VALIDATION_RUNNER", shlex.join(COMMAND))


def test_autofuses_runner_serves_every_variant(case):
    reports = case.run("all", "unfused_aclnn", **PROFILED)
    assert [(each["stage_status"], each["executed_on"]) for each in reports] == [("passed", "mock")] * 3, case.text
    # Launch n takes 10.5 + n us. A module's last three are 5 to 7, and an aclnn op's 2 to 4.
    samples = [each["performance"]["actual"]["samples"] for each in reports]
    assert samples == [[15.5, 16.5, 17.5], [46.5, 49.5, 52.5], [37.5, 40.5, 43.5]]
    assert any("left unwritten" in each for each in reports[0]["not_checked"])


def test_more_warmups_than_repeats_are_still_made_and_dropped(case):
    (report,) = case.run("fused_legacy", mode=Mode.RUN, warmup=4, repeat=2)
    assert report["performance"]["actual"]["samples"] == [1.25, 1.5]


def test_a_profiler_that_does_not_start_leaves_the_wall_clock(case, monkeypatch):
    monkeypatch.setenv("MOCK_FAULT", "no_profiler")
    (report,) = case.run("fused", **PROFILED)
    performance = report["performance"]
    assert (report["stage_status"], performance["status"]) == ("passed", "profiler_export_failed")
    assert performance["actual"]["metric"] == "runner_wall_clock"


@pytest.mark.parametrize(("fault", "code"), [("idle", "output_specs"), ("skipped", "runner_failed")])
def test_a_runner_that_exits_0_without_the_work_is_no_pass(case, monkeypatch, fault, code):
    monkeypatch.setenv("MOCK_FAULT", fault)
    assert (case.run("fused")[0]["error_code"], case.exit_code) == (code, 4)


@pytest.mark.parametrize(("opens", "fault", "place"), [(1, "", "hardware"), (0, "", "mock"), (1, "host_fake", "mock")])
def test_a_silent_runner_is_hardware_only_if_it_opened_the_driver(case, monkeypatch, tmp_path, opens, fault, place):
    (driver := tmp_path.resolve() / "driver").touch()
    monkeypatch.setattr(cann, "DRIVER", str(driver))
    monkeypatch.setenv("MOCK_FAULT", fault)
    monkeypatch.setenv("DEVICE_VALIDATION_RUNNER", shlex.join(COMMAND + [str(driver)] * opens))
    (report,) = case.run("fused")
    assert (report["stage_status"], report["executed_on"]) == ("passed", place)
