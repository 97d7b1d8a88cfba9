"""An Ascend NPU through torch_npu. This module has been tested against a mock only, and has never run on a chip."""

import importlib
import os
import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import torch

from kassay.plugin.devices import (
    Clock,
    Device,
    EngineOptions,
    Lap,
    Platform,
    ProfilerFailed,
    Seat,
    Session,
    UsageError,
    without_collection,
)
from kassay_ascend import cann


def _npu() -> Any:
    return torch.get_device_module("npu")


class Npu(Device):
    collectives = "hccl"
    visible_variable = "ASCEND_RT_VISIBLE_DEVICES"
    not_checked = (
        "races that did not show in repeated runs",
        "stray loads that leave no trace, and stores beyond the guard bands",
    )

    @classmethod
    def is_available(cls) -> bool:
        # torch loads torch_npu by itself, unless it is told not to.
        if "torch_npu" not in sys.modules and not cann.why_no_runtime():
            try:
                importlib.import_module("torch_npu")
            except ImportError:
                return False
        return "torch_npu" in sys.modules and bool(_npu().is_available())

    def take(self, seat: Seat) -> None:
        listed = os.environ.get(self.visible_variable, "")
        if not re.fullmatch(r"[0-9,]*", listed):
            raise UsageError(
                f"{self.visible_variable} is {listed!r}. CANN reads only digits and commas, with no spaces."
            )
        super().take(seat)
        if (count := _npu().device_count()) < seat.local_size:
            raise UsageError(f"{seat.local_size} NPUs are needed, but torch sees {count}.")
        self.torch_device = torch.device("npu", seat.local_rank)
        _npu().set_device(self.torch_device)

    def platform(self) -> Platform:
        return Platform(
            executed_on="hardware" if cann.has_driver() else "mock",
            device=_npu().get_device_name(self.torch_device),
            versions={"torch_npu": sys.modules["torch_npu"].__version__, "cann": str(cann.toolkit())},
        )

    def free_bytes(self) -> int:
        npu, card = _npu(), self.torch_device
        return npu.mem_get_info(card)[0] + npu.memory_reserved(card) - npu.memory_allocated(card)

    def synchronize(self) -> None:
        _npu().synchronize()

    def watch(self, options: EngineOptions) -> AbstractContextManager[Session]:
        return nullcontext(Session(options))

    def clock(self) -> Clock:
        return NpuClock()


class NpuClock(Clock):
    wall_source = "the host's clock, until torch.npu.synchronize returns"
    event_source = "torch.npu.Event, on the current stream"
    kernel_source = "torch_npu.profiler: the time in which a kernel ran, on any stream"

    def __init__(self) -> None:
        super().__init__(_npu().synchronize)
        start, stop = (_npu().Event(enable_timing=True) for _ in range(2))
        # Bound now, since the timed call could replace a method for just long enough.
        self._start, self._stop, self._wait = start.record, stop.record, stop.synchronize
        self._elapsed_ms = partial(start.elapsed_time, stop)

    def time(self, call: Callable[[], Any]) -> tuple[Any, Lap]:
        stream = _npu().current_stream()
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

    def profile(self, call: Callable[[], Any]) -> tuple[Any, Lap]:
        """One profile for each call, so that no task is told from another call's by its name."""
        from kassay_ascend.exports import (
            ExportError,
            busy_us,
            read_folder,
        )  # Every search for a device loads this file.

        with tempfile.TemporaryDirectory(prefix="kassay-") as folder:
            try:
                tools = importlib.import_module("torch_npu.profiler")
                profiler = tools.profile(
                    activities=[tools.ProfilerActivity.NPU], on_trace_ready=tools.tensorboard_trace_handler(folder)
                )
                profiler.start()
            except Exception as error:
                raise ProfilerFailed(f"torch_npu.profiler did not start: {error}") from error
            try:
                result = call()
                self._synchronize()
            finally:
                trouble = _stop(profiler)
            try:
                tasks = [] if trouble else read_folder(Path(folder))
            except ExportError as error:
                trouble = str(error)
        if trouble:
            raise ProfilerFailed(trouble)
        return result, Lap(kernel_us=busy_us(tasks), kernels=len(tasks))

    def parts(self) -> list[tuple[object, str]]:
        events = [(_npu().Event, name) for name in ("record", "synchronize", "elapsed_time")]
        return [*events, *((_npu(), name) for name in ("Event", "synchronize", "current_stream"))]


def _stop(profiler: Any) -> str:
    try:
        profiler.stop()
    except Exception as error:
        return f"torch_npu.profiler gave no export: {error}"
    return ""
