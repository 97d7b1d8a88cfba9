"""What `kassay case` needs from a backend, and how one is found."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import entry_points

from kassay.cases.contract import Contract
from kassay.cases.options import CaseOptions
from kassay.cases.profiles import Chip
from kassay.cases.steps import Data, Step, StepRun
from kassay.cases.support import Capability
from kassay.results import Finding, Platform

ENTRY_POINTS = "kassay.backends"


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """A case and a chip. `options.case` is absolute."""

    contract: Contract
    chip: Chip
    options: CaseOptions


@dataclass(frozen=True, kw_only=True)
class Task:
    """One variant at one shape."""

    variant: str
    data: Data
    steps: tuple[Step, ...]
    abi: str | None = None
    """The one that the case asks for, if it names any."""
    timed: bool = False
    profiled: bool = False


@dataclass(frozen=True, kw_only=True)
class Execution:
    platform: Platform | None
    steps: tuple[StepRun, ...] = ()
    """Of those that ran to their end."""
    failed_step: int | None = None
    """The first to which a finding is known to belong."""
    findings: tuple[Finding, ...] = ()
    """What the backend itself found. Its output files are judged besides."""
    not_checked: tuple[str, ...] = ()
    wall_source: str = "host_clock"
    kernel_source: str = ""
    profiler_error: tuple[str, str] | None = None
    """An error code and a reason."""
    facts: Mapping[str, object] = field(default_factory=dict)
    """Further fields of the report."""


class Backend(ABC):
    """A way to run variants. A package adds one as an entry point in the group `kassay.backends`.

    It lives in the command's process, so it must run kernels and the case's scripts in others.
    Any method may raise `ContractError`, and `blaming` says which step it is about.
    """

    default_abi: str | None = None
    """Set it if the profile's `allowed_abi` applies."""

    def __init__(self, assignment: Assignment) -> None:
        self.assignment = assignment

    @classmethod
    def self_test(cls) -> CaseOptions | str:
        """A case for `kassay doctor` to run, or else why there is none."""
        return "It has no self-test."

    @abstractmethod
    def declines(self, variant: str) -> str:
        """Why a variant is not meant for this backend, or nothing."""

    @abstractmethod
    def missing(self, variant: str) -> Mapping[Capability, str]:
        """The capabilities that this machine lacks for a variant, with the reasons. It starts no device work."""

    @abstractmethod
    def execute(self, task: Task) -> Execution:
        """Run the steps in order, and leave the last one's outputs in their files."""


def find_backend(name: str) -> type[Backend] | None:
    known = entry_points(group=ENTRY_POINTS)
    return known[name].load() if name in known.names else None
