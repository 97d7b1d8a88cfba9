"""Operator files in the styles of Ascend's users: right as they stand, and with one line made wrong."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from kassay.results import Verdict
from kassay.workflows.check import locating
from kassay.workflows.check.isolated import SERVICE
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.check.stages import check_file
from kassay.workflows.processes.workers import ForkServer

OPERATORS = Path(__file__).with_name("operators")
FAULTS = [
    ("norm_rope", "axis=1) / DIM", "axis=1) / HALF", Verdict.WRONG),
    ("norm_rope", "turned, -second,", "turned, second,", Verdict.WRONG),
    ("norm_rope", "normed, offsets=(0, HALF)", "normed, offsets=(0, 0)", Verdict.WRONG),
    ("norm_rope", "normed, offsets=(0, HALF)", "normed, offsets=(0, HALF + 1)", Verdict.UNSAFE),
    ("norm_rope", "sin_ptr + token * DIM", "sin_ptr + token * HALF", Verdict.WRONG),
    ("scatter_softmax", 'x, -float("inf"))', "x, 0.0)", Verdict.WRONG),
    ("scatter_softmax", "(result, (i, 0)", "(result, (0, 0)", Verdict.WRONG),
    ("scatter_softmax", "(places, (i,))", "(places, (i + 1,))", Verdict.UNSAFE),
    ("scatter_softmax", "places_ptr + row, mask=row < rows", "places_ptr + row", Verdict.UNSAFE),
    ("matmul_tanh", "total += tl.dot", "total = tl.dot", Verdict.WRONG),
    ("matmul_tanh", "(half * (BM // 2), 0)", "(half, 0)", Verdict.WRONG),
    ("matmul_tanh", "total += tl.dot(a, b)", "total += tl.dot(a, b).to(tl.bfloat16)", Verdict.WRONG),
    ("matmul_tanh", "libdevice.tanh(", "libdevice.atan(", Verdict.WRONG),
    ("matmul_tanh", "(inner < K))", "(inner < K), care_padding=False)", Verdict.WRONG),
]
FOUND_BY_AN_EDIT = ("turned, second,", "normed, offsets=(0, 0)", "x, 0.0)")


@pytest.fixture(scope="module")
def check():
    with ForkServer(SERVICE) as server:
        yield lambda path, **options: check_file(path, CheckOptions(**options), server=server)


@pytest.mark.parametrize("path", sorted(OPERATORS.glob("*.py")), ids=lambda path: path.stem)
def test_a_right_file_passes_on_the_engine(check, path):
    result = check(path, declared_only=True)
    assert result.verdict is Verdict.PASSED, result.findings
    assert (result.platform.executed_on, result.platform.target) == ("cpu-engine", "Ascend910B2")
    assert result.platform.versions["triton-ascend"] == "3.2.0"
    assert not [each for each in result.not_checked if "float64" in each]


@pytest.mark.parametrize(("name", "right", "wrong", "verdict"), FAULTS)
def test_a_planted_fault_is_located(check, tmp_path, monkeypatch, name, right, wrong, verdict):
    # So that the machine's load decides nothing.
    monkeypatch.setattr(locating, "_SECONDS", 120.0 if wrong in FOUND_BY_AN_EDIT else 0.0)
    text = (OPERATORS / f"{name}.py").read_text()
    (line,) = (number for number, each in enumerate(text.splitlines(), 1) if right in each)
    (path := tmp_path / "op.py").write_text(text.replace(right, wrong))
    finding = check(path, declared_only=True).findings[0]
    assert (finding.verdict, finding.suspects[0].file, finding.suspects[0].line) == (verdict, str(path), line), finding


def test_exec_runs_a_script_and_finds_its_fault(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import torch_npu, torch, triton, triton.language as tl\n"
        "@triton.jit\n"
        "def fill(out):\n"
        "    tl.store(out + tl.arange(0, 24), 1.0)\n"
        "fill[(1,)](out := torch.zeros(24).npu())\n"
        "print(out.sum(), triton.testing.do_bench(lambda: fill[(1,)](out), warmup=0, rep=0) > 0)\n"
        "fill[(1,)](torch.zeros(23, device='npu:0'))\n"
    )
    command = [sys.executable, "-m", "kassay", "exec", "--json", tmp_path / "out.json", script]
    run = subprocess.run(command, capture_output=True, text=True)
    report = json.loads((tmp_path / "out.json").read_text())
    assert (run.returncode, run.stdout) == (5, "tensor(24., device='npu:0') True\n"), run.stderr
    assert (report["executed_on"], report["findings"][0]["suspects"][0]["line"]) == ("cpu-engine", 4)
