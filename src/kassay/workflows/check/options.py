"""The options of a check, and the outline of an operator: what passes between a command and its worker."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from kassay.errors import UsageError
from kassay.judge.cases import Case, Outcome, Variation
from kassay.judge.generated import Limits
from kassay.results import Finding, Platform
from kassay.targets import DEFAULT_TARGET, find_target


@dataclass(frozen=True, kw_only=True)
class CheckOptions:
    device: str = "auto"
    target: str = DEFAULT_TARGET.name
    seed: int = 0
    timeout: float = 300.0
    atol: float | None = None
    rtol: float | None = None
    only: tuple[str, ...] = ()
    variation: Variation | None = None
    declared_only: bool = False
    strict: bool = False
    save_failure: Path | None = None
    num_cards: int = 1
    answer: Path | None = None
    """If there is one, the file that is checked is another harness's problem."""
    workloads: Path | None = None
    max_elements: int | None = None
    """The size to which such a problem is shrunk."""

    def __post_init__(self) -> None:
        find_target(self.target)
        if self.num_cards < 1:
            raise UsageError(f"--num-cards must be 1 or more, not {self.num_cards}.")
        if self.max_elements is not None and self.max_elements < 1:
            raise UsageError(f"--max-elements must be 1 or more, not {self.max_elements}.")
        if not self.timeout > 0:
            raise UsageError(f"The timeout must be more than 0 seconds, not {self.timeout:g}.")
        for name, value in (("atol", self.atol), ("rtol", self.rtol)):
            if value is not None and not 0 <= value < math.inf:
                raise UsageError(f"{name} must be a finite number, 0 or more, not {value:g}.")
        if self.variation is not None and self.declared_only:
            raise UsageError("--variation asks for a generated case, which --declared-only rules out.")


@dataclass(frozen=True, kw_only=True)
class Outline:
    """What a command must know of an operator to choose its cases."""

    name: str
    cases: tuple[Case, ...]
    limits: Limits
    platform: Platform
    not_checked: tuple[str, ...]
    sources: Mapping[str, str]
    """A hash of each of the user's files that were imported, by its name."""
    varies_values: bool
    varies_weights: bool = False
    notes: tuple[Finding, ...] = ()
    """What loading it changed, such as its sizes."""
    is_answer: bool = False
    """To another harness's problem."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """One case to run."""

    index: int
    """Of a declared case."""
    variation: Variation | None = None
    declared: Outcome | None = None
    """For a generated case, what came of the declared one."""
    time_limit: float = math.inf
    save_to: Path | None = None
    """A file for the inputs and both outputs, should it fail."""


@dataclass(frozen=True, kw_only=True)
class Inquest:
    """A failing case whose line is wanted."""

    request: Request
    seconds: float
    """For trying edits."""
    to_cure: tuple[Request, ...]
    """The cases that an edit must cure to be shown."""
    whole: Request
    """The finding's own case, of which `request` may be a smaller form."""


def needs_formula(request: Request, outcome: Outcome) -> bool:
    """Whether to compare a case in float64 too. A layout changes no formula, unless it fails."""
    return not (request.variation and request.variation.layout) or bool(outcome.faults)


def without_line(finding: Finding, reason: object) -> Finding:
    return replace(finding, message=f"{finding.message}\nThe search for the line failed: {reason}")


class Examiner(Protocol):
    """Something that runs an operator's cases, in this process or in another."""

    def outline(self) -> Outline: ...

    def examine(self, request: Request) -> Outcome: ...

    def explain(self, finding: Finding, inquest: Inquest) -> Finding:
        """The finding with its lines. No verdict may follow it, since edited code may leave state behind."""
