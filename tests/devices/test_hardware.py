"""The path for real devices, on a mock: the CPU, with nothing observed."""

import ctypes
import itertools
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from kassay.devices.base import Device, open_device
from kassay.devices.cuda import Cuda
from kassay.engine.session import EngineOptions, Session
from kassay.errors import UsageError
from kassay.judge.tampering import TorchFunctions
from kassay.operators.model import Operator
from kassay.pretend import gpu
from kassay.results import Platform, SourceLine, Verdict
from kassay.targets import DEFAULT_TARGET
from kassay.workflows.check.local import LocalExaminer
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.check.stages import Check
from operator_api import OperatorCase


class Mock(Device):
    torch_device = torch.device("cpu")
    not_checked = ("anything real",)
    tf32_dots = frozenset()

    @classmethod
    def is_available(cls):
        return True

    def platform(self):
        return Platform(executed_on="mock", device="mock")

    def free_bytes(self):
        return 2**30

    def synchronize(self):
        pass

    def watch(self, options):
        return nullcontext(Session(options, tf32_dots=set(self.tf32_dots)))


def check(custom_op, golden=lambda x: x * 2, tf32_dots=(), input_factory=None):
    cases = [OperatorCase(((64, 64),))]
    operator = Operator(
        name="op",
        make_cases=lambda _: cases,
        golden=golden,
        custom_op=custom_op,
        input_factory=input_factory,
        dtype=torch.float32,
    )
    device, options = Mock(DEFAULT_TARGET), CheckOptions(declared_only=True)
    device.tf32_dots = tf32_dots
    return Check(LocalExaminer(operator, device, options, TorchFunctions()), options).run()


def test_a_right_op_passes_and_says_what_was_not_checked():
    result = check(lambda x: torch.zeros_like(x).add_(torch.mul(x, 2, out=torch.empty(64, 64))))
    assert (result.verdict, result.not_checked[0]) == (Verdict.PASSED, "anything real")


@pytest.mark.parametrize("victim", ["input", "output"])
def test_a_store_past_a_tensor_lands_in_a_guard_band(victim):
    def overrun(x):
        out = torch.empty_like(x).copy_(x * 2)
        ctypes.memset((x if victim == "input" else out).data_ptr() + x.nbytes, 0, 12)
        return out

    (finding,) = check(overrun).findings
    assert (finding.kind, finding.verdict) == ("guard-band", Verdict.UNSAFE)
    assert "0 bytes before it and 12 after" in finding.message


def test_a_store_between_the_rows_of_a_view_is_unsafe():
    def overrun(x):
        ctypes.memset(x.data_ptr() + x[0].nbytes, 0, 4)
        return x * 2

    def sliced(case, runtime):
        return (torch.randn(8, 10)[:, :6],)

    assert check(lambda x: x + x, input_factory=sliced).verdict is Verdict.PASSED
    assert check(overrun, input_factory=sliced).findings[0].kind == "outside-view"


def test_repeated_runs_catch_an_op_that_fails_now_and_then():
    calls = itertools.count()
    assert check(lambda x: x if next(calls) == 3 else x * 2).findings[0].kind == "unrepeatable"


def test_tf32_is_excused_only_where_a_kernel_used_it_and_only_so_far():
    def cut(x):
        return (x.view(torch.int32) & -(2**13)).view(torch.float32)

    dots = {SourceLine(__file__, 1)}
    tf32, square = (lambda x: cut(x) @ cut(x)), (lambda x: x @ x)
    assert [finding.kind for finding in check(tf32, square, dots).findings] == ["tf32"]
    assert check(tf32, square).verdict is Verdict.WRONG
    assert check(lambda x: tf32(x) * 1.03, square, dots).verdict is Verdict.WRONG


def test_cuda_learns_of_launches_from_tritons_hooks(tmp_path):
    runtime = pytest.importorskip("triton").knobs.runtime
    ttir = tmp_path / "k.ttir"
    ttir.write_text("%c = tt.dot %a, %b, %z, inputPrecision = tf32 : tensor<16x16xf32> * tensor<16x16xf32> -> x")
    device = Cuda(DEFAULT_TARGET)
    with device.activate(), device.watch(EngineOptions()) as session:
        runtime.kernel_load_end_hook(None, 7, "k", {"k.ttir": str(ttir)}, "abc")
        runtime.launch_enter_hook(SimpleNamespace(get=lambda: {"name": "k", "function": 7}))
    assert (session.launches, list(session.kernels)) == (1, ["abc"])
    assert [line.file for line in session.tf32_dots] == [__file__]


def test_an_unknown_device_is_refused():
    with pytest.raises(UsageError, match="cpu, cuda"):
        open_device("abacus", DEFAULT_TARGET)


def test_a_pretended_gpu_is_not_hardware():
    with gpu(DEFAULT_TARGET):
        assert torch.cuda.is_available()
        assert not Cuda.is_available()
