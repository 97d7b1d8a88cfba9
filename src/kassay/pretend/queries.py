"""What `torch.cuda` and `torch.accelerator` say about the pretended GPU."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from kassay.pretend import state
from kassay.pretend.patches import Patch, ignore, replacing, returning
from kassay.targets import TARGETS

CUDA_VERSION = "13.0"

_ACCELERATOR_NAMES = {
    "current_device_index": "current_device",
    "current_device_idx": "current_device",
    "set_device_index": "set_device",
    "set_device_idx": "set_device",
    "device_index": "device",
    "get_memory_info": "mem_get_info",
    **{
        name: name
        for name in (
            *("is_available", "device_count", "synchronize", "current_stream", "set_stream", "empty_cache"),
            *("memory_stats", "memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"),
            *("reset_peak_memory_stats", "reset_accumulated_memory_stats"),
        )
    },
}
"""The function of `torch.cuda` that does the work of each function of `torch.accelerator`."""


@dataclass(frozen=True, kw_only=True)
class DeviceProperties:
    """The fields of torch's `_CudaDeviceProperties`."""

    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int
    max_threads_per_multi_processor: int
    shared_memory_per_block_optin: int
    shared_memory_per_multiprocessor: int
    L2_cache_size: int
    gcnArchName: str
    clock_rate: int
    memory_clock_rate: int
    memory_bus_width: int
    shared_memory_per_block: int = 48 * 1024
    regs_per_multiprocessor: int = 65536
    max_threads_per_block: int = 1024
    warp_size: int = 32
    is_integrated: int = 0
    is_multi_gpu_board: int = 0
    pci_bus_id: int = 0
    pci_device_id: int = 0
    pci_domain_id: int = 0
    uuid: object = uuid.UUID(int=0)


def _properties(device: object = None) -> DeviceProperties:
    _select(device)
    target = state.target()
    major, minor = divmod(target.capability, 10)
    return DeviceProperties(
        name=target.product,
        gcnArchName=target.product,
        major=major,
        minor=minor,
        total_memory=target.memory_bytes,
        multi_processor_count=target.multiprocessors,
        max_threads_per_multi_processor=target.threads_per_multiprocessor,
        shared_memory_per_block_optin=target.shared_memory_bytes,
        # From Ampere on, the system keeps 1 KiB of each block's shared memory.
        shared_memory_per_multiprocessor=target.shared_memory_bytes + (1024 if major >= 8 else 0),
        L2_cache_size=target.l2_cache_bytes,
        clock_rate=target.clock_khz,
        memory_clock_rate=target.memory_clock_khz,
        memory_bus_width=target.memory_bus_bits,
    )


def _select(device: object = None) -> int:
    """Stands in for whatever chooses a device. A negative index chooses none."""
    if not (isinstance(device, int) and device < 0):
        state.is_gpu(device)
    return 0


def _device_index(device: object, optional: bool = False, allow_cpu: bool = False) -> int:
    """This lets the CPU through, because that is what a GPU tensor says where the pretence's mode is off."""
    return device if isinstance(device, int) else _select(getattr(device, "idx", device))


def _through_cuda(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: getattr(torch.cuda, name)(*args, **kwargs)


def patches() -> Iterator[Patch]:
    yield from replacing(
        torch.cuda,
        {
            "is_available": returning(True),
            "is_initialized": returning(True),
            "device_count": state.cards,
            "current_device": returning(0),
            "get_device_properties": _properties,
            "get_arch_list": lambda: list(TARGETS),
            "can_device_access_peer": returning(False),
            "_get_device_index": _device_index,
            **dict.fromkeys(("set_device", "_exchange_device", "_maybe_exchange_device"), _select),
            **dict.fromkeys(("init", "_sleep", "set_sync_debug_mode"), ignore),
            **dict.fromkeys(("get_sync_debug_mode", "utilization", "memory_usage"), returning(0)),
        },
    )
    yield from replacing(
        torch.accelerator,
        {
            "current_accelerator": lambda check_available=False: torch.device("cuda"),
            **{name: _through_cuda(cuda_name) for name, cuda_name in _ACCELERATOR_NAMES.items()},
        },
    )
    markers = ("range_push", "range_pop", "range_start", "range_end", "mark")
    yield from replacing(torch.cuda.nvtx, dict.fromkeys(markers, returning(0)))
    yield from replacing(torch.cuda.profiler, {"start": ignore, "stop": ignore, "profile": nullcontext})
    yield from replacing(torch.backends.cuda, {"is_built": returning(True)})
    yield Patch(torch.version, "cuda", torch.version.cuda or CUDA_VERSION)
    yield Patch(torch.version, "hip", None)
