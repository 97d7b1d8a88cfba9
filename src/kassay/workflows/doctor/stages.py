"""The stages of `doctor`: list what is installed, and try each device and backend on a known answer."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from importlib.metadata import EntryPoint, PackageNotFoundError, entry_points, version
from importlib.util import find_spec
from pathlib import Path

from kassay.cases.backend import ENTRY_POINTS
from kassay.cases.support import Status
from kassay.errors import UsageError, WorkerLost
from kassay.results import Verdict
from kassay.workflows.case.stages import run_case
from kassay.workflows.check.isolated import SERVICE, IsolatedExaminer
from kassay.workflows.check.options import CheckOptions, Request
from kassay.workflows.doctor.installing import install_command
from kassay.workflows.processes.workers import ForkServer

_ABSENT = "This machine has no"
_TRITONS = (3, 6), (3, 9)


@dataclass(frozen=True)
class Diagnosis:
    subject: str
    status: Status
    """Passed, failed, or skipped for what this machine does not have."""
    words: str


def diagnose(output_dir: Path | None) -> Iterator[Diagnosis]:
    """`output_dir` keeps the artifacts of the backends' self-tests."""
    yield from inventory()
    with tempfile.TemporaryDirectory(prefix="kassay-") as scratch:
        specimen = Path(shutil.copy(Path(__file__).with_name("specimen.py"), scratch))
        with ForkServer(SERVICE) as server:
            for name in sorted(entry_points(group="kassay.devices").names):
                yield _try_device(server, specimen, name)
        for entry in entry_points(group=ENTRY_POINTS):
            yield try_backend(entry, output_dir or Path(scratch))


def inventory() -> Iterator[Diagnosis]:
    """What can be told without importing anything. Each thing that is missing comes with the way to get it."""
    yield _triton()
    yield _package("ray", "ray", "kassay sweep --ray", install_command("ray"))
    yield _package("plug-in", "kassay_ascend", "Ascend NPUs", install_command(plugin="ascend"))
    compiler = shutil.which(os.environ.get("CXX", "g++"))
    use = "torch.compile on CPU tensors, and extensions that your files build. The engine needs no compiler"
    if compiler is None:
        yield Diagnosis("g++", Status.SKIPPED, f"Not found. It is for {use}. On Debian: sudo apt-get install g++")
    else:
        yield Diagnosis("g++", Status.PASSED, f"Found at {compiler}, for {use}.")


def _package(subject: str, module: str, use: str, command: str) -> Diagnosis:
    if find_spec(module) is None:
        return Diagnosis(subject, Status.SKIPPED, f"{module} is not installed. For {use}, run: {command}")
    return Diagnosis(subject, Status.PASSED, f"{_release(module)} is installed, for {use}.")


def _triton() -> Diagnosis:
    found = _package("triton", "triton", "Triton kernels", install_command("triton"))
    minor = re.search(r" (\d+)\.(\d+)", _release("triton"))
    if minor and not _TRITONS[0] <= (int(minor[1]), int(minor[2])) <= _TRITONS[1]:
        known = " to ".join(".".join(map(str, each)) for each in _TRITONS)
        words = f"{_release('triton')} is installed, and the engine knows {known}. Run: {install_command('triton')}"
        return Diagnosis("triton", Status.FAILED, words)
    return found


def _release(module: str) -> str:
    """Several distributions own the name triton."""
    for name in (module, *(f"{module}-{build}" for build in ("ascend", "rocm", "xpu")), f"pytorch-{module}"):
        with suppress(PackageNotFoundError):
            return f"{name.replace('_', '-')} {version(name)}"
    return module


def _without(device: str) -> str:
    words = "torch finds no such device here."
    if device == "cuda" and _release("torch").endswith("+cpu"):
        return f"{words} This torch is built for the CPU alone; pytorch.org has the command for a CUDA build."
    return f"{words} See that nvidia-smi lists a GPU, and that torch suits its driver." if device == "cuda" else words


def _try_device(server: ForkServer, specimen: Path, name: str) -> Diagnosis:
    subject = f"device {name}"
    try:
        with closing(IsolatedExaminer(server, specimen, CheckOptions(device=name, declared_only=True))) as examiner:
            platform = examiner.outline().platform
            right, planted = (examiner.examine(Request(index=index)) for index in range(2))
    except (UsageError, WorkerLost) as error:
        if str(error).startswith(_ABSENT):
            return Diagnosis(subject, Status.SKIPPED, _without(name))
        return Diagnosis(subject, Status.FAILED, str(error))
    if right.faults:
        return Diagnosis(subject, Status.FAILED, f"A right addition fails: {right.faults[0].message}")
    if planted.verdict is not Verdict.WRONG:
        return Diagnosis(subject, Status.FAILED, f"A planted fault gets the verdict {planted.verdict}.")
    words = f"({platform.executed_on}, {platform.device}) A right addition passes, and a planted fault is found."
    if platform.executed_on == "cpu-engine" and not right.kernels:
        words += " With no Triton, that tests torch code alone."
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
