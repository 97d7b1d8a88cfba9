"""Cards and symmetric memory on a mock of torch.cuda, and the clocks on a real GPU."""

import statistics
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from kassay.devices.cpu import CpuEngine
from kassay.devices.cuda import Cuda
from kassay.devices.laps import busy_time
from kassay.errors import UsageError
from kassay.seats import Seat
from kassay.targets import DEFAULT_TARGET
from kassay.timing.figures import Metric
from kassay.timing.protocol import TimingOptions
from kassay.workflows.bench.stages import bench_file
from kassay.workflows.check.options import CheckOptions

THIRD_OF_FOUR = Seat(rank=6, world_size=8, local_rank=2, local_size=4)
ROOT = Path(__file__).parents[2]


def on_gpus(count):
    def mark(test):
        missing = not Cuda.is_available() or torch.cuda.device_count() < count
        return pytest.mark.gpu(pytest.mark.skipif(missing, reason=f"needs {count} CUDA device(s)")(test))

    return mark


def test_a_rank_takes_the_card_of_its_local_rank(monkeypatch):
    chosen = []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,4,5,6")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    (device := Cuda(DEFAULT_TARGET)).take(THIRD_OF_FOUR)
    assert chosen == [device.torch_device] == [torch.device("cuda", 2)]
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    with pytest.raises(UsageError, match="torch sees 3"):
        device.take(THIRD_OF_FOUR)


@pytest.mark.parametrize("kind", [Cuda, CpuEngine])
def test_there_are_no_more_ranks_than_listed_cards(monkeypatch, kind):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,4")
    with pytest.raises(UsageError, match="CUDA_VISIBLE_DEVICES=3,4 lists 2"):
        kind(DEFAULT_TARGET).take(THIRD_OF_FOUR)


@pytest.mark.parametrize("hidden", ["", "-1"])
def test_hiding_the_gpus_leaves_the_engine_its_ranks(monkeypatch, hidden):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", hidden)
    CpuEngine(DEFAULT_TARGET).take(THIRD_OF_FOUR)


def test_symmetric_memory_is_torchs(monkeypatch):
    handle = SimpleNamespace(get_buffer=lambda rank, shape, dtype: torch.full(shape, rank, dtype=dtype))
    symmetric = SimpleNamespace(empty=torch.empty, rendezvous=lambda tensor, group: handle)
    monkeypatch.setitem(sys.modules, "torch.distributed._symmetric_memory", symmetric)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    device = Cuda(DEFAULT_TARGET)
    device.torch_device, device.team = torch.device("cpu"), SimpleNamespace(size=2, gather=lambda value: [value] * 2)
    with device.allocate_shared([3], torch.int32) as shared:
        assert (shared.local.shape, [peer.tolist() for peer in shared.peers()]) == ((3,), [[0] * 3, [1] * 3])


def test_time_on_two_streams_counts_once():
    assert busy_time([(20, 30), (0, 10), (2, 4), (5, 12)]) == 22


@on_gpus(1)
def test_kernel_time_is_within_a_twentieth_of_the_profilers():
    x = torch.randn(4096, 4096, device="cuda")
    clock = Cuda(DEFAULT_TARGET).clock()
    for _ in range(20):
        clock.time(lambda: x @ x)
    ours = statistics.median(clock.profile(lambda: x @ x)[1].kernel_us for _ in range(20))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        for _ in range(20):
            clock.time(lambda: x @ x)
    theirs = sum(event.self_device_time_total for event in profiler.key_averages()) / 20
    assert ours == pytest.approx(theirs, rel=0.05)


@on_gpus(1)
def test_an_example_is_timed_by_all_three_clocks():
    result = bench_file(
        ROOT / "examples" / "softmax.py", CheckOptions(device="cuda"), TimingOptions(baseline="compile")
    )
    assert (result.exit_code, result.platform.executed_on) == (0, "hardware")
    assert all(len(timing.measures[metric].speedups) == 2 for timing in result.timings for metric in Metric)


@on_gpus(2)
@pytest.mark.parametrize(("name", "code"), [("all_reduce_mean", 0), ("reduce_scatter", 5), ("all_reduce_sum", 4)])
def test_two_ranks_run_over_nccl(name, code):
    path = ROOT / "tests" / "cases" / "harness" / f"{name}.py"
    assert bench_file(path, CheckOptions(device="cuda", num_cards=2), TimingOptions()).exit_code == code
