"""What passes between the command, which plans the rounds and does the statistics, and the ranks, which time."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from kassay.devices.laps import Lap, Memory
from kassay.errors import UsageError
from kassay.results import Finding
from kassay.timing.figures import Metric, Side

CACHES = ("cold", "warm")
BASELINES = ("golden", "compile")

Round = Mapping[Side, Lap]
"""One call of each side, on the same values."""


@dataclass(frozen=True, kw_only=True)
class TimingOptions:
    warmups: int = 5
    runs: int = 50
    """Both are for each side, and are the least that are made."""
    max_seconds: float = 10.0
    """For each case. After it, only the least numbers of runs are made up."""
    cache: str = "cold"
    baseline: str = "golden"

    def __post_init__(self) -> None:
        for option, value in (("--warmups", self.warmups), ("--runs", self.runs)):
            if value < 1:
                raise UsageError(f"{option} must be 1 or more, not {value}.")
        if not 0 <= self.max_seconds < math.inf:
            raise UsageError(f"--max-seconds must be a finite number, 0 or more, not {self.max_seconds:g}.")
        for option, word, known in (("--cache", self.cache, CACHES), ("--baseline", self.baseline, BASELINES)):
            if word not in known:
                raise UsageError(f"{option} cannot be {word!r}. Choose {' or '.join(known)}.")


@dataclass(frozen=True, kw_only=True)
class Setup:
    """How a rank will time a case."""

    sides: tuple[Side, ...]
    sources: Mapping[Metric, str]
    """The clocks that the device has."""
    emulated: bool
    cache: str
    memory: Memory | None
    not_checked: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Batch:
    """What a rank saw in some rounds."""

    rounds: tuple[Round, ...]
    fresh: int = 0
    """The rounds whose values were new."""
    background: int = 0
    """The rounds in which another thread was still at work when the op returned."""
    megahertz: float | None = None
    profiler_trouble: str = ""


@dataclass(frozen=True, kw_only=True)
class Closing:
    """What a rank has to say of a case at its end."""

    findings: tuple[Finding, ...]
    input_bytes: int
    written_bytes: int
    """What each call of the op is known to write."""
