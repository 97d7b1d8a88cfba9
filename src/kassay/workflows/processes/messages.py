"""What passes between the command and a worker or its keeper."""

from collections.abc import Mapping
from dataclasses import dataclass, field

OVER_MEMORY = "over-memory"
"""What a keeper sends in place of an exit status when it has ended its worker for that."""


@dataclass(frozen=True, kw_only=True)
class Confines:
    """The first thing that a keeper is sent."""

    memory_bytes: int | None = None
    """For the worker and all that it starts."""
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Stage:
    """The worker starts on something, such as "The golden". Its time limit starts afresh."""

    name: str


@dataclass(frozen=True)
class Reply:
    value: object


@dataclass(frozen=True)
class Failure:
    """An exception in kassay's own code."""

    traceback: str
