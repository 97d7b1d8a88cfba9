"""An Ascend NPU through torch_npu. This module has been tested against a mock only, and has never run on a chip."""

import importlib
import os
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch

from kassay.plugin.devices import (
    Clock,
    Device,
    EngineOptions,
    EventClock,
    Lap,
    Platform,
    ProfilerFailed,
    Seat,
    Session,
    Shared,
    UsageError,
    is_pretending,
)
from kassay_ascend import aclshmem, cann
from operator_api import ShmemConfig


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
        if is_pretending():
            return False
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

    def shared_pool(self, config: ShmemConfig) -> AbstractContextManager[object]:
        self._pool = aclshmem.Pool(config, self.team, self.synchronize)
        return self._pool.opened()

    def allocate_shared(self, shape: Sequence[int], dtype: torch.dtype) -> AbstractContextManager[Shared]:
        return self._pool.allocated(shape, dtype, self.torch_device)


class NpuClock(EventClock):
    wall_source = "the host's clock, until torch.npu.synchronize returns"
    event_source = "torch.npu.Event, on the current stream"
    kernel_source = "torch_npu.profiler: the time in which a kernel ran, on any stream"

    def __init__(self) -> None:
        super().__init__(_npu())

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


def _stop(profiler: Any) -> str:
    try:
        profiler.stop()
    except Exception as error:
        return f"torch_npu.profiler gave no export: {error}"
    return ""
