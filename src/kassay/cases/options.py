"""The options of `kassay case`, as plain data."""

import math
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from kassay.errors import UsageError

Shape = tuple[int, ...]


class Mode(StrEnum):
    FUNCTIONAL = "functional"
    PERFORMANCE = "performance"
    RUN = "run"
    PREPARE = "prepare"


class CaseMetric(StrEnum):
    WALL_CLOCK = "runner_wall_clock"
    KERNEL_DURATION = "device_kernel_duration"


@dataclass(frozen=True, kw_only=True)
class CaseOptions:
    case: Path
    backend: str | None = None
    soc_profile: str | None = None
    profile: Path | None = None
    device: int = 0
    mode: Mode = Mode.RUN
    warmup: int = 10
    repeat: int = 1
    profiler: bool = False
    metric: CaseMetric = CaseMetric.WALL_CLOCK
    variants: tuple[str, ...] = ("fused",)
    shapes: tuple[Shape, ...] = ()
    """None is all that the support matrix lists."""
    output_dir: Path = Path("device_validation_artifacts")
    timeout: float = 300.0

    def __post_init__(self) -> None:
        if not 0 < self.timeout < math.inf:
            raise UsageError(f"The timeout must be a finite number of seconds, more than 0, not {self.timeout:g}.")

    @property
    def wants_times(self) -> bool:
        return self.mode in (Mode.PERFORMANCE, Mode.RUN)

    @property
    def wants_profiler(self) -> bool:
        return self.wants_times and (self.profiler or self.metric is CaseMetric.KERNEL_DURATION)


def spell(shape: Shape) -> str:
    return "x".join(map(str, shape))
