"""The caps on the time and memory of one file of a sweep."""

import math
import time
from dataclasses import dataclass, field

from kassay.results import Finding
from kassay.workflows.processes.messages import Confines


@dataclass(kw_only=True)
class Allowance:
    """What the workers of one file may use between them, and what befell them."""

    confines: Confines = field(default_factory=Confines)
    seconds: float = math.inf
    started: float = field(default_factory=time.monotonic)
    overrun: Finding | None = None
    """Set once the time or the memory has run out."""
    was_killed: bool = False
    """Whether one was ended by SIGKILL, which seldom is the file's own doing."""

    @property
    def deadline(self) -> float:
        return self.started + self.seconds

    def over_memory(self, stage: str) -> str:
        return f"{stage} took over {(self.confines.memory_bytes or 0) / 2**30:g} GiB of memory (--memory)."

    def over_time(self, stage: str) -> str:
        return f"{stage} was running when the file's {self.seconds:g} s ran out (--file-timeout)."
