"""How launches reach the engine, and that Triton is as it was afterwards."""

import gc
import os

import pytest
import torch
import triton
import triton.language as tl
from triton.experimental import gluon

from kassay.engine import EngineOptions, running
from kassay.errors import KernelError, UsageError
from kassay.results import Verdict
from kassay.targets import TARGETS

COPY = """
@triton.jit
def copy(source, target):
    tl.store(target, tl.load(source))
"""


@triton.jit
def fill(out, FACTOR: tl.constexpr, unused, value):
    tl.store(out, value * FACTOR)


def triton_state():
    owners = (triton.runtime.driver, triton.runtime.Autotuner, triton.compiler.compiler, tl.semantic.TritonSemantic)
    return [dict(vars(owner)) for owner in owners], dict(triton.backends.backends)


def test_an_exception_undoes_everything(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    before = triton_state()
    with pytest.raises(ZeroDivisionError), running(EngineOptions()):
        assert isinstance(triton.jit(fill.fn), triton.JITFunction)
        raise ZeroDivisionError
    assert triton_state() == before
    assert os.environ["TRITON_INTERPRET"] == "1"


def test_the_innermost_session_sees_a_launch_and_sets_the_target():
    @triton.jit
    def is_hopper(out):
        tl.store(out, tl.target_info.cuda_capability_geq(9, 0))

    out = torch.zeros(2, dtype=torch.int32)
    with running(EngineOptions()) as outer:
        with running(EngineOptions(target=TARGETS["sm_80"])) as inner:
            is_hopper[(1,)](out)
            assert triton.runtime.driver.active.utils.get_device_properties(0)["multiprocessor_count"] == 108
        is_hopper[(1,)](out[1:])
    assert (out.tolist(), outer.launches, inner.launches) == ([0, 1], 1, 1)
    assert 0 not in is_hopper.device_caches


@pytest.mark.parametrize("value", [1, -7, 2**31, -(2**40), 2**63, True, 0.1])
def test_scalar_arguments_keep_their_values(engine, value):
    out = torch.zeros(1, dtype=torch.float64)
    fill[(1,)](out, 1, None, value)
    assert out.item() == torch.tensor(value, dtype=torch.float32).item()


def test_a_compiled_kernel_relaunches_with_or_without_its_constexprs(engine):
    out = torch.zeros(3)
    relaunch = fill[(1,)](out, 10, None, 2)[(1, 1, 1)]
    relaunch(out[1:], 10, None, 3)
    relaunch(out[2:], None, 4)
    assert out.tolist() == [20, 30, 40]


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_compiled_kernel_outlives_its_session_harmlessly():
    out = torch.zeros(1)
    with running(EngineOptions()):
        compiled = triton.jit(fill.fn)[(1,)](out, 10, None, 2)
    with pytest.raises(UsageError, match="emulate"):
        compiled[(1, 1, 1)](out, 10, None, 2, stream=0)
    compiled.__del__()
    gc.collect()


def test_the_same_kernel_in_two_files_has_its_own_lines_and_one_digest(engine, load_source):
    for module in (load_source(COPY), load_source(COPY)):
        with pytest.raises(KernelError) as caught:
            module.copy[(1,)](torch.zeros(0), torch.zeros(1))
        assert caught.value.finding.suspects[0].file == module.__file__
    assert len(engine.kernels) == 1


def test_an_amd_type_is_unchecked(engine, load_source):
    source = torch.zeros(1, dtype=torch.float8_e4m3fnuz)
    with pytest.raises(KernelError, match="f8E4M3FNUZ"):
        load_source(COPY).copy[(1,)](source, source.clone())
    assert [(each.kind, each.verdict) for each in engine.findings] == [("unsupported", Verdict.UNCHECKED)]


def test_gluon_is_unchecked(engine):
    @gluon.jit
    def nothing():
        pass

    with pytest.raises(KernelError, match="Gluon"):
        nothing[(1,)]()
    assert [each.verdict for each in engine.findings] == [Verdict.UNCHECKED]
