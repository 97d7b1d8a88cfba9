"""What a check found, as plain data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import ClassVar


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


@dataclass(frozen=True)
class Remark:
    """What was seen on one line."""

    line: SourceLine
    text: str


@dataclass(frozen=True)
class Edit:
    """Another text for one line."""

    line: SourceLine
    old: str
    new: str


@dataclass(frozen=True)
class Excerpt:
    """Adjacent lines of a file, as they were when a result was written."""

    file: str
    first: int
    lines: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Tiling:
    """Which parts of a result a kernel stored together."""

    shape: tuple[int, ...]
    line: SourceLine
    """The tile and the line of the store that wrote most."""
    borders: tuple[str, ...]
    """For each cell of the heat map: 1 if another tile lies to its left, plus 2 if another lies above it."""


@dataclass(frozen=True, kw_only=True)
class HeatMap:
    """Where a result is off. Its last axis runs across, and the others down. A cell has the worst of its elements."""

    LEVELS: ClassVar[int] = 6

    name: str
    shape: tuple[int, ...]
    unit: str
    pool: tuple[int, int]
    """The rows and the columns of elements in a cell."""
    cells: tuple[str, ...]
    """`.` for no error, `a` to `f` for an allowed one, `A` to `F` for a wrong one, `!` for a stray NaN or infinity."""
    allowed_range: tuple[float, float] | None
    wrong_range: tuple[float, float] | None
    """The least and the largest error of such cells. Their letters rise with its logarithm."""
    wrong_elements: int
    worst: tuple[int, ...]
    """The index of an element."""
    tiling: Tiling | None = None


@dataclass(frozen=True, kw_only=True)
class OpError:
    """How far off one op of the custom side is."""

    line: SourceLine
    name: str
    state: str
    """`right`, `wrong`, `scaled` (the golden's values but for a factor) or `unpaired` (no sign either way)."""
    error: float | None
    """None if it gives a NaN or an infinity."""
    unit: str
    """`share`, of its values that the golden lacks; or `yardsticks`, of the result if only this op rounds."""
    limit: float = 0.0
    """The error that is still right."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One cause and its evidence. A note is a finding whose verdict is `passed`."""

    kind: str
    verdict: Verdict
    message: str
    case: Mapping[str, object] = field(default_factory=dict)
    suspects: tuple[SourceLine, ...] = ()
    remarks: tuple[Remark, ...] = ()
    edit: Edit | None = None
    """One that cures every declared case, this one, and a few of other sizes."""
    other_cases: tuple[Mapping[str, object], ...] = ()
    """Further cases that show the same cause."""
    repeat: str = ""
    """A shell command that shows it again."""
    subject: str = ""
    """The result whose dtype is wrong."""
    heat_map: HeatMap | None = field(default=None, compare=False, repr=False)
    op_errors: tuple[OpError, ...] = field(default=(), compare=False, repr=False)
    """In the order of the ops."""
    mistakes: tuple[str, ...] = ()
    """The conventions or known mistakes that the op matches, by their names in `kassay explain`."""


def gravest(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=lambda verdict: verdict.gravity, default=Verdict.PASSED)


@dataclass(frozen=True, kw_only=True)
class CaseResult:
    """One case that was run."""

    labels: Mapping[str, object]
    verdict: Verdict
    generated: bool = False


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """One intermediate value that `bisect` took from the device."""

    name: str
    line: SourceLine | None
    position: int
    """In the order of the kernel's ops."""
    run: int
    """The run of the kernel that gave it, from 1."""
    state: str
    """`right`, `wrong`, `unwritten`, `zero`, `unpaired`, or `intrusive` if taking it changed the result."""
    error: float | None = None
    """The largest difference from the reference's value, as a share of that value's largest element."""
    reference: str = ""
    """What it was compared with."""


@dataclass(frozen=True, kw_only=True)
class Platform:
    """Where the code ran."""

    executed_on: str
    """`hardware`, `cpu-engine`, `interpreter` or `mock`."""
    device: str
    target: str | None = None
    """The GPU that was pretended, if any."""
    versions: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Result:
    """The outcome of one command on one operator. It is true if the command would exit 0."""

    operator: str
    platform: Platform | None
    """None if the command ended before a device was opened."""
    seed: int
    findings: tuple[Finding, ...]
    """The gravest first."""
    cases: tuple[CaseResult, ...] = ()
    code_hash: str = ""
    not_checked: tuple[str, ...] = ()
    strict: bool = False
    checkpoints: tuple[Checkpoint, ...] = ()
    """In the order in which they were tried."""
    sources: tuple[Excerpt, ...] | None = None
    """The code round the lines that it names. None until it is written, since the files still hold that."""

    @property
    def verdict(self) -> Verdict:
        return gravest(finding.verdict for finding in self.findings)

    @property
    def exit_code(self) -> int:
        return max((finding.verdict.exit_code(strict=self.strict) for finding in self.findings), default=0)

    def __bool__(self) -> bool:
        return self.exit_code == 0
