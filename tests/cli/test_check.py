import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from kassay.cli import app
from kassay.errors import UsageError

KASSAY = [sys.executable, "-m", "kassay"]
EXAMPLES = Path(__file__).parents[2] / "examples"
HARNESS = Path(__file__).parents[1] / "cases" / "harness"


def run(*arguments, **options):
    return subprocess.run([*KASSAY, *map(str, arguments)], capture_output=True, text=True, **options)


def test_the_command_line_imports_no_torch():
    code = "import sys, kassay.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_noisy_file_leaves_the_verdict_first_and_the_json_whole(tmp_path):
    done = run("check", HARNESS / "logged_softsign.py", "--device", "cpu", "--json", tmp_path / "new" / "r.json")
    assert (done.returncode, done.stdout.split()[:2]) == (0, ["PASSED", "logged_softsign"])
    saved = json.loads((tmp_path / "new" / "r.json").read_text())
    expected = {"schema_version": 1, "verdict": "passed", "executed_on": "cpu-engine", "target": "sm_90", "seed": 0}
    assert expected.items() <= saved.items()
    assert {"python", "torch", "triton", "kassay"} <= saved["versions"].keys()
    assert "races inside one program" in saved["not_checked"]


def test_the_printed_command_repeats_a_failure(tmp_path):
    path = tmp_path / "it's 算子 [1].py"
    path.write_bytes((EXAMPLES / "axpy_unsafe.py").read_bytes())
    first = run("check", path.name, "--device", "cpu", "--json", "r.json", cwd=tmp_path)
    (again,) = (line.removeprefix("Again: kassay ") for line in first.stdout.splitlines() if line.startswith("Again"))
    second = run(*shlex.split(again), cwd=tmp_path)
    assert (first.returncode, second.returncode) == (5, 5)
    assert first.stdout.split("Again")[0] == second.stdout.split("Again")[0]
    finding = json.loads((tmp_path / "r.json").read_text(encoding="utf-8"))["findings"][0]
    assert (finding["verdict"], finding["case"]) == ("unsafe", {"N": 1000})
    assert finding["suspects"][0] == {"file": str(path), "line": 26}


def test_an_invalid_file_exits_2_and_replaces_an_older_result(tmp_path):
    (tmp_path / "r.json").write_text('{"verdict": "passed"}')
    done = run("check", tmp_path / "absent.py", "--json", tmp_path / "r.json")
    assert (done.returncode, done.stderr) == (2, f"kassay: There is no file {tmp_path / 'absent.py'}.\n")
    assert json.loads((tmp_path / "r.json").read_text())["verdict"] == "error"


@pytest.mark.parametrize(
    "options",
    [
        "--target sm_1",
        "--timeout 0",
        "--timeout nan",
        "--atol -1",
        "--variation N",
        "--variation N=many",
        "--variation layout=round",
        "--json .",
        f"--json {shlex.quote(str(EXAMPLES / 'softmax.py' / 'r.json'))}",
    ],
)
def test_a_bad_option_is_refused_before_any_work(options):
    outcome = CliRunner().invoke(app, ["check", str(EXAMPLES / "softmax.py"), *shlex.split(options)])
    assert isinstance(outcome.exception, UsageError)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_no_process_outlives_the_command(tmp_path, ending):
    (tmp_path / "op.py").write_text(
        "import subprocess\n"
        "subprocess.Popen(['sleep', '1000'], start_new_session=True)\n"
        "print('looping')\n"
        "while True: pass\n"
    )
    with subprocess.Popen(
        [*KASSAY, "check", "op.py", "--show-output"], cwd=tmp_path, stderr=subprocess.PIPE
    ) as command:
        assert command.stderr.readline() == b"looping\n"
        family = psutil.Process(command.pid).children(recursive=True)
        assert len(family) == 4
        os.kill(command.pid, ending)
        assert b"Traceback" not in command.stderr.read()
    deadline = time.monotonic() + 60
    while any(map(is_alive, family)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_alive, family))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
