import json
import os
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from kassay.cli import app
from kassay.errors import UsageError

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
OPERATOR = """import os, signal, time, torch
from operator_api import OperatorCase
DTYPE = torch.float32
with open(os.environ["SWEEP_LOG"], "a") as log:
    log.write(os.path.basename(__file__) + "\\n")
def make_cases(runtime):
    return [OperatorCase(((8,),))]
def golden(x):
    return x * 2
def custom_op(x):
    {}
    return x + x
"""


class Folder:
    def __init__(self, root):
        self.files, self.output, self.log = root / "my files", root / "results.jsonl", root / "log"
        self.files.mkdir()
        self.arguments = ["sweep", str(self.files), "--output", str(self.output), "--device", "cpu", "--declared-only"]

    def write(self, **bodies):
        for name, body in bodies.items():
            (self.files / f"{name}.py").write_text(OPERATOR.format(body))

    def sweep(self, *flags):
        self.log.write_text("")
        return CliRunner().invoke(app, [*self.arguments, *flags], catch_exceptions=False)

    def results(self):
        records = [json.loads(line) for line in self.output.read_text().splitlines()]
        by_name = {Path(record["file"]).stem: record for record in records}
        assert len(by_name) == len(records)
        return by_name

    def verdicts(self):
        return {name: record["verdict"] for name, record in self.results().items()}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    made = Folder(tmp_path)
    monkeypatch.setenv("SWEEP_LOG", str(made.log))
    return made


def test_no_file_harms_another(folder, tmp_path):
    folder.write(
        a_meddles="torch.Tensor.__add__ = torch.Tensor.__sub__; os.environ['LEFT'] = '1'; return x * 2",
        b_is_right="assert 'LEFT' not in os.environ",
        crashes="os.abort()",
        grows="kept = [bytearray(b'x' * 2**25) for _ in range(48)]; time.sleep(100)",
        is_wrong="return x.sum()",
        killed_once=f"os.path.exists(r'{tmp_path}/once') or (open(r'{tmp_path}/once', 'w'), os.kill(os.getpid(), 9))",
    )
    (folder.files / "junk.py").write_text("```python")
    done = folder.sweep("--jobs", "1", "--memory", "0.75", "--json", str(tmp_path / "summary.json"))
    results = folder.results()
    assert {name: each["findings"][0]["kind"] for name, each in results.items() if each["exit_code"]} == {
        "crashes": "crash",
        "grows": "over-memory",
        "is_wrong": "shape",
        "junk": "invalid",
    }
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (done.exit_code, summary["files"], summary["fast_p"]["0"], summary["fast_p"]["1"]) == (5, 7, 3 / 7, None)
    assert "3 of 7 files are right" in done.output


def test_a_sweep_resumes_after_a_kill_and_follows_changes(folder):
    folder.write(a="pass", b="pass", c="time.sleep(1000)")
    command = subprocess.Popen([sys.executable, "-m", "kassay", *folder.arguments, "--jobs", "1"])
    while command.poll() is None and not (folder.log.exists() and "c.py" in folder.log.read_text()):
        time.sleep(0.05)
    command.kill()
    command.wait()
    with folder.output.open("a") as stream:
        stream.write('{"key": "12')
    folder.write(b="raise ValueError", c="pass")
    assert folder.sweep().exit_code == 4
    assert sorted(folder.log.read_text().split()) == ["b.py", "c.py"]
    assert folder.verdicts() == {"a": "passed", "b": "error", "c": "passed"}

    (folder.files / "b.py").unlink()
    folder.write(c="time.sleep(1000)")
    folder.sweep("--seed", "1", "--file-timeout", "6")
    results = folder.results()
    assert (results["a"]["seed"], results["b"]["seed"], results["c"]["findings"][0]["kind"]) == (1, 0, "timeout")


ON_RAY = """
import subprocess, sys
from loopback_ray import two_nodes
with two_nodes() as address:
    for device in ("cuda", "cpu"):
        command = [sys.executable, "-m", "kassay", *sys.argv[1:], "--ray", address, "--device", device]
        print(subprocess.run(command, stdout=subprocess.DEVNULL).returncode)
"""
KILLS_RAYS_WORKER = (
    "import psutil; os.path.exists(mark := os.environ['SWEEP_LOG'] + '.once') or "
    "(open(mark, 'w'), psutil.Process().parent().parent().parent().kill(), time.sleep(100))"
)


def test_two_ray_nodes_survive_the_loss_of_a_worker(folder):
    pytest.importorskip("ray")
    folder.write(a="pass", b=KILLS_RAYS_WORKER, c="os.abort()", d="return x.sum()")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join((str(BENCHMARKS), *sys.path))}
    done = subprocess.run(
        [sys.executable, "-c", ON_RAY, *folder.arguments], env=environment, capture_output=True, text=True
    )
    assert done.stdout.split()[-2:] == ["2", "5"], done.stderr
    assert "resource GPU" in done.stderr
    assert folder.verdicts() == {"a": "passed", "b": "passed", "c": "error", "d": "wrong"}
    assert folder.log.read_text().split().count("b.py") == 2


def test_a_node_without_the_files_judges_copies(tmp_path, folder):
    from kassay.workflows.check.options import CheckOptions
    from kassay.workflows.sweep import cluster
    from kassay.workflows.sweep.finding import Item
    from kassay.workflows.sweep.judging import Terms

    file = tmp_path / "elsewhere" / "op.py"
    files = {file: OPERATOR.format("import beside").encode(), file.with_name("beside.py"): b"raise ValueError"}
    record = cluster.judge_on_node(Item(file), files, Terms(options=CheckOptions(device="cpu")))
    cluster._judge().close()
    cluster._judge.cache_clear()
    assert record["findings"][0]["suspects"][0] == {"file": str(file.with_name("beside.py")), "line": 1}


def test_on_a_device_right_answers_are_timed(folder, monkeypatch):
    plugin = Path(__file__).parents[1] / "cases" / "plugin"
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join((str(plugin), *sys.path)))
    monkeypatch.setenv("MOCK_EXECUTED_ON", "hardware")
    model = "class {}(torch.nn.Module):\n    def forward(self, x):\n        spend({})\n        {}\n"
    (folder.files / "problem.py").write_text(
        "import torch\nfrom mock_gpu import spend\ndef get_inputs():\n    return [torch.randn(8)]\n"
        + model.format("Model", 180, "return x * 2")
    )
    kernel = "out = torch.empty(8); out.numpy()[:] = x.numpy() * 2; return out"
    for name, microseconds, body in (("quick", 100, kernel), ("slow", 300, kernel), ("idle", 10, "return x * 2")):
        (folder.files / f"{name}.py").write_text(model.format("ModelNew", microseconds, body))
    folder.sweep("--device", "mock", "--json", str(summary := folder.output.with_name("summary.json")))
    assert folder.verdicts() == {"quick": "passed", "slow": "passed", "idle": "wrong"}
    assert json.loads(summary.read_text())["fast_p"] == {"0": 2 / 3, "0.5": 2 / 3, "1": 1 / 3, "1.5": 1 / 3, "2": 0}


def test_reports_hold_every_file_of_the_sweep_and_can_be_made_again(folder, tmp_path, monkeypatch):
    folder.write(gone="pass", right="pass", **{"<b>wrong": "return x.sum()"})
    folder.sweep()
    (folder.files / "gone.py").unlink()
    html, junit = tmp_path / "report.html", tmp_path / "junit.xml"
    flags = ["--html", str(html), "--junit", str(junit)]
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    done = folder.sweep(*flags)
    suite = ElementTree.parse(junit).getroot()
    failed = {Path(test.get("name")).stem: test.find("failure") is not None for test in suite.iter("testcase")}
    assert (failed, suite.get("tests"), suite.get("failures")) == ({"right": False, "<b>wrong": True}, "2", "1")
    assert (done.exit_code, done.output.count("::error ")) == (5, 1)
    assert "1 of 2 files are right" in html.read_text()
    assert "<b>wrong" not in html.read_text()

    lines = folder.output.read_text().splitlines()
    right, wrong = (next(line for line in lines if f"{name}.py" in line) for name in ("right", "wrong"))
    folder.output.write_text(f"{right}\n" * 1500 + f"\r\n{wrong}\r\n" + right[:50], "utf-8-sig")
    assert CliRunner().invoke(app, ["report", str(folder.output), *flags]).exit_code == 0
    assert ElementTree.parse(junit).getroot().get("tests") == "1501"
    assert ("wrong.py" in html.read_text(), html.stat().st_size < 200_000) == (True, True)

    folder.output.write_text(f"{right}\n" + wrong.replace('"verdict": "wrong"', '"verdict": "passed"', 1) + "\n")
    done = CliRunner().invoke(app, ["report", str(folder.output), *flags])
    assert (type(done.exception), "ERROR" in html.read_text()) == (UsageError, True)


def test_a_sweep_that_cannot_run_leaves_no_older_report(tmp_path):
    (junit := tmp_path / "junit.xml").write_text("<testsuites/>")
    CliRunner().invoke(app, ["sweep", str(tmp_path / "absent"), "--junit", str(junit)])
    assert ElementTree.parse(junit).getroot().get("errors") == "1"
