import pytest
import torch

from kassay.pretend import gpu
from kassay.targets import TARGETS


def test_the_queries_describe_the_target():
    with gpu(TARGETS["sm_80"]):
        x = torch.ones(1, device="cuda")
        assert (torch.cuda.is_available(), torch.cuda.device_count(), torch.cuda.current_device()) == (True, 1, 0)
        assert torch.cuda.get_device_properties(x.device).multi_processor_count == 108
        assert "A100" in torch.cuda.get_device_name(0)
        assert torch.cuda.is_bf16_supported()
        assert torch.version.cuda
        assert torch.accelerator.current_accelerator().type == "cuda"
        assert (torch.accelerator.is_available(), torch.accelerator.device_count()) == (True, 1)
        assert torch.get_device_module(x.device) is torch.cuda
    with gpu(TARGETS["sm_75"]):
        assert not torch.cuda.is_bf16_supported(including_emulation=False)


def test_guards_take_the_one_gpu(pretended):
    x = torch.ones(1, device="cuda")
    with torch.cuda.device(x.device), torch.cuda.device_of(x), torch.accelerator.device_index(0):
        torch.cuda.set_device("cuda:0")
        with torch.cuda.nvtx.range("work"):
            torch.cuda.synchronize()
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.cuda.set_device(3)


def test_streams_nest(pretended):
    first, second = torch.cuda.Stream(), torch.Stream(device="cuda")
    first.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(first):
        with second:
            assert torch.cuda.current_stream() is second
        assert torch.cuda.current_stream() is first
        torch.ones(1, device="cuda").record_stream(first)
    assert torch.cuda.current_stream() is torch.cuda.default_stream()


def test_events_are_ordered(pretended):
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    with pytest.raises(ValueError, match="must be recorded"):
        start.elapsed_time(end)
    end.record()
    assert start.elapsed_time(end) == -end.elapsed_time(start)


def test_memory_statistics_follow_gpu_tensors(literal):
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    x = torch.zeros(1024, device="cuda")
    kept = x[:2], x.cpu(), torch.zeros(9000)
    assert torch.cuda.memory_allocated() - before == 4096
    (x + 1).tolist()
    del x, kept
    assert (torch.cuda.memory_allocated() - before, torch.cuda.max_memory_allocated() - before) == (0, 8192)
    assert torch.cuda.mem_get_info() == (80 * 2**30 - before, 80 * 2**30)
