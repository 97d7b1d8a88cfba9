"""`kassay equiv --arithmetic fpsan`."""

import json
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch

from kassay.devices.base import open_device
from kassay.devices.cuda import Cuda
from kassay.engine import EngineOptions, running
from kassay.errors import UsageError
from kassay.judge.tampering import TorchFunctions
from kassay.numerics.fpsan.releases import default_release
from kassay.operators.operator_file import load_operator_file
from kassay.results import Platform
from kassay.targets import DEFAULT_TARGET
from kassay.workflows.check.local import LocalExaminer
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.equiv.payloads import PayloadComparison, PayloadRunner, equiv_on_payloads
from kassay.workflows.equiv.service import Service
from kassay.workflows.equiv.stages import SERVICE
from kassay.workflows.processes.workers import ForkServer

FILE = """\
import torch, triton, triton.language as tl
from triton.language.extra import libdevice
from operator_api import *

DTYPE = torch.float32
DOMAIN = Domain(values=("negative", "thresholds"))
INF = tl.constexpr(float("inf"))

def make_cases(runtime):
    return [OperatorCase(((8, 128), (8, 128)))]

@triton.jit
def online(xs, vs, RESCALE: tl.constexpr):
    peak, total, mixed = -float("inf"), 0.0, 0.0
    for start in range(0, 128, 32):
        x, v = tl.load(xs + start + tl.arange(0, 32)), tl.load(vs + start + tl.arange(0, 32))
        new_peak = tl.maximum(peak, tl.max(x))
        fade, weights = tl.exp(peak - new_peak), tl.exp(x - new_peak)
        mixed = (mixed * fade if RESCALE else mixed) + tl.sum(weights * v)
        peak, total = new_peak, total * fade + tl.sum(weights)
    return mixed / total

@triton.jit
def kernel(xs, vs, out):
    i, row = tl.arange(0, 128), tl.program_id(0) * 128
    xs, vs = xs + row, vs + row
    x, v = tl.load(xs + i), tl.load(vs + i)
    tl.store(out + row + i, {kernel})  # here

def custom_op(x, v):
    out = torch.empty_like(x)
    kernel[(len(x),)](x, v, out)
    return out

def golden(x, v):
    return ({golden}).expand_as(x)
"""
ATTEND = "(x.softmax(1) * v).sum(1, keepdim=True)"
SPLIT_K = """
    @triton.jit
    def split(xs, vs, out):
        i = tl.program_id(0) * 128 + tl.arange(0, 128)
        tl.atomic_add(out + tl.arange(0, 128), tl.load(xs + i) * tl.load(vs + i))

    def custom_op(x, v):
        out = x.new_zeros(128)
        split[(len(x),)](x, v, out)
        return out.expand_as(x)
"""


@pytest.fixture(scope="module")
def equiv():
    with ForkServer(SERVICE) as server:
        yield lambda *paths, **options: equiv_on_payloads(paths, CheckOptions(device="cpu", **options), server=server)


def test_online_softmax_is_the_plain_one(equiv, write):
    result = equiv(write("online(xs, vs, True)", ATTEND))
    assert (result.answer, result.platform.versions["fpsan"]) == ("same", default_release().version)
    assert "equal payloads" in result.findings[0].message


def test_a_missed_rescale_is_different(equiv, write):
    result = equiv(write("online(xs, vs, False)", ATTEND))
    assert (result.answer, result.exit_code) == ("different", 5)
    assert "The payloads differ" in result.findings[0].message
    assert result.findings[0].repeat.endswith("--arithmetic fpsan")


def test_a_missed_rescale_is_located(equiv, write):
    path = write("online(xs, vs, True)", ATTEND)
    path.write_text(path.read_text().replace("(mixed * fade if RESCALE else mixed)", "mixed"))
    first = equiv(path).findings[0].suspects[0]
    assert path.read_text().splitlines()[first.line - 1].strip() == "mixed = mixed + tl.sum(weights * v)"


def test_the_first_line_where_payloads_part_is_named_for_a_missing_identity(equiv, write, marked):
    finding = equiv(write("(x * v + x * v) * x", "2 * (x * v) * x")).findings[0]
    assert (finding.kind, [finding.suspects[0].line]) == ("missing-identity", marked())
    assert any(each.text.startswith("first payload that differs") for each in finding.remarks)


def test_split_k_through_atomics_is_a_plain_sum(equiv, write):
    assert equiv(write(golden="(x * v).sum(0)", more=SPLIT_K)).answer == "same"


def test_narrowing_in_other_places_is_the_same_only_with_homomorphic_casts(equiv, write, tmp_path, monkeypatch):
    fused = "def custom_op(x, v):\n    return (x * v + x).half()"
    unfused = "def custom_op(x, v):\n    return (x * v).half() + x.half()"
    paths = write(more=fused), write(more=unfused, path=tmp_path / "other.py")
    if default_release().folds_casts:
        result = equiv(*paths)
        assert (result.answer, "HOMOMORPHIC_CASTS=1" in result.findings[0].message) == ("undecided", True)
    monkeypatch.setenv("TRITON_FPSAN_HOMOMORPHIC_CASTS", "1")
    result = equiv(*paths)
    assert (result.answer, "with homomorphic casts" in result.findings[0].message) == ("same", True)


def test_gradients_are_compared(equiv, write):
    source = """
        GRADIENTS = True

        class Square(torch.autograd.Function):
            forward = staticmethod(lambda context, x: context.save_for_backward(x) or x * x)
            backward = staticmethod(lambda context, up: up * (context.saved_tensors[0] + context.saved_tensors[0] * {}))

        def custom_op(x, v):
            return Square.apply(x) * v
    """
    answers = [equiv(write(golden="x * x * v", more=source.format(factor))).answer for factor in (1, 0)]
    assert answers == ["same", "different"]


@pytest.mark.parametrize(
    ("kernel", "golden", "words"),
    [
        ("2 * x", "x + x", "only the first side has 2): x+x is not 2·x"),
        ("x * tl.rsqrt(v * v + 1)", "x / (v * v + 1).sqrt()", "first side has rsqrt; only the second side has sqrt"),
        (
            "tl.sum(tl.exp(tl.where(i < 99, x, -INF)))",
            "x[:, :99].exp().sum(1, True)",
            "first side has -inf): exp(-inf)",
        ),
        ("libdevice.tanh(x)", "2 * (2 * x).sigmoid() - 1", "__nv_tanhf"),
    ],
)
def test_a_right_rewrite_with_other_payloads_is_undecided_with_the_identity(
    equiv, write, marked, kernel, golden, words
):
    result = equiv(write(kernel, golden))
    finding = result.findings[0]
    assert (result.answer, result.exit_code, finding.kind) == ("undecided", 3, "missing-identity")
    assert words in finding.message.splitlines()[1]
    assert [line.line for line in finding.suspects[:1]] == marked()


@pytest.mark.parametrize(
    ("kernel", "golden"),
    [
        ("x + (tl.exp(v) - 1) * (tl.exp(v) - 1) * (tl.exp(v) - 1) * (tl.exp(v) - 1)", "x"),
        ("tl.max(tl.where(i < 100, x * v - 9, 0.0))", "(x * v - 9)[:, :100].amax(1, True)"),
        ("v + tl.sum(tl.where(i == 127, tl.cumprod(x * x * 4), 0.0))", "v"),
    ],
    ids=["a power that vanishes", "a maximum in the order of payloads", "a long product"],
)
def test_a_fault_with_equal_payloads_is_still_different(equiv, write, kernel, golden):
    result = equiv(write(kernel, golden))
    assert result.answer == "different"
    assert "FpSan is blind to this" in result.findings[0].message


def test_a_fault_that_only_other_values_show_is_different(equiv, write):
    assert [finding.kind for finding in equiv(write("tl.minimum(x, 1e4)")).findings[:1]] == ["different-formula"]


def test_what_neither_side_writes_is_not_the_same(equiv, write):
    path = write(more="def custom_op(x, v):\n    return torch.empty_like(x)")
    assert equiv(path, path).answer != "same"


@pytest.mark.parametrize(
    ("kernel", "more", "name"),
    [
        ("x", "def golden(x, v):\n    try:\n        x.digamma()\n    finally:\n        return x", "digamma"),
        ("tl.inline_asm_elementwise('mov.b32 $0, $1;', '=r,r', [x], tl.float32, False, 1)", "", "mov.b32"),
    ],
)
def test_an_op_with_no_payload_form_is_undecided_by_name(equiv, write, kernel, more, name):
    finding = equiv(write(kernel, more=more)).findings[0]
    assert (finding.kind, finding.verdict, bool(finding.suspects)) == ("no-payload-form", "unchecked", True)
    assert name in finding.message


def test_an_index_that_only_payloads_put_out_of_bounds_is_no_fault(equiv, write):
    result = equiv(write("tl.load(vs + (tl.sigmoid(x) * 0.5).to(tl.int32))", "v[:, :1]"))
    assert (result.answer, result.findings[0].kind) == ("undecided", "payloads-fail")


def test_a_loop_that_never_ends_on_payloads_is_no_error(equiv, write):
    source = "def custom_op(x, v):\n    while not (x.sigmoid() >= 0).all():\n        pass\n    return x.clone()"
    result = equiv(write(more=source), timeout=2)
    assert (result.answer, result.findings[0].kind) == ("undecided", "payloads-fail")


def test_the_command(write, tmp_path):
    def run(*options):
        command = [sys.executable, "-m", "kassay", "equiv", write("x * v + x", "(v + 1) * x"), *options]
        return subprocess.run(command, capture_output=True, text=True)

    process = run("--arithmetic", "fpsan", "--json", tmp_path / "result.json")
    assert (process.returncode, process.stdout.split()[0]) == (0, "SAME")
    assert json.loads((tmp_path / "result.json").read_text())["versions"]["fpsan"] == default_release().version
    assert run("--device", "cuda").returncode == 2


class MockGpu(Cuda):
    """The engine plays a GPU that knows only Triton's knobs."""

    has_fpsan = True

    def fpsan(self):
        return default_release() if self.has_fpsan else None

    def platform(self):
        return Platform(executed_on="mock", device="mock")

    def free_bytes(self):
        return 2**30

    def synchronize(self):
        pass

    @contextmanager
    def watch(self, options):
        with super().watch(options) as session, running(EngineOptions(follows_knobs=True)):
            yield session


class InProcess(Service):
    def __init__(self, path, options, device):
        super().__init__((path, options), str)
        self._examiner = LocalExaminer(load_operator_file(path), device, options, TorchFunctions())
        self._outline, self._threads = self._examiner.outline(), torch.get_num_threads()

    def call(self, method, *arguments, **_):
        return self._outline if method == "outline" else getattr(self, method)(*arguments)


def on_mock_gpu(path, device="cuda", *, has_fpsan=True):
    options, engine, gpu = CheckOptions(device=device), open_device("cpu", DEFAULT_TARGET), MockGpu(DEFAULT_TARGET)
    gpu.has_fpsan, threads = has_fpsan, torch.get_num_threads()

    def setting(name):
        return [InProcess(path, options, engine if name == "cpu" else gpu)], [path], options

    try:
        with engine.activate():
            return PayloadComparison(lambda name: PayloadRunner(*setting(name)), *setting("cpu")).run()
    finally:
        torch.set_num_threads(threads)


def test_on_a_gpu_the_payloads_are_those_of_tritons_pass(write):
    result = on_mock_gpu(write("online(xs, vs, True)", ATTEND))
    assert (result.answer, result.platform.executed_on) == ("same", "mock")
    assert not sys.modules["triton"].knobs.compilation.instrumentation_mode


def test_on_a_gpu_atomics_stay_floats(write):
    finding = on_mock_gpu(write(golden="(x * v).sum(0)", more=SPLIT_K)).findings[0]
    assert (finding.kind, finding.verdict) == ("device-payloads", "unchecked")
    assert "elements, from output" in finding.message
    assert finding.repeat.endswith("--device cuda")


def test_a_gpu_whose_triton_has_no_fpsan_is_refused_unless_it_was_only_found(write):
    with pytest.raises(UsageError, match=r"came with 3\.8"):
        on_mock_gpu(write(), has_fpsan=False)
    assert on_mock_gpu(write(), "auto", has_fpsan=False).platform.executed_on == "cpu-engine"
