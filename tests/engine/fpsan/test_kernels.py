"""Whole kernels on payloads, and the ways to ask for that."""

import pytest
import torch
import triton
import triton.language as tl

import kassay
from kassay.devices.cuda import Cuda
from kassay.engine import EngineOptions, running
from kassay.numerics.fpsan.releases import Rules, default_release
from kassay.targets import DEFAULT_TARGET


@pytest.fixture(autouse=True)
def fresh_knobs():
    torch.manual_seed(0)
    with triton.knobs.compilation.scope():
        yield


@triton.jit
def product_kernel(x, y, out, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i) * tl.load(y + i, i < BLOCK - 1, 1.0))


def product(x, y, dtype=None):
    out = torch.empty_like(x, dtype=dtype)
    product_kernel[(1,)](x, y, out, len(x))
    return out


@triton.jit
def attend_kernel(x, v, out, WIDTH: tl.constexpr, BLOCK: tl.constexpr, RESCALE: tl.constexpr):
    peak, total, mixed = -float("inf"), 0.0, 0.0
    for start in range(0, WIDTH, BLOCK):
        i = tl.program_id(0) * WIDTH + start + tl.arange(0, BLOCK)
        scores = tl.load(x + i)
        new_peak = tl.maximum(peak, tl.max(scores))
        fade, weights = tl.exp(peak - new_peak), tl.exp(scores - new_peak)
        mixed = (mixed * fade if RESCALE else mixed) + tl.sum(weights * tl.load(v + i))
        peak, total = new_peak, total * fade + tl.sum(weights)
    tl.store(out + tl.program_id(0), mixed / total)


def attend(x, v, block, rescale=True):
    out = x.new_empty(len(x))
    attend_kernel[(len(x),)](x, v, out, x.shape[1], block, rescale)
    return out


@triton.jit
def total_kernel(x, out):
    tl.atomic_add(out, tl.load(x + tl.program_id(0)))


def test_online_softmax_equals_the_plain_one_unless_it_misses_a_rescale():
    with kassay.emulate(arithmetic="fpsan"):
        x, v = torch.randn(2, 32, 256, device="cuda")
        plain = attend(x, v, 256)
        assert kassay.compare_payloads(attend(x, v, 32), plain)
        assert kassay.compare_payloads((x.softmax(-1) * v).sum(-1), plain)
        assert kassay.compare_payloads(attend(x, v, 32, rescale=False), plain).differing > 16


def test_the_knob_puts_kernels_on_payloads_and_leaves_torch_alone():
    x, y = torch.randn(64), torch.cat([torch.randn(63), torch.ones(1)])
    with kassay.emulate() as session:
        before = product(x, y)
        triton.knobs.compilation.instrumentation_mode = "fpsan"
        during, in_torch = product(x, y), x * y
        triton.knobs.compilation.instrumentation_mode = ""
        after = product(x, y)
    assert torch.equal(kassay.embed(during), kassay.embed(x) * kassay.embed(y))
    assert all(torch.equal(each, x * y) for each in (before, in_torch, after))
    assert [default_release().version in finding.message for finding in session.findings] == [True]


def test_check_and_wide_ignore_the_knob():
    triton.knobs.compilation.instrumentation_mode = "fpsan"
    x, y = torch.randn(64), torch.ones(64) * 3
    with running(EngineOptions()):
        assert product(x, y)[0] == x[0] * 3
    with kassay.emulate(arithmetic="wide"):
        assert product(x, y)[0] == x[0] * 3


def test_the_variable_chooses_homomorphic_casts(monkeypatch):
    x, ones = torch.randn(64), torch.ones(64)
    low_bits = kassay.embed(x, version="3.9.0").short()
    triton.knobs.compilation.instrumentation_mode = "fpsan"
    for value, arithmetic in (("0", "native"), ("1", "native"), ("0", "fpsan"), ("1", "fpsan")):
        monkeypatch.setenv("TRITON_FPSAN_HOMOMORPHIC_CASTS", value)
        with kassay.emulate(arithmetic=arithmetic, fpsan_version="3.9.0"):
            narrow = product(x, ones, torch.float16)
        assert torch.equal(kassay.embed(narrow, version="3.9.0"), low_bits) == (value == "1")


def test_wrappers_over_integer_storage_carry_every_pattern():
    x = torch.arange(-(2**15), 2**15).short()
    ones, out = torch.ones(2**16, dtype=torch.float16).view(torch.int16), torch.zeros_like(x)
    wrapped = [triton.TensorWrapper(tensor, torch.float16) for tensor in (x, ones, out)]
    with kassay.emulate(arithmetic="fpsan"):
        product_kernel[(1,)](*wrapped, 2**16)
    assert torch.equal(out, x)
    assert kassay.compare_payloads(wrapped[2], triton.reinterpret(x, tl.float16))


def test_each_version_has_its_own_numbers():
    x, y = torch.randn(2, 64)
    for version in ("3.8.0", "3.9.0"):
        with kassay.emulate(arithmetic="fpsan", fpsan_version=version) as session:
            made = [kassay.embed(each, version=version)[:-1] for each in (x, y, product(x, y))]
        assert torch.equal(made[0] * made[1], made[2])
        assert version in session.findings[0].message


@pytest.mark.parametrize("extended", [False, True])
def test_atomic_adds_add_floats_as_on_a_gpu_unless_the_rules_are_extended(extended):
    x, out = torch.arange(1.0, 17.0), torch.zeros(1)
    with running(EngineOptions(arithmetic="fpsan", fpsan=Rules(extended=extended))):
        total_kernel[(16,)](x, out)
    expected = kassay.unembed(kassay.embed(x).sum(0, keepdim=True)) if extended else x.sum(0, keepdim=True)
    assert kassay.compare_payloads(out, expected)


@pytest.mark.skipif(not hasattr(tl, "expect_zero"), reason="It came with Triton 3.8")
def test_expect_zero_zeroes_only_on_payloads(load_source):
    kernel = load_source("""
        @triton.jit
        def kernel(x):
            i = tl.arange(0, 4)
            tl.store(x + i, tl.expect_zero(tl.exp(tl.where(i < 2, tl.load(x + i), -float("inf"))), i >= 2))
    """).kernel
    for arithmetic in ("native", "fpsan", "native"):
        with kassay.emulate(arithmetic=arithmetic):
            kernel[(1,)](x := torch.zeros(4))
        assert x.tolist() == [1, 1, 0, 0]


def test_bounds_are_still_checked_and_name_the_line():
    with kassay.emulate(arithmetic="fpsan"), pytest.raises(kassay.errors.KernelError, match=r"test_kernels.py:\d+ "):
        product_kernel[(1,)](torch.ones(8), torch.ones(8), torch.ones(4), 8)


def test_cuda_has_an_fpsan_if_its_triton_does():
    has_one = tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 8)
    assert Cuda(DEFAULT_TARGET).fpsan() == (default_release() if has_one else None)
