"""The session, and not the clock, picks an autotuned kernel's config."""

import pytest
import torch
import triton
import triton.language as tl

from kassay.engine import EngineOptions, running
from kassay.results import SourceLine

CONFIGS = [triton.Config({"BLOCK": block}, num_warps=warps) for block in (16, 32, 64) for warps in (2, 4)]


@triton.jit
def add_block(out, size, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 8)
    tl.store(out, tl.load(out) + BLOCK)


def launched(kernel, sizes=(5,), **options):
    """What the launches added up to, and their session."""
    out = torch.zeros(1, dtype=torch.int32)
    with running(EngineOptions(**options)) as session:
        for size in sizes:
            kernel[(1,)](out, size)
    return out.item(), session


def test_each_session_chooses_afresh_and_leaves_no_choice_behind():
    kernel = triton.autotune(CONFIGS, key=["size"])(add_block)
    assert [launched(kernel, config_index=index, tuning_runs=False)[0] for index in range(4)] == [16, 32, 64, 16]
    assert kernel.cache == {}


def test_tuning_runs_pile_up_once_for_each_key():
    total, session = launched(triton.autotune(CONFIGS, key=["size"])(add_block), sizes=(5, 5, 6), config_index=1)
    assert total == 2 * 2 * (16 + 32 + 64) + 3 * 32
    assert session.launches == 2 * 6 + 3


@pytest.mark.parametrize("hook", ["reset_to_zero", "restore_value"])
def test_hooks_undo_the_tuning_runs(hook):
    assert launched(triton.autotune(CONFIGS, key=["size"], **{hook: ["out"]})(add_block))[0] == 16


@pytest.mark.parametrize("tuning_runs", [False, True])
def test_pruned_and_invalid_configs_never_win(tuning_runs):
    configs = [triton.Config({"BLOCK": 8}), *CONFIGS]
    prune = {"early_config_prune": lambda configs, named, **_: [each for each in configs if each.kwargs["BLOCK"] != 16]}
    kernel = triton.autotune(configs, key=["size"], prune_configs_by=prune, reset_to_zero=["out"])(add_block)
    assert launched(kernel, tuning_runs=tuning_runs)[0] == 32


def test_neither_the_disk_cache_nor_the_users_benchmark_is_used(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel = triton.autotune(CONFIGS, key=["size"], cache_results=True, do_bench=pytest.fail)(add_block)
    launched(kernel)
    assert not list(tmp_path.rglob("*.autotune.json"))
    assert kernel.cache_results


def test_configs_are_recorded_at_the_decorator():
    @triton.heuristics({"ODD": lambda arguments: arguments["size"] % 2})
    @triton.autotune(CONFIGS, key=["size"])
    @triton.jit
    def kernel(out, size, ODD: tl.constexpr, BLOCK: tl.constexpr):
        tl.store(out, BLOCK + ODD)

    total, session = launched(kernel)
    line = SourceLine(__file__, kernel.fn.base_fn.__code__.co_firstlineno + 1)
    assert (total, session.tuned) == (17, {line: ("BLOCK=16", "BLOCK=32", "BLOCK=64")})
