"""What a benchmark measured, as plain data that needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from kassay.results import Result


class Side(StrEnum):
    GOLDEN = "golden"
    CUSTOM = "custom"
    COMPILED = "compiled"
    """The golden under `torch.compile`."""


class Metric(StrEnum):
    WALL = "wall"
    EVENT = "event"
    KERNEL = "kernel"


class Reading(StrEnum):
    FASTER = "faster"
    SLOWER = "slower"
    CANNOT_TELL = "cannot tell"


@dataclass(frozen=True, kw_only=True)
class Times:
    """Of one side by one clock. Each run counts with the time of its slowest rank."""

    min_us: float
    max_us: float
    median_us: float
    average_us: float
    low_us: float | None
    high_us: float | None
    """The confidence interval of the median. There is none for very few runs."""
    noise: float
    """The interquartile range over the median."""
    runs: int
    samples_us: tuple[float, ...] = ()
    """The runs' times in order of size. Of very many, some at equal steps of rank."""


@dataclass(frozen=True, kw_only=True)
class Speedup:
    """The median, over the rounds, of a baseline's time over the custom op's."""

    estimate: float
    low: float | None
    high: float | None
    reading: Reading


@dataclass(frozen=True, kw_only=True)
class Measure:
    """All that one clock gave."""

    source: str
    times: Mapping[Side, Times]
    speedups: Mapping[Side, Speedup]
    """Over each baseline. Times on the engine give none."""


@dataclass(kw_only=True)
class Work:
    """What one call of one side does."""

    loaded_bytes: int = 0
    stored_bytes: int = 0
    collective_bytes: int = 0
    """The size of the tensors that it hands to collective calls."""
    vector_operations: int = 0
    matrix_operations: dict[str, int] = field(default_factory=dict)
    """By the format of the factors. A multiply-add is two."""
    launches: int = 0
    torch_ops: int = 0
    """Triton's launches are counted exactly, and these from their operands' sizes."""

    @property
    def traffic_bytes(self) -> int:
        return self.loaded_bytes + self.stored_bytes

    @property
    def operations(self) -> int:
        return self.vector_operations + sum(self.matrix_operations.values())


@dataclass(frozen=True, kw_only=True)
class Floor:
    """A time that no kernel can beat on a device, if its data starts and ends in that device's memory."""

    microseconds: float
    bound: str
    """`memory` or `compute`."""
    device: str


@dataclass(frozen=True, kw_only=True)
class Counts:
    custom: Work
    golden: Work
    least_bytes: int
    """Each byte that is needed from the inputs read once, and each byte of the results written once."""
    floor: Floor


@dataclass(frozen=True, kw_only=True)
class CaseTiming:
    labels: Mapping[str, object]
    shapes: tuple[tuple[int, ...] | None, ...]
    metric: Metric
    """The clock of the headline figures."""
    measures: Mapping[Metric, Measure]
    cache: str
    """`cold`, `warm` or `uncontrolled`."""
    warmups: int
    stable: bool
    """False if a cap ended the warm-up or the sampling."""
    fresh_runs: int
    """The timed runs whose input values were new."""
    megahertz: tuple[float, float] | None = None
    """The lowest and the highest clock rate that was seen."""
    counts: Counts | None = None

    @property
    def headline(self) -> Measure:
        return self.measures[self.metric]


@dataclass(frozen=True, kw_only=True)
class BenchResult(Result):
    num_cards: int = 1
    timings: tuple[CaseTiming, ...] = ()
    untimed: tuple[Mapping[str, object], ...] = ()
    """The chosen cases that have no timing."""
    geometric_mean: Speedup | None = None
    """Over the golden. There is none unless every case has a speed-up."""
