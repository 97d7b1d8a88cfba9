"""The memory statistics of the pretended GPU."""

import gc
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from kassay.pretend import state
from kassay.pretend.patches import Patch, ignore, replacing
from kassay.pretend.placement import says_cuda
from kassay.tracing.modes import tensors_in

_BLOCK_BYTES = 512
"""CUDA's caching allocator rounds every request up to this."""


class Ledger:
    """The bytes of the GPU tensors that Python code has seen. It costs time, so it starts with the first question."""

    def __init__(self) -> None:
        self.counting = False
        self.allocated_bytes = 0
        self.peak_bytes = 0
        self._storages: dict[int, weakref.finalize[Any, Any]] = {}

    def count(self, result: Any) -> None:
        for tensor in tensors_in(result):
            if tensor.layout is not torch.strided or not torch._C._has_storage(tensor) or not says_cuda(tensor):
                continue
            storage = tensor.untyped_storage()
            if id(storage) not in self._storages:
                size = -(-storage.nbytes() // _BLOCK_BYTES) * _BLOCK_BYTES
                self._storages[id(storage)] = weakref.finalize(storage, self._release, id(storage), size)
                self.allocated_bytes += size
                self.peak_bytes = max(self.peak_bytes, self.allocated_bytes)

    def _release(self, key: int, size: int) -> None:
        del self._storages[key]
        self.allocated_bytes -= size

    def started(self) -> "Ledger":
        if not self.counting:
            self.counting = True
            with torch._C.DisableTorchFunction():
                self.count([value for value in gc.get_objects() if issubclass(type(value), Tensor)])
        return self

    def stop(self) -> None:
        self.counting = False
        for finalizer in list(self._storages.values()):
            finalizer()
        self.peak_bytes = 0


LEDGER = Ledger()


def _reset_peak(device: object = None) -> None:
    LEDGER.started().peak_bytes = LEDGER.allocated_bytes


def _statistics(device: object = None) -> dict[str, Any]:
    ledger = LEDGER.started()
    usage = {"all": {"current": ledger.allocated_bytes, "peak": ledger.peak_bytes}}
    return {
        **dict.fromkeys(("allocated_bytes", "reserved_bytes", "active_bytes", "requested_bytes"), usage),
        **dict.fromkeys(("num_alloc_retries", "num_ooms"), 0),
    }


def _free_and_total(device: object = None) -> tuple[int, int]:
    total = state.target().memory_bytes
    return total - LEDGER.started().allocated_bytes, total


def _summary(device: object = None, abbreviated: bool = False) -> str:
    ledger = LEDGER.started()
    return f"Pretended GPU: {ledger.allocated_bytes} bytes allocated, {ledger.peak_bytes} at the peak"


def patches() -> Iterator[Patch]:
    yield from replacing(
        torch.cuda,
        {
            "memory_stats_as_nested_dict": _statistics,
            "reset_peak_memory_stats": _reset_peak,
            "mem_get_info": _free_and_total,
            "memory_summary": _summary,
            "reset_accumulated_memory_stats": ignore,
            "set_per_process_memory_fraction": ignore,
            "empty_cache": ignore,
            "ipc_collect": ignore,
        },
    )
