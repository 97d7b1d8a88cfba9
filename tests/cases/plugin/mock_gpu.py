"""A device plug-in on which the real CUDA clock runs against a simulated GPU, whose time passes only by `spend`."""

import os
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch

from kassay.devices import clock, cuda_clock
from kassay.devices.base import Device
from kassay.engine.session import Session
from kassay.results import Platform

# In nanoseconds.
GPU = SimpleNamespace(now=0, busy={"current": 0, "side": 0}, spans=[], flushes=0, profiler="works")


def spend(microseconds, stream="current", *, host=0):
    """A kernel, launched after `host` microseconds on the host."""
    GPU.now += round(host * 1000)
    start = max(GPU.now, GPU.busy[stream])
    GPU.busy[stream] = start + round(microseconds * 1000)
    GPU.spans.append((start, GPU.busy[stream]))


def join_streams():
    GPU.busy["current"] = max(GPU.busy.values())


def synchronize():
    GPU.now = max(GPU.now, *GPU.busy.values()) + 2000


class Event:
    def __init__(self, enable_timing):
        assert enable_timing

    def record(self, stream):
        self.at = max(GPU.now, GPU.busy[stream])

    def synchronize(self):
        GPU.now = max(GPU.now, self.at)

    def elapsed_time(self, other):
        return (other.at - self.at) / 1e6


class Profile:
    def __init__(self, activities):
        self.profiler = self.kineto_results = self

    def start(self):
        if GPU.profiler == "broken":
            raise RuntimeError("CUPTI_ERROR_INSUFFICIENT_PRIVILEGES")
        GPU.spans.clear()

    def stop(self):
        GPU.stops = getattr(GPU, "stops", 0) + 1

    def events(self):
        def event(start, stop, kind):
            return SimpleNamespace(
                start_ns=lambda: start, end_ns=lambda: stop, device_type=lambda: kind, is_user_annotation=lambda: False
            )

        kinds = torch.autograd.DeviceType
        spans = {"blind": [], "lossy": GPU.spans[GPU.stops == 7 :]}.get(GPU.profiler, GPU.spans)
        return [event(0, GPU.now, kinds.CPU), *(event(*span, kinds.CUDA) for span in spans)]


class Clock(cuda_clock.CudaClock):
    def flush(self):
        super().flush()
        GPU.flushes += 1
        spend(1000)


class MockGpu(Device):
    torch_device = torch.device("cpu")
    collectives = "gloo"
    not_checked = ("anything real",)

    @classmethod
    def is_available(cls):
        return True

    def platform(self):
        return Platform(executed_on=os.environ.get("MOCK_EXECUTED_ON", "mock"), device="mock")

    def free_bytes(self):
        return 2**32

    def synchronize(self):
        synchronize()

    def watch(self, options):
        return nullcontext(Session(options))

    @contextmanager
    def shared_pool(self, config):
        yield
        open(os.environ["MOCK_POOL_CLOSED"], "w").close()

    def clock(self):
        # 1 GB/s, with a cache of 1 KiB.
        properties = SimpleNamespace(memory_clock_rate=62_500, memory_bus_width=64, L2_cache_size=1024)
        torch.cuda.Event, torch.cuda.synchronize, torch.profiler.profile = Event, synchronize, Profile
        torch.cuda.current_stream, torch.cuda.get_device_properties = lambda: "current", lambda _: properties
        torch.compile, torch.compiler.reset = lambda function, dynamic: GPU.compiled, lambda: None
        clock.perf_counter_ns = lambda: GPU.now
        return Clock(self.torch_device)
