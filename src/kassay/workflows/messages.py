"""What a worker sends to the command."""

from dataclasses import dataclass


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
