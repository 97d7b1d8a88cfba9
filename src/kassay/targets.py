"""The GPUs that kassay can pretend to be."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kassay.errors import UsageError
from kassay.guests import guests, triton_owner


@dataclass(frozen=True)
class Target:
    """What host code and Triton's front end can ask about a GPU."""

    capability: int
    """For a guest's chip, that of the GPU whose formats and peak rates of one core stand in for its own."""
    product: str
    multiprocessors: int
    shared_memory_bytes: int
    memory_bytes: int
    threads_per_multiprocessor: int
    l2_cache_bytes: int
    clock_khz: int
    memory_clock_khz: int
    memory_bus_bits: int
    kind: str = "cuda"
    """What torch calls the device."""

    @property
    def name(self) -> str:
        return f"sm_{self.capability}" if self.kind == "cuda" else self.product


_KIB, _MIB, _GIB = 2**10, 2**20, 2**30
TARGETS = {
    target.name: target
    for target in (
        Target(75, "Tesla T4", 40, 64 * _KIB, 16 * _GIB, 1024, 4 * _MIB, 1_590_000, 5_001_000, 256),
        Target(80, "NVIDIA A100-SXM4-80GB", 108, 163 * _KIB, 80 * _GIB, 2048, 40 * _MIB, 1_410_000, 1_593_000, 5120),
        Target(86, "NVIDIA GeForce RTX 3090", 82, 99 * _KIB, 24 * _GIB, 1536, 6 * _MIB, 1_695_000, 9_751_000, 384),
        Target(89, "NVIDIA GeForce RTX 4090", 128, 99 * _KIB, 24 * _GIB, 1536, 72 * _MIB, 2_520_000, 10_501_000, 384),
        Target(90, "NVIDIA H100 80GB HBM3", 132, 227 * _KIB, 80 * _GIB, 2048, 50 * _MIB, 1_980_000, 2_619_000, 5120),
        Target(100, "NVIDIA B200", 148, 227 * _KIB, 180 * _GIB, 2048, 126 * _MIB, 1_965_000, 3_996_000, 7680),
        Target(120, "NVIDIA GeForce RTX 5090", 170, 99 * _KIB, 32 * _GIB, 1536, 96 * _MIB, 2_407_000, 14_001_000, 512),
    )
}
DEFAULT_TARGET: Target
"""A guest's chip if the installed Triton is that guest's build. It is found on first use: guests import this module."""

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Target:
        if name != "DEFAULT_TARGET":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return guest.targets[0] if (guest := triton_owner()) else TARGETS["sm_90"]


def find_target(name: str) -> Target:
    known = TARGETS if name in TARGETS else TARGETS | {each.name: each for guest in guests() for each in guest.targets}
    if name not in known:
        raise UsageError(f"There is no target {name!r}. Choose one of {', '.join(known)}.")
    return known[name]
