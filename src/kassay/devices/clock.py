"""How time is measured on a device."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from time import perf_counter_ns  # By name and before any of the user's code, which may replace it.
from typing import Any

import torch

from kassay.devices.laps import Lap, Memory
from kassay.errors import KassayError


class ProfilerFailed(KassayError):
    """There is no kernel time. No other clock may stand in for it."""


class Clock:
    """The host's clock round a call and a wait for the device. A device with more to offer has a subclass."""

    wall_source = "the host's clock, until the device is idle"
    event_source = ""
    kernel_source = ""
    """Empty where there is no such clock."""
    memory: Memory | None = None
    """With it, `flush` must work."""

    def __init__(self, synchronize: Callable[[], None]) -> None:
        self._synchronize = synchronize

    def time(self, call: Callable[[], Any]) -> tuple[Any, Lap]:
        """What `call` returns, and its times. The device is idle before and after."""
        with without_collection():
            start = perf_counter_ns()
            result = call()
            self._synchronize()
            stop = perf_counter_ns()
        return result, Lap(wall_us=(stop - start) / 1000)

    def profile(self, call: Callable[[], Any]) -> tuple[Any, Lap]:
        """Likewise, with the time of its kernels alone. Raises `ProfilerFailed`."""
        raise ProfilerFailed("this device has no profiler")

    def flush(self) -> None:
        """Empty the device's caches."""

    def megahertz(self) -> float | None:
        """The device's clock rate now, if it can be read."""
        return None

    def parts(self) -> list[tuple[object, str]]:
        """The attributes that this clock relies on, as owners and names, so that a change to one can be seen."""
        return []


class EventClock(Clock):
    """Also times a call between two events on the current stream. `module` is such as `torch.cuda`."""

    def __init__(self, module: Any) -> None:
        super().__init__(module.synchronize)
        self._module = module
        start, stop = (module.Event(enable_timing=True) for _ in range(2))
        # Bound now, since the timed call could replace a method for just long enough.
        self._start, self._stop, self._wait = start.record, stop.record, stop.synchronize
        self._elapsed_ms = partial(start.elapsed_time, stop)

    def time(self, call: Callable[[], Any]) -> tuple[Any, Lap]:
        stream = self._module.current_stream()
        with without_collection():
            start = perf_counter_ns()
            self._start(stream)
            result = call()
            self._stop(stream)
            self._wait()
            passed = perf_counter_ns()
            self._synchronize()
            idle = perf_counter_ns()
        event_us = self._elapsed_ms() * 1000
        return result, Lap(wall_us=(idle - start) / 1000, event_us=event_us, overhang_us=(idle - passed) / 1000)

    def parts(self) -> list[tuple[object, str]]:
        return _event_timers(self._module)


@contextmanager
def without_collection() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _event_timers(module: Any) -> list[tuple[object, str]]:
    events = [(module.Event, name) for name in ("record", "synchronize", "elapsed_time")]
    return [*events, *((module, name) for name in ("Event", "synchronize", "current_stream"))]


def cuda_timers() -> list[tuple[object, str]]:
    """What timing through `torch.cuda` relies on, whether the GPU is real or pretended."""
    return [*_event_timers(torch.cuda), (torch._C, "_cuda_synchronize"), (torch.profiler, "profile")]
