"""PyPTO on its interpreter. The first test builds that, unless the cache has it."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kassay.errors import UsageError
from kassay.workflows.bisect.stages import SERVICE, bisect_file
from kassay.workflows.check import locating
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.check.stages import check_file
from kassay.workflows.processes.workers import ForkServer

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("pypto") is None or shutil.which("g++") is None, reason="needs the extra pypto, and g++"
)
KERNELS = Path(__file__).with_name("pypto_kernels")
MOCK_DEVICE = Path(__file__).parents[3] / "tests/cases/plugin"
FAULTS = json.loads((KERNELS / "faults.json").read_text())
SOFTMAX = (KERNELS / "projected_softmax.py").read_text()


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), str(MOCK_DEVICE)))))
        server = ForkServer(SERVICE)
    with server:
        yield server


@pytest.fixture
def run(server, tmp_path):
    def run(command, text, device="cpu", **options):
        (path := tmp_path / "op.py").write_text(text, encoding="utf-8")
        return command(path, CheckOptions(device=device, declared_only=True), server=server, **options)

    return run


def planted(kernel, fault):
    text, (old, new) = (KERNELS / f"{kernel}.py").read_text(), FAULTS[kernel][fault]
    return text.replace(old, new), text[: text.index(old)].count("\n") + 1


@pytest.mark.parametrize("kernel", ["projected_softmax", "column_sums"])
def test_a_right_kernel_passes_on_the_interpreter(run, kernel):
    result = run(check_file, (KERNELS / f"{kernel}.py").read_text())
    assert (result.verdict, result.platform.executed_on) == ("passed", "interpreter")


@pytest.mark.parametrize(
    ("kernel", "fault"),
    [
        ("projected_softmax", "tail tile dropped"),
        ("projected_softmax", "stores an earlier value"),
        ("rms_norm", "residual subtracted"),
        ("rms_norm", "valid_shape one short"),
        ("blocked_matmul", "accumulator overwritten"),
        ("gated_mlp", "sum for product"),
        ("masked_scores", "comparison reversed"),
        ("rotary", "sign of a half"),
        ("column_sums", "tiles overlap"),
    ],
)
def test_a_fault_is_located(run, kernel, fault):
    text, line = planted(kernel, fault)
    result = run(bisect_file, text)
    assert (result.exit_code, result.findings[0].suspects[0].line) == (5, line)
    assert max(each.run for each in result.checkpoints) <= 7


def test_the_copy_with_its_checkpoints_is_kept(run, tmp_path):
    text, _ = planted("projected_softmax", "transposed weights")
    result = run(bisect_file, text, keep=tmp_path / "kept")
    states = {each.name: each.state for each in result.checkpoints}
    assert (states["tile"], states["scores"]) == ("right", "wrong")
    assert (tmp_path / "op.py").read_text() == text
    assert "checkpoint_0: pypto.Tensor([48, 32], pypto.DT_FP32)" in next(tmp_path.glob("kept/run-1/*.py")).read_text()


def test_check_needs_no_flags_names_the_line_and_leaves_no_litter(tmp_path):
    text, line = planted("projected_softmax", "transposed weights")
    (tmp_path / "算子 1.py").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    command = [sys.executable, "-m", "kassay", "check", "算子 1.py", "--json", "out.json"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, check=False).returncode == 5
    result = json.loads((tmp_path / "out.json").read_text())
    assert (result["executed_on"], result["findings"][0]["suspects"][0]["line"]) == ("interpreter", line)
    assert set(os.listdir(tmp_path)) == {"算子 1.py", "out.json"}


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("pypto.assemble(result, [i * TILE, 0], out)", "result = result * 1.0", "wrong"),
        ("result, [i * TILE, 0]", "result, [i * TILE + 9, 0]", "unsafe"),
        ("pypto.exp(", "pypto.no_such_op(", "error"),
        ("= weights / norm", "= weights / norm + pypto.view(w, [TILE, WIDTH], [0, 0])", "unchecked"),
        ("pypto.assemble(result, [i * TILE, 0], out)", "if pypto.cond(i > 0): out.move(result)", "error"),
    ],
    ids=["writes nothing", "stores past the end", "does not parse", "beyond the interpreter", "the parser refuses"],
)
def test_what_cannot_be_right_is_never_a_pass(run, old, new, verdict):
    result = run(check_file, SOFTMAX.replace(old, new))
    assert result.verdict == verdict
    if verdict != "wrong":
        assert result.findings[0].suspects[0].line == SOFTMAX[: SOFTMAX.index(old)].count("\n") + 1


def test_a_kernel_that_asks_for_the_npu_is_interpreted_too(run):
    assert run(check_file, SOFTMAX.replace("jit()", 'jit(runtime_options={"run_mode": pypto.RunMode.NPU})'))


def test_on_a_device_the_simulator_is_never_a_pass(run):
    assert run(check_file, SOFTMAX, "mock").verdict == "unchecked"


def test_an_interpreter_that_leaves_outputs_untouched_fails_its_self_check(run):
    blind = "import kassay_ascend.pypto.interpreter as hook\nhook.fill = lambda *_: None\n"
    with pytest.raises(UsageError, match="self-check"):
        run(check_file, SOFTMAX + blind)


def test_a_tolerance_below_rounding_blames_no_line(server):
    result = bisect_file(KERNELS / "layer_norm.py", CheckOptions(device="cpu", atol=0.0), server=server)
    assert (result.verdict, result.findings[0].suspects) == ("wrong", ())


ROWS = """\
import pypto
import torch
from operator_api import OperatorCase

DTYPE = torch.float32


def make_cases(runtime):
    return [OperatorCase(((17, 32),), {"ROWS": 17})]


def golden(x):
    return x.sigmoid()


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.NPU})
def kernel(x: pypto.Tensor([pypto.DYNAMIC, 32], pypto.DT_FP32), out: pypto.Tensor([pypto.DYNAMIC, 32], pypto.DT_FP32)):
    pypto.set_vec_tile_shapes(8, 32)
    zeros = pypto.full([8, 32], 0.0, pypto.DT_FP32)
    for at in pypto.loop(0, x.shape[0], 8):
        live = [(x.shape[0] - at).min(8), 32]
        tile = pypto.view(x, [8, 32], [at, 0], valid_shape=live)
        y = pypto.sigmoid(tile)
        pypto.assemble(y, [at, 0], out)


def custom_op(x):
    out = torch.empty_like(x)
    kernel(x, out)
    return out
"""
FOR_AN_NPU = ROWS.replace("DTYPE =", "torch.npu.set_device(0)\nDTYPE =").replace(
    "    out = torch.empty_like(x)\n",
    '    assert x.is_npu\n    out = torch.empty(x.shape, device="npu:0")\n    torch.npu.synchronize()\n',
)


def line_of(text, words):
    return text[: text.index(words)].count("\n") + 1


def first_suspect(result):
    return result.findings[0].suspects[0].line


@pytest.mark.parametrize("imports", ["", "import torch_npu\n"])
def test_a_file_for_an_npu_runs_unchanged_and_is_not_called_hardware(run, imports):
    result = run(check_file, imports + FOR_AN_NPU, "auto" if not Path("/dev/davinci_manager").exists() else "cpu")
    assert (result.verdict, result.platform.executed_on) == ("passed", "interpreter")


@pytest.mark.parametrize(
    ("new", "verdict"),
    [("pypto.assemble(y, [at, 0], out)", "passed"), ("pass", "unchecked"), ("out[at + 8 :, :] = y", "unsafe")],
)
def test_a_script_is_interpreted_and_must_write_something(tmp_path, new, verdict):
    text = FOR_AN_NPU.replace("RunMode.NPU", "RunMode.SIM").replace("pypto.assemble(y, [at, 0], out)", new)
    ending = """
x = torch.randn(17, 32, device="npu:0")
try:
    print(torch.allclose(custom_op(x), golden(x)))
except Exception:
    pass
"""
    (tmp_path / "script.py").write_text(text + ending)
    command = [sys.executable, "-m", "kassay", "exec", "--json", "out.json", "script.py"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout
    result = json.loads((tmp_path / "out.json").read_text())
    assert (result["verdict"], result["executed_on"]) == (verdict, "interpreter")
    assert ("True" in printed.split()) == (verdict == "passed")


@pytest.mark.parametrize(("written", "verdict"), [(32, "passed"), (16, "wrong")])
def test_a_kernels_own_tensor_does_not_start_as_zeros(run, written, verdict):
    steps = (
        "own = pypto.tensor([8, 32], pypto.DT_FP32)",
        f"pypto.assemble(pypto.full([8, {written}], 0.0, pypto.DT_FP32), [0, 0], own)",
        "y = pypto.sigmoid(tile + pypto.view(own, [8, 32], [0, 0], valid_shape=live))",
    )
    assert run(check_file, ROWS.replace("y = pypto.sigmoid(tile)", "; ".join(steps))).verdict == verdict


@pytest.mark.parametrize(
    "new",
    ["zeros + tile", "pypto.concat([pypto.view(tile, [8, 16], [0, 0]), pypto.view(tile, [8, 16], [0, 16])], 1)"],
    ids=["a last tile of one row is not broadcast", "concat drops the valid shape"],
)
def test_what_only_the_interpreter_cannot_run_is_no_alarm(run, new):
    text = ROWS.replace("y = pypto.sigmoid(tile)", f"tile = {new}\n        y = pypto.sigmoid(tile)")
    result = run(check_file, text)
    assert (result.verdict, first_suspect(result)) == ("unchecked", line_of(text, new))


@pytest.mark.parametrize(
    ("kernel", "old", "new"),
    [
        ("column_sums", "y = pypto.full([1, WIDTH], 0.0,", "y = pypto.tensor([1, WIDTH],"),
        ("flash_attention", "acc * fade +", "acc +"),
        ("second/expert_sum", "[b * ROWS, e]", "[0, e]"),
        ("second/paged_sum", "(length - p * PAGE).min", "length.min"),
        ("second/paged_sum", "run * 0.5", "run * 0.7"),
        ("second/head_attention", "raw * factor", "raw * (factor * factor)"),
    ],
)
def test_the_checkpoints_alone_name_the_line(run, monkeypatch, kernel, old, new):
    monkeypatch.setattr(locating, "_SECONDS", 0.0)
    text = (KERNELS / f"{kernel}.py").read_text().replace("2, 16, 16, 2", "2, 16, 16, 1")
    assert first_suspect(run(bisect_file, text.replace(old, new))) == line_of(text, old)


def test_a_sum_that_the_loop_does_not_carry_is_blamed(run, monkeypatch):
    monkeypatch.setattr(locating, "_SECONDS", 0.0)
    text = ROWS.replace("17", "24").replace("x.sigmoid()", "x.sum(0, keepdim=True)").replace("like(x)", "like(x[:1])")
    text = text.replace("y = pypto.sigmoid(tile)", "zeros = zeros + tile")
    text = text.replace("    pypto.assemble(y, [at, 0], out)", "out[0:, :] = pypto.sum(zeros, 0, keepdim=True)")
    assert first_suspect(run(bisect_file, text)) == line_of(text, "zeros + tile")


@pytest.mark.hardware
@pytest.mark.skipif(not Path("/dev/davinci_manager").exists(), reason="needs an Ascend NPU")
def test_on_an_npu(server):
    result = bisect_file(KERNELS / "projected_softmax.py", CheckOptions(device="npu"), server=server)
    assert (result.exit_code, result.platform.executed_on) == (0, "hardware")
