"""Real libraries run unchanged. Install them with `pip install --no-deps -r benchmarks/libraries/requirements.txt`."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

from kassay.render.terminal import render
from kassay.results import Verdict
from kassay.workflows.check.isolated import SERVICE
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.check.stages import check_file
from kassay.workflows.processes.workers import ForkServer

FILES = sorted((Path(__file__).parent / "cases/libraries").glob("*.py"))
TRIAL = Path(__file__).parents[1] / "benchmarks/libraries/trial.py"
PACKAGES = {"liger": "liger_kernel", "fla": "fla", "gems": "flag_gems"}


def require(library):
    # Not importorskip: these libraries look for a GPU as they are imported.
    if importlib.util.find_spec(PACKAGES[library]) is None:
        pytest.skip(f"{PACKAGES[library]} is not installed")


@pytest.fixture(scope="module")
def server():
    with ForkServer(SERVICE) as server:
        yield server


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_right_library_kernel_passes(server, path):
    require(path.stem.partition("_")[0])
    result = check_file(path, CheckOptions(device="cpu", declared_only=True), server=server)
    assert result.verdict is Verdict.PASSED, render(result).plain


def test_the_trial_passes_right_kernels_and_rejects_planted_faults():
    require("gems")
    process = subprocess.run([sys.executable, TRIAL, "gems.rms_norm", "gems.registered_tanh"], capture_output=True)
    assert b"2 of 2 entry points" in process.stdout, process
    assert b"3 of 3 planted faults were rejected" in process.stdout
