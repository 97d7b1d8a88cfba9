"""What a check found, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path


class Verdict(StrEnum):
    """The outcomes of a check, from the mildest to the gravest."""

    PASSED = "passed"
    FRAGILE = "fragile"
    UNCHECKED = "unchecked"
    ERROR = "error"
    WRONG = "wrong"
    UNSAFE = "unsafe"

    @property
    def gravity(self) -> int:
        return list(Verdict).index(self)

    def exit_code(self, *, strict: bool = False) -> int:
        if self is Verdict.FRAGILE:
            return 5 if strict else 0
        return {Verdict.PASSED: 0, Verdict.UNCHECKED: 3, Verdict.ERROR: 4}.get(self, 5)


@dataclass(frozen=True, order=True)
class SourceLine:
    """A line of the user's code."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.line}"


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One cause and its evidence. A note is a finding whose verdict is `passed`."""

    kind: str
    verdict: Verdict
    message: str
    case: Mapping[str, object] = field(default_factory=dict)
    suspects: tuple[SourceLine, ...] = ()
