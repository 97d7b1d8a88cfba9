"""The open sessions. They are global and not per thread, because autograd may launch from a thread of its own."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from kassay.engine.session import Session
from kassay.errors import KernelError, UsageError
from kassay.results import SourceLine

Patches = Iterator[tuple[object, str, object]]
"""Owners, the names of their attributes, and what to put there."""


class FrontEnd(ABC):
    """How one build of Triton is made to send its launches to the engine."""

    @abstractmethod
    def installed(self) -> AbstractContextManager[object]:
        """Lasts while any session is open."""

    @abstractmethod
    def patches(self) -> Patches:
        """They last as long. Each is in place before the next is asked for."""

    @abstractmethod
    def session_patches(self) -> Patches:
        """Asked for by every session, for libraries that may have been imported since the first."""


@dataclass(frozen=True)
class OpenSession:
    session: Session
    caches: dict[object, Any] = field(default_factory=dict)
    """What each autotuner, or wrapper of one, remembers during this session."""


OPEN: list[OpenSession] = []


def current() -> Session:
    if not OPEN:
        raise UsageError("This kernel was compiled for kassay's engine, so it runs only inside kassay.emulate().")
    return OPEN[-1].session


def unsupported(line: SourceLine, what: str) -> KernelError:
    """Record that a kernel cannot run, and give the error to raise."""
    error = KernelError.unsupported(line, what)
    current().report(error.finding)
    return error
