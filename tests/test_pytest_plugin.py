import shutil
import subprocess
import sys
from pathlib import Path

import pytest

DOUBLING = Path(__file__).parent / "cases/programs/doubling.py"
SUITE = """
import pytest
from doubling import double, overrun_quietly

def test_right():
    assert double().sum().item() == 200

def test_raised():
    double(masked=False)

def test_swallowed():
    overrun_quietly()

@pytest.mark.xfail
def test_excused():
    double(masked=False)

def test_after():
    assert double().is_cuda
"""


@pytest.fixture
def run(tmp_path):
    shutil.copy(DOUBLING, tmp_path)

    def run(suite, *command):
        (tmp_path / "test_suite.py").write_text(suite)
        return subprocess.run([sys.executable, "-m", *command], cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    ("command", "status"),
    [(["pytest", "--kassay"], 1), (["pytest", "--kassay", "-n", "1"], 1), (["kassay", "exec", "-m", "pytest"], 5)],
    ids=["flag", "xdist", "exec"],
)
def test_each_test_with_a_faulty_launch_fails(run, tmp_path, command, status):
    (tmp_path / "conftest.py").write_text("import torch\nassert 'H100' in torch.cuda.get_device_name()")
    process = run(SUITE, *command)
    output = process.stdout + process.stderr
    assert process.returncode == status
    assert "3 failed, 2 passed" in output
    assert all(f"FAILED test_suite.py::test_{name}" in output for name in ("raised", "swallowed", "excused"))
    assert ">  15 |         tl.store(y_ptr + offsets, 2 * x)" in output
    assert output.count("UNSAFE  pytest  (cpu-engine, as sm_90)") == 1


def test_a_fault_outside_any_test_fails_the_run(run):
    suite = "import doubling\ndoubling.overrun_quietly()\ndef test_right(): assert doubling.double().all()"
    process = run(suite, "pytest", "--kassay", "--kassay-target", "sm_80")
    assert process.returncode == 1
    assert "1 passed" in process.stdout
    assert "UNSAFE  pytest  (cpu-engine, as sm_80)" in process.stdout


def test_without_the_flag_torch_is_not_imported(run):
    assert run("import sys\ndef test_it(): assert 'torch' not in sys.modules", "pytest").returncode == 0


def test_an_unknown_target_is_a_usage_error(run):
    process = run("", "pytest", "--kassay", "--kassay-target", "sm_1")
    assert process.returncode == pytest.ExitCode.USAGE_ERROR
    assert "sm_90" in process.stderr
