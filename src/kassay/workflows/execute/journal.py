"""What the processes of one GPU program tell the command that started it, through files in a shared folder."""

import io
import os
import pickle
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
    languages: frozenset[Any] = frozenset()
    """The class of each plug-in's language that launched a kernel."""


@dataclass(frozen=True)
class Journal:
    folder: Path
    target: Target
    languages: tuple[str, ...] = ()
    """The modules of plug-ins' languages. The pretence must start before one of them imports torch."""

    @staticmethod
    def inherited() -> "Journal | None":
        """The journal of the program that this process belongs to, if it belongs to one."""
        names, _, folder = os.environ.get(_VARIABLE, "").partition(":")
        target, *languages = names.split(",")
        is_open = folder and Path(folder).is_dir()
        return Journal(Path(folder), find_target(target), tuple(languages)) if is_open else None

    def environment(self) -> dict[str, str]:
        search_path = os.pathsep.join(filter(None, (str(STARTUP), os.environ.get("PYTHONPATH"))))
        return {_VARIABLE: f"{','.join((self.target.name, *self.languages))}:{self.folder}", "PYTHONPATH": search_path}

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
            languages=frozenset().union(*(record.languages for record in records)),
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
    from importlib.metadata import entry_points  # The processes that join have no need of it.

    with tempfile.TemporaryDirectory(prefix="kassay-", ignore_cleanup_errors=True) as folder:
        yield Journal(Path(folder), target, tuple(entry_points(group="kassay.languages").names))
