"""The GPUs that kassay can pretend to be."""

from dataclasses import dataclass

from kassay.errors import UsageError


@dataclass(frozen=True)
class Target:
    """What host code and Triton's front end can ask about a GPU."""

    capability: int
    product: str
    multiprocessors: int
    shared_memory_bytes: int
    memory_bytes: int

    @property
    def name(self) -> str:
        return f"sm_{self.capability}"


_KIB, _GIB = 2**10, 2**30
TARGETS = {
    target.name: target
    for target in (
        Target(75, "Tesla T4", 40, 64 * _KIB, 16 * _GIB),
        Target(80, "NVIDIA A100-SXM4-80GB", 108, 163 * _KIB, 80 * _GIB),
        Target(86, "NVIDIA GeForce RTX 3090", 82, 99 * _KIB, 24 * _GIB),
        Target(89, "NVIDIA GeForce RTX 4090", 128, 99 * _KIB, 24 * _GIB),
        Target(90, "NVIDIA H100 80GB HBM3", 132, 227 * _KIB, 80 * _GIB),
        Target(100, "NVIDIA B200", 148, 227 * _KIB, 180 * _GIB),
        Target(120, "NVIDIA GeForce RTX 5090", 170, 99 * _KIB, 32 * _GIB),
    )
}
DEFAULT_TARGET = TARGETS["sm_90"]


def find_target(name: str) -> Target:
    if name not in TARGETS:
        raise UsageError(f"There is no target {name!r}. Choose one of {', '.join(TARGETS)}.")
    return TARGETS[name]
