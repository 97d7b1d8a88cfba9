import ctypes
import signal
import threading

import pytest
import torch
import triton
import triton.language as tl

from kassay.engine.codegen.emit import Code
from kassay.engine.runtime import machine


@triton.jit
def centre(x, y, BLOCK: tl.constexpr):
    values = tl.load(x + tl.arange(0, BLOCK))
    tl.store(y + tl.arange(0, BLOCK), values - tl.sum(values) / BLOCK)


@triton.jit
def count_by(y, step):
    position = 0
    while position < 10:
        position += step
    tl.store(y, position)


@triton.jit
def add_in_assembly(a, b):
    return tl.inline_asm_elementwise("add.s32 $0, $1, $2;", "=r,r,r", [a, b], tl.int32, True, 1)


@triton.jit
def common_divisor(a, b):
    while b != 0:
        a, b = b, a % b
    return a


@triton.jit
def fold(x, y):
    values = tl.load(x + tl.arange(0, 64))
    tl.store(y, tl.reduce(values, 0, add_in_assembly))
    tl.store(y + 1, tl.reduce(values, 0, common_divisor))


def test_the_largest_tile_that_triton_allows_runs(session):
    x, y = torch.rand(2**20, generator=torch.Generator().manual_seed(0)), torch.empty(2**20)
    centre[(1,)](x, y, 2**20)
    torch.testing.assert_close(y, (x.double() - x.double().mean()).float(), rtol=0, atol=2e-7)


def test_a_combiner_that_cannot_be_vectorised_runs_lane_by_lane(session):
    y = torch.zeros(2, dtype=torch.int32)
    fold[(1,)](6 * torch.arange(1, 65, dtype=torch.int32), y)
    assert y.tolist() == [6 * 2080, 6]


def test_ctrl_c_ends_an_endless_kernel_and_the_engine_still_works(session):
    y = torch.zeros(1, dtype=torch.int32)
    count_by[(1,)](y, 3)
    timer = threading.Timer(0.2, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        count_by[(1,)](y, 0)
    count_by[(1,)](y, 7)
    assert y == 14


def test_machine_code_is_built_once_and_again_if_its_file_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("KASSAY_CACHE_DIR", str(tmp_path / "a cache"))
    builds = []

    def build(module):
        builds.append(Code(module, "answer", []).finish(42))

    image = machine.cached_object("key", build)
    assert (machine.cached_object("key", build), len(builds)) == (image, 1)
    (file,) = (tmp_path / "a cache").iterdir()
    file.write_bytes(file.read_bytes()[:-10])
    assert (machine.cached_object("key", build), len(builds)) == (image, 2)


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KASSAY_CACHE_DIR", str(tmp_path / "file" / "cache"))
    library = machine.link(machine.cached_object("key", lambda m: Code(m, "answer", []).finish(42)), ["answer"], {})
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(library["answer"])() == 42
