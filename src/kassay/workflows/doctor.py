"""The stages of `doctor`: try each installed device and backend on something whose answer is known."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from kassay.cases.backend import ENTRY_POINTS
from kassay.cases.support import Status
from kassay.errors import UsageError, WorkerLost
from kassay.results import Verdict
from kassay.workflows.case import run_case
from kassay.workflows.isolated import SERVICE, IsolatedExaminer
from kassay.workflows.options import CheckOptions, Request
from kassay.workflows.workers import ForkServer

_ABSENT = "This machine has no"


@dataclass(frozen=True)
class Diagnosis:
    subject: str
    status: Status
    """Passed, failed, or skipped for what this machine does not have."""
    words: str


def diagnose(output_dir: Path | None) -> Iterator[Diagnosis]:
    """`output_dir` keeps the artifacts of the backends' self-tests."""
    with tempfile.TemporaryDirectory(prefix="kassay-") as scratch:
        specimen = Path(shutil.copy(Path(__file__).with_name("specimen.py"), scratch))
        with ForkServer(SERVICE) as server:
            for name in sorted(entry_points(group="kassay.devices").names):
                yield _try_device(server, specimen, name)
        for entry in entry_points(group=ENTRY_POINTS):
            yield try_backend(entry, output_dir or Path(scratch))


def _try_device(server: ForkServer, specimen: Path, name: str) -> Diagnosis:
    subject = f"device {name}"
    try:
        with closing(IsolatedExaminer(server, specimen, CheckOptions(device=name, declared_only=True))) as examiner:
            platform = examiner.outline().platform
            right, planted = (examiner.examine(Request(index=index)) for index in range(2))
    except (UsageError, WorkerLost) as error:
        if str(error).startswith(_ABSENT):
            return Diagnosis(subject, Status.SKIPPED, "torch finds no such device here.")
        return Diagnosis(subject, Status.FAILED, str(error))
    if right.faults:
        return Diagnosis(subject, Status.FAILED, f"A right addition fails: {right.faults[0].message}")
    if planted.verdict is not Verdict.WRONG:
        return Diagnosis(subject, Status.FAILED, f"A planted fault gets the verdict {planted.verdict}.")
    words = f"({platform.executed_on}, {platform.device}) A right addition passes, and a planted fault is found."
    return Diagnosis(subject, Status.PASSED, words)


def try_backend(entry: EntryPoint, output_dir: Path, server: ForkServer | None = None) -> Diagnosis:
    subject = f"backend {entry.name}"
    try:
        options = entry.load().self_test()
    except ImportError as error:
        return Diagnosis(subject, Status.FAILED, f"It cannot be imported: {error}")
    if isinstance(options, str):
        return Diagnosis(subject, Status.SKIPPED, options)
    runs = run_case(replace(options, output_dir=output_dir), server=server)
    for run in runs:
        if run.status is not Status.PASSED:
            return Diagnosis(subject, Status.FAILED, f"{run.variant}: {run.reason}")
    place = runs[0].executed_on
    caveat = "" if place == "hardware" else " That is no hardware pass."
    return Diagnosis(subject, Status.PASSED, f"({place}) {len(runs)} runs of its self-test pass.{caveat}")
