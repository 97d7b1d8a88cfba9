"""Time on a real NVIDIA GPU. This module has been tested against a mock only, and has never run on hardware."""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import torch

from kassay.devices.clock import EventClock, ProfilerFailed, cuda_timers
from kassay.devices.laps import Lap, Memory, busy_time

_CACHES_A_FLUSH = 4


class CudaClock(EventClock):
    wall_source = "the host's clock, until torch.cuda.synchronize returns"
    event_source = "torch.cuda.Event, on the current stream"
    kernel_source = "torch.profiler: the time in which a kernel or a copy ran, on any stream"

    def __init__(self, device: torch.device) -> None:
        super().__init__(torch.cuda)
        self._device = device
        properties = torch.cuda.get_device_properties(device)
        # The rate is in kHz, and data moves on both of its edges.
        bandwidth = properties.memory_clock_rate * 1e3 * 2 * properties.memory_bus_width / 8
        self._cache_bytes = properties.L2_cache_size
        self.memory = Memory(bandwidth, self._cache_bytes)

    def profile(self, call: Callable[[], Any]) -> tuple[Any, Lap]:
        """One profile for each call, so that no record is told from a flush's or another call's by its name."""
        try:
            profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
            profiler.start()
        except Exception as error:
            raise ProfilerFailed(f"torch.profiler did not start: {error}") from error
        try:
            result = call()
            self._synchronize()
        finally:
            spans = _device_spans(profiler)
        if isinstance(spans, str):
            raise ProfilerFailed(spans)
        return result, Lap(kernel_us=busy_time(spans) / 1000, kernels=len(spans))

    def flush(self) -> None:
        if self._driver is not None:  # Lines that a kernel has marked as persisting outlast any amount of traffic.
            self._driver.cuCtxResetPersistingL2Cache()
        self._sweeper.zero_()

    def megahertz(self) -> float | None:
        with suppress(Exception):  # It needs nvidia-ml-py, whose errors have no common base in torch.
            return float(torch.cuda.clock_rate(self._device))
        return None

    def parts(self) -> list[tuple[object, str]]:
        return cuda_timers()

    @cached_property
    def _sweeper(self) -> torch.Tensor:
        return torch.empty(_CACHES_A_FLUSH * self._cache_bytes, dtype=torch.uint8, device=self._device)

    @cached_property
    def _driver(self) -> ctypes.CDLL | None:
        with suppress(OSError):
            return ctypes.CDLL("libcuda.so.1")
        return None


def _device_spans(profiler: Any) -> list[tuple[int, int]] | str:
    """Stop the profiler. Its records of work on the device, in nanoseconds, or else what went wrong."""
    try:
        profiler.stop()
        events = profiler.profiler.kineto_results.events()
    except Exception as error:
        return f"torch.profiler gave no records: {error}"
    on_device = (event for event in events if event.device_type().name == "CUDA")
    spans = [(event.start_ns(), event.end_ns()) for event in on_device if not event.is_user_annotation()]
    return spans or "torch.profiler recorded no work on the device"
