import json
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest
import torch

DOUBLING = Path(__file__).parents[1] / "cases/programs/doubling.py"
UNMASKED_STORE = 15


@pytest.fixture
def run(tmp_path):
    shutil.copy(DOUBLING, tmp_path)

    def run(source, *arguments):
        (tmp_path / "main.py").write_text(textwrap.dedent(source))
        command = [sys.executable, "-m", "kassay", "exec", "--json", "result.json", *(arguments or ["main.py"])]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, input="typed")
        path = tmp_path / "result.json"
        process.result = json.loads(path.read_text()) if path.exists() else None
        return process

    return run


def first_suspect(process):
    suspect = process.result["findings"][0]["suspects"][0]
    return Path(suspect["file"]).name, suspect["line"]


@pytest.mark.parametrize("start", [["main.py"], ["-m", "main"]])
def test_the_program_sees_what_python_shows_it(run, tmp_path, start):
    source = "import sys; print(__name__, sys.argv, sys.path, input(), 'torch' in sys.modules); sys.exit(7)"
    arguments = [*start, "--json", "-m", "--help"]
    process = run(source, *arguments)
    python = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True, input="typed")
    assert (process.returncode, process.stdout) == (7, python.stdout)
    assert process.result["verdict"] == "error"


def test_a_right_program_passes_on_the_target(run):
    source = """
        import os
        os.environ["TRITON_INTERPRET"] = "1"
        import triton, torch
        from doubling import double, double_kernel

        assert torch.cuda.get_device_capability() == (8, 0) and torch.ones(1).is_cpu
        assert torch.empty(3, device="cuda").isnan().all()
        assert double().cpu().numpy().tolist() == [2] * 100
        assert triton.testing.do_bench(double, warmup=1, rep=1) > 0

        x, y = torch.ones(8, device="cuda"), torch.zeros(8, device="cuda")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            double_kernel[(1,)](x + 1, y, 8, True, 64)
        assert not y.any()
        x += 1
        graph.replay()
        assert y.tolist() == [6] * 8
    """
    process = run(source, "--target", "sm_80", "main.py")
    assert process.returncode == 0, process.stderr
    assert (process.result["verdict"], process.result["executed_on"]) == ("passed", "cpu-engine")
    assert "PASSED  main.py  (cpu-engine, as sm_80)" in process.stderr


@pytest.mark.parametrize(
    "source",
    [
        "from doubling import *; double(masked=False)",
        "from doubling import *; overrun_quietly(); import os; os.kill(os.getpid(), 9)",
        "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import doubling; doubling.overrun_quietly()'])",
    ],
    ids=["raised", "swallowed and killed", "in a subprocess"],
)
def test_a_fault_decides_the_exit_code(run, source):
    process = run(source)
    assert (process.returncode, process.result["verdict"]) == (5, "unsafe")
    assert first_suspect(process) == ("doubling.py", UNMASKED_STORE)
    assert "tl.store(y_ptr + offsets, 2 * x)" in process.stderr
    assert "src/kassay" not in process.stderr


def test_a_program_that_launches_nothing_is_not_a_pass(run):
    assert [run("", *flags, "main.py").returncode for flags in ([], ["--strict"])] == [0, 3]
    assert run("").result["verdict"] == "unchecked"


def test_a_check_that_the_program_starts_does_not_take_the_pretence_for_hardware(run):
    operator = DOUBLING.parents[1] / "harness/gated_product.py"
    process = run("", "-m", "kassay", "check", "--device", "cuda", operator)
    assert ("hardware" in process.stdout) == torch.cuda.is_available()
    assert ("no cuda device" in process.stderr) != torch.cuda.is_available()


def test_a_crash_names_its_line(run):
    process = run("import ctypes\nctypes.string_at(0)")
    assert (process.returncode, first_suspect(process)) == (4, ("main.py", 2))
    assert "SIGSEGV" in process.stderr


def test_a_time_out_names_its_line_and_leaves_no_process(run):
    source = "import subprocess\nprint(subprocess.Popen(['sleep', '600']).pid, flush=True)\nwhile True: pass"
    process = run(source, "--timeout", "3", "main.py")
    assert (process.returncode, first_suspect(process)) == (4, ("main.py", 3))
    child = int(process.stdout)
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing.py"], "no file missing.py"),
        (["pytest"], "put -m before it"),
        (["-m"], "-m MODULE"),
        (["--tagret", "sm_80", "main.py"], "not --tagret"),
        (["--target", "sm_1", "main.py"], "sm_90"),
        (["--timeout", "0", "main.py"], "more than 0"),
    ],
)
def test_a_wrong_command_line_exits_2(run, arguments, words):
    process = run("", *arguments)
    assert process.returncode == 2
    assert words in process.stderr


def test_tritons_variable_puts_kernels_on_payloads(run, monkeypatch):
    monkeypatch.setenv("TRITON_INSTRUMENTATION_MODE", "fpsan")
    source = """
        import kassay, torch, triton, triton.language as tl

        @triton.jit
        def square(x):
            tl.store(x, tl.load(x) * tl.load(x))

        x = kassay.unembed(torch.tensor([7], device="cuda"))
        square[(1,)](x)
        print(kassay.embed(x).item(), x.device)
    """
    process = run(source)
    assert (process.returncode, process.stdout) == (0, "49 cuda:0\n")
    assert "payloads of FpSan 3." in process.stderr
