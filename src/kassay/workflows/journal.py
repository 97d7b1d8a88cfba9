"""What the processes of one GPU program tell the command that started it, through files in a shared folder."""

import io
import os
import pickle
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kassay.results import Finding
from kassay.targets import Target, find_target

_VARIABLE = "KASSAY_EXEC"
STARTUP = Path(__file__).with_name("startup")
"""On PYTHONPATH, this folder makes a new Python process join the program."""


@dataclass(frozen=True, kw_only=True)
class Record:
    """What one process has seen since its last record."""

    findings: tuple[Finding, ...] = ()
    launches: int = 0
    kernels: frozenset[str] = frozenset()
    """The hashes of their code."""


@dataclass(frozen=True)
class Journal:
    folder: Path
    target: Target

    @staticmethod
    def inherited() -> "Journal | None":
        """The journal of the program that this process belongs to, if it belongs to one."""
        target, _, folder = os.environ.get(_VARIABLE, "").partition(":")
        return Journal(Path(folder), find_target(target)) if folder and Path(folder).is_dir() else None

    def environment(self) -> dict[str, str]:
        search_path = os.pathsep.join(filter(None, (str(STARTUP), os.environ.get("PYTHONPATH"))))
        return {_VARIABLE: f"{self.target.name}:{self.folder}", "PYTHONPATH": search_path}

    def stacks(self, process: int) -> Path:
        """Where a process writes its stack when it crashes, or is asked where it is stuck."""
        return self.folder / f"{process}.stacks"

    def write(self, record: Record) -> None:
        try:
            with open(self.folder / f"{os.getpid()}.records", "ab", buffering=0) as file:
                file.write(pickle.dumps(record))
        except FileNotFoundError:  # This process has outlived the command.
            return

    def read(self) -> Record:
        """All the records as one, with one finding for each cause."""
        records = [record for path in sorted(self.folder.glob("*.records")) for record in _records_in(path)]
        causes: dict[object, Finding] = {}
        for finding in (finding for record in records for finding in record.findings):
            causes.setdefault((finding.kind, finding.verdict, finding.suspects or finding.message), finding)
        return Record(
            findings=tuple(causes.values()),
            launches=sum(record.launches for record in records),
            kernels=frozenset().union(*(record.kernels for record in records)),
        )


def _records_in(path: Path) -> Iterator[Record]:
    stream = io.BytesIO(path.read_bytes())
    try:
        while True:
            yield pickle.load(stream)
    except (EOFError, pickle.UnpicklingError):  # The end, or a record that a killed process left unfinished.
        return


@contextmanager
def outside_the_program() -> Iterator[None]:
    """A process that starts in this block does not join the program that this one belongs to."""
    held = os.environ.pop(_VARIABLE, None)
    try:
        yield
    finally:
        if held is not None:
            os.environ[_VARIABLE] = held


@contextmanager
def new_journal(target: Target) -> Iterator[Journal]:
    with tempfile.TemporaryDirectory(prefix="kassay-", ignore_cleanup_errors=True) as folder:
        yield Journal(Path(folder), target)
