import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy
import pytest
from typer.testing import CliRunner

from kassay.cases.options import CaseMetric, CaseOptions, Mode
from kassay.cli import app
from kassay.render.case import render_runs
from kassay.workflows.case.stages import run_case
from kassay.workflows.case.torch_backend import SERVICE, TorchBackend
from kassay.workflows.processes.workers import ForkServer

EXAMPLE = Path(__file__).parents[2] / "examples" / "isinf_maskedfill"
SMALL = ((127, 129),)


@pytest.fixture(scope="module")
def server():
    with ForkServer(SERVICE) as server:
        yield server


class Case:
    """A copy of the example. `contract` is written when it is run."""

    def __init__(self, folder, server):
        self.folder, self._server = shutil.copytree(EXAMPLE, folder / "case"), server
        self.contract = json.loads((EXAMPLE / "case.json").read_text())
        self.entry = self.contract["support_matrix"][0]

    def edit(self, file, old, new):
        text = (self.folder / file).read_text()
        assert old in text
        (self.folder / file).write_text(text.replace(old, new))

    def run(self, **options):
        (self.folder / "case.json").write_text(json.dumps(self.contract))
        options = {"shapes": SMALL, "mode": Mode.FUNCTIONAL, "output_dir": self.folder.parent / "out", **options}
        runs = run_case(CaseOptions(case=self.folder, **options), server=self._server)
        self.text, self.exit_code = render_runs(runs).plain, max(run.status.exit_code for run in runs)
        return [json.loads((run.folder / "report.json").read_text()) for run in runs]


@pytest.fixture
def case(tmp_path, server):
    return Case(tmp_path, server)


def test_the_example_passes_at_every_shape_with_two_kernels_fewer(case):
    reports = case.run(variants=("all",), shapes=(), mode=Mode.RUN, warmup=0, repeat=2)
    assert [each["run_parameters"]["shape"] for each in reports[::2]] == case.entry["shapes"]
    for fused, unfused in zip(reports[::2], reports[1::2], strict=True):
        for report in (fused, unfused):
            assert (report["stage_status"], report["precision"]["mismatch_count"]) == ("passed", 0)
            assert (report["executed_on"], report["hardware_pass"]) == ("cpu-engine", False)
        ours, theirs = (each["performance"]["actual"] for each in (fused, unfused))
        assert theirs["samples"] == pytest.approx(numpy.sum([step["samples"] for step in unfused["steps"]], 0))
        comparison = fused["performance_comparison"]
        assert (comparison["kernel_reduction"], comparison["threshold_status"]) == (2, "passed")
        assert comparison["p50_speedup"] == pytest.approx(theirs["p50"] / ours["p50"])
        assert (ours["sample_count"], fused["counted_launches"], unfused["counted_launches"]) == (2, 1, 3)
    assert "no hardware pass" in case.text


@pytest.mark.parametrize("with_sibling", [True, False])
def test_a_wrong_fused_kernel_gets_its_line_and_no_speedup(case, with_sibling):
    case.edit("kernels.py", "infinite | masked", "infinite & masked")
    if not with_sibling:
        del case.contract["variants"]["unfused"]
    report = case.run(variants=("all",))[0]
    assert (case.exit_code, report["error_code"], report["performance"]["actual"]) == (5, "precision_failed", None)
    assert report["findings"][0]["suspects"][0]["line"] == 16
    x, mask = (numpy.fromfile(f"{report['artifact']}/input_{n}.bin", kind) for n, kind in enumerate(("f2", bool)))
    assert report["precision"]["mismatch_count"] == (numpy.isinf(x) ^ mask).sum()
    if with_sibling:
        assert report["performance_comparison"]["kernel_reduction"] is None


def test_a_stray_store_is_unsafe_though_the_values_match(case):
    case.edit("kernels.py", "value, x), mask=inside)", "value, x))")
    assert (case.run()[0]["error_code"], case.exit_code) == ("unsafe_kernel", 5)


def test_steps_may_change_rank_and_shape_under_the_cases_own_tolerance(case):
    (case.folder / "gen_input.py").write_text(
        "import numpy\ndef generate_inputs(shape): return (numpy.random.rand(*shape).astype('float32'),)"
    )
    (case.folder / "reference.py").write_text("def compute_reference(x): return (x.astype('f8') ** 2).sum(-1)")
    (case.folder / "k.py").write_text("def square(x): return x.float() ** 2\ndef add(x): return x.sum(-1) * 1.001")
    steps = [{"name": name, "entry": f"k.py:{name}"} for name in ("square", "add")]
    case.contract |= {
        "inputs": [{"dtype": "bfloat16", "dynamic": True}],
        "outputs": [{"dtype": "float32", "dynamic": True}],
        "variants": {"two parts": {"steps": steps}},
    }
    case.entry["shapes"] = [[2, 3, 8]]
    for rtol, code in ((2e-3, 0), (5e-4, 5)):
        case.contract["verification"]["rtol"] = rtol
        (report,) = case.run(variants=("two parts",), shapes=())
        assert (case.exit_code, report["precision"]["element_count"]) == (code, 6)
        # No one step is known to be the cause of a wrong value.
        assert (report["step"], [step["stage_status"] for step in report["steps"]]) == (-1, ["completed"] * 2)


def test_a_steps_tensors_are_reported_as_it_gave_them(case):
    case.edit("kernels.py", "torch.isinf(x)", "torch.isinf(x)[None]")
    case.edit("kernels.py", "def either(", "def either(a, b): return a[0] | b\ndef unused(")
    del case.contract["variants"]["unfused"]["steps"][0]["outputs"]
    first, second, _ = case.run(variants=("unfused",), mode=Mode.RUN, warmup=0)[0]["steps"]
    for spec in (first["output_specs"][0], second["input_specs"][0]):
        assert (case.exit_code, spec["dtype"], spec["shape"]) == (0, "bool", [1, 127, 129])


@pytest.mark.parametrize(
    ("body", "code", "first"),
    [
        ("= None", "entry_failed", "not_run"),
        ("= lambda a, b: 1 / 0", "exception", "completed"),
        ("= lambda a, b: a.float()", "step_contract", "completed"),
        ("= lambda a, b: __import__('os').abort()", "crash", "completed"),
    ],
)
def test_the_step_that_failed_is_marked(case, body, code, first):
    case.edit("kernels.py", "def either(", f"either {body}\ndef unused(")
    (report,) = case.run(variants=("unfused",))
    states = [(step["stage_status"], step["error_code"]) for step in report["steps"]]
    assert (report["step"], states) == (1, [(first, ""), ("failed", code), ("not_run", "")])
    assert json.loads(Path(report["steps"][1]["report_path"]).read_text())["reason"] == report["reason"]


@pytest.mark.parametrize(
    ("method", "error", "code"),
    [
        ("missing", PermissionError("planted"), "support_failed"),
        ("execute", OSError("planted"), "execution_failed"),
        ("execute", KeyError("planted"), "internal"),
    ],
)
def test_a_backend_that_breaks_leaves_a_report(case, monkeypatch, method, error, code):
    monkeypatch.setattr(TorchBackend, method, Mock(side_effect=error))
    (report,) = case.run()
    assert (report["error_code"], case.exit_code, "planted" in report["reason"]) == (code, 4, True)


def test_a_name_that_the_file_system_refuses_fails_its_stage(case):
    case.contract["variants"]["unfused"]["steps"][0]["inputs"] = ["x" * 300]
    assert (case.run(variants=("unfused",))[0]["error_code"], case.exit_code) == ("prepare_failed", 4)


@pytest.mark.parametrize(("level", "code"), [("required", "performance_failed"), ("optional", "")])
def test_a_backend_that_gives_no_times_fails_if_they_are_required(case, monkeypatch, level, code):
    execute = TorchBackend.execute
    monkeypatch.setattr(TorchBackend, "execute", lambda self, task: execute(self, replace(task, timed=False)))
    case.entry["performance"] = level
    (report,) = case.run(mode=Mode.RUN)
    assert (report["error_code"], case.exit_code, report["performance"]["actual"]) == (code, 4 * bool(code), None)


def test_a_case_for_one_chip_finds_its_profile_in_a_folder(case, tmp_path):
    profile = {"profile": "mine", "real_device_backend": "torch", "torch_device": "cpu", "dtypes": ["float16", "bool"]}
    (tmp_path / "chips").mkdir()
    (tmp_path / "chips" / "mine.json").write_text(json.dumps(profile))
    case.entry["soc"] = "mine"
    assert case.run(profile=tmp_path / "chips")[0]["error_code"] == "invalid_case"
    case.contract["support_matrix"] = [case.entry]
    (report,) = case.run(profile=tmp_path / "chips", mode=Mode.PREPARE)
    assert (report["soc"], report["stage_status"]) == ("mine", "prepare_only")


@pytest.mark.parametrize(
    ("file", "old", "new", "code", "words"),
    [
        ("gen_input.py", "random.random(shape)\n", "1 / 0\n", "input_generation_failed", "gen_input.py:8"),
        ("gen_input.py", "return x, ", "return ", "input_count", "3 inputs"),
        ("gen_input.py", "< 0.25", "* 9", "input_specs", "inputs[1].dtype"),
        ("reference.py", "compute_reference", "compute", "reference_failed", "compute_reference"),
        ("reference.py", "return ", "return x, ", "output_count", "1 outputs"),
        ("reference.py", "value, x)", "1, 0)", "output_specs", "outputs[0].dtype"),
        ("reference.py", "value, x)", "value, x) * np.nan", "precision_failed", "NaN"),
        ("kernels.py", "def isinf", "def other", "entry_failed", "no function isinf"),
        ("kernels.py", "torch.isinf(x)", "x", "step_contract", "steps[0].outputs[0].dtype"),
        ("kernels.py", "torch.isinf(x)", "x.nothing", "exception", "AttributeError"),
        ("kernels.py", "torch.isinf(x)", "__import__('os').abort()", "crash", "SIGABRT"),
    ],
)
def test_a_faulty_script_has_a_code_and_a_report(case, file, old, new, code, words):
    case.edit(file, old, new)
    (report,) = case.run(variants=("unfused",))
    assert (report["error_code"], case.exit_code) == (code, 5 if code == "precision_failed" else 4)
    assert words in report["reason"]


def test_an_endless_script_times_out(case):
    case.edit("reference.py", "    return", "    while True: pass\n    return")
    assert case.run(timeout=1)[0]["error_code"] == "timeout"


def test_the_first_step_has_no_previous(case):
    case.contract["variants"]["unfused"]["steps"][0]["inputs"] = ["$previous"]
    (report,) = case.run(variants=("unfused",))
    assert (report["error_code"], "variants.unfused.steps[0].inputs[0]" in report["reason"]) == ("step_contract", True)
    assert report["step"] == 0


@pytest.mark.parametrize(("level", "status"), [("required", "required_capability_failed"), ("optional", "skipped")])
def test_a_missing_capability_starts_no_work(case, level, status):
    case.entry["performance"] = level
    (report,) = case.run(mode=Mode.PERFORMANCE, metric=CaseMetric.KERNEL_DURATION, warmup=1, repeat=3)
    assert (report["stage_status"], case.exit_code) == (status, 3 * (level == "required"))
    assert ([Path(each).name for each in report["artifact_paths"]], "PASSED" in case.text) == (["report.json"], False)


def test_a_backend_that_is_not_installed_is_a_missing_capability(case):
    profile = case.folder / "chip.json"
    profile.write_text(json.dumps({"profile": "cpu", "real_device_backend": "absent", "dtypes": ["float16", "bool"]}))
    case.entry["backend"] = "absent"
    assert ("'absent'" in case.run(profile=profile)[0]["reason"], case.exit_code) == (True, 3)


def test_what_is_not_compared_is_never_passed(case):
    for options in ({"shapes": ((5, 5),)}, {"variants": ("other",)}, {"backend": "other"}):
        assert case.run(**options)[0]["stage_status"] == "not_applicable"
    assert case.run(mode=Mode.PREPARE)[0]["stage_status"] == "prepare_only"
    case.entry["precision"] = "unsupported"
    assert (case.run(variants=("unfused",))[0]["stage_status"], case.exit_code) == ("skipped", 0)


def test_a_run_that_is_stopped_leaves_a_report_that_is_no_pass(case, monkeypatch):
    monkeypatch.setattr(TorchBackend, "execute", lambda *_: sys.exit())
    with pytest.raises(SystemExit):
        case.run()
    (report,) = (json.loads(path.read_text()) for path in case.folder.parent.glob("out/*/report.json"))
    assert (report["stage_status"], report["error_code"]) == ("failed", "interrupted")


def test_a_card_that_is_absent_is_a_missing_capability(case):
    assert (case.run(soc_profile="cuda", device=99)[0]["executed_on"], case.exit_code) == (None, 3)


def test_a_missed_threshold_fails(case):
    case.contract["performance"]["kernel_reduction_required"] = 3
    assert (case.run(variants=("all",))[0]["error_code"], case.exit_code) == ("performance_threshold_failed", 4)


@pytest.mark.parametrize(
    ("words", "code", "error"),
    [
        ("--shape 3 4 5 --shape 6x7", 0, ""),
        ("--soc-profile unheard_of", 4, "invalid_case"),
        ("--profiler --warmup 3 --repeat 3", 4, "invalid_run_parameters"),
        ("--repeat 0", 4, "invalid_run_parameters"),
    ],
)
def test_the_command_line(tmp_path, words, code, error):
    done = CliRunner().invoke(app, ["case", "--case", str(EXAMPLE), "--output-dir", str(tmp_path), *words.split()])
    reports = [json.loads(path.read_text()) for path in tmp_path.glob("*/report.json")]
    assert (done.exit_code, {each["error_code"] for each in reports}) == (code, {error})
    assert code or sorted(each["run_parameters"]["shape"] for each in reports) == [[3, 4, 5], [6, 7]]


def test_the_command_itself_needs_no_torch():
    code = "import sys, kassay.workflows.case.stages, kassay.plugin.cases; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
