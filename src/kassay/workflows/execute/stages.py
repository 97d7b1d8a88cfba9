"""The stages of `exec`: run a program in Python itself, and gather what the engine saw in all of its processes."""

import contextlib
import ctypes
import hashlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from kassay.errors import UsageError
from kassay.frames import lines_in_dump
from kassay.results import Finding, Platform, Result, Verdict
from kassay.targets import Target
from kassay.workflows.check.versions import versions
from kassay.workflows.execute.joining import STACK_SIGNAL
from kassay.workflows.execute.journal import Journal, new_journal
from kassay.workflows.processes.workers import ending

_PR_SET_PDEATHSIG = 1
_STACK_DUMP_SECONDS = 0.2
_NOT_CHECKED = (
    "values, beyond the program's own checks",
    "reliance on masked-off lanes",
    "races inside one program",
    "shared-memory and register limits",
    "the GPU's own compiler",
)
_PROGRAMS_OWN = ("exit-status", "no-kernel")
"""The findings that leave the exit status to the program."""


@dataclass(frozen=True, kw_only=True)
class Execution(Result):
    """The outcome of one program."""

    launches: int
    status: int | None
    """The program's own exit status, if it ended by itself."""

    @property
    def exit_code(self) -> int:
        decisive = [finding for finding in self.findings if finding.kind not in _PROGRAMS_OWN]
        code = max((finding.verdict.exit_code(strict=self.strict) for finding in decisive), default=0)
        return code or self.status or (self.verdict.exit_code() if self.strict else 0)


def execute(command: Sequence[str], target: Target, *, timeout: float | None, strict: bool) -> Execution:
    """`command` is what would follow `python`."""
    name = _program_name(command)
    with new_journal(target) as journal:
        arguments = [sys.executable, *command]
        environment = os.environ | journal.environment()
        # Inherited descriptors stay open, as they would for Python itself.
        program = subprocess.Popen(arguments, env=environment, close_fds=False, preexec_fn=_end_with_the_command)
        try:
            with _passing_signals_to(program):
                status = program.wait(timeout)
        except subprocess.TimeoutExpired:
            _stop(program)
            message = f"The program timed out after {timeout:g} s. If it is only slow, raise --timeout."
            return summarise(name, journal, _lost("timeout", message, journal, program), strict=strict)
        if status >= 0:
            return summarise(name, journal, status, strict=strict)
        return summarise(
            name, journal, _lost("crash", f"The program {ending(status)}", journal, program), strict=strict
        )


def summarise(name: str, journal: Journal, end: int | Finding, *, strict: bool = False) -> Execution:
    """`end` is the program's exit status, or what kept it from having one."""
    record = journal.read()
    findings = list(record.findings)
    explained = any(finding.verdict.exit_code() for finding in findings)
    if isinstance(end, Finding):
        findings.append(end)
    elif end and not explained:
        findings.append(Finding(kind="exit-status", verdict=Verdict.ERROR, message=f"It exited with status {end}."))
    elif not (record.launches or explained):
        message = "No Triton kernel was launched on the engine, so there was nothing to check."
        findings.append(Finding(kind="no-kernel", verdict=Verdict.UNCHECKED, message=message))
    platform = Platform(executed_on="cpu-engine", device="cpu", target=journal.target.name)
    not_checked: tuple[str, ...] = _NOT_CHECKED
    for language in record.languages:
        platform, not_checked = language(interpreted=True).platform(), (_NOT_CHECKED[0], *language.not_checked)
    return Execution(
        operator=name,
        platform=replace(platform, versions={**versions(), **platform.versions}),
        seed=0,
        findings=tuple(sorted(findings, key=lambda finding: -finding.verdict.gravity)),
        code_hash=hashlib.sha256(repr(sorted(record.kernels)).encode()).hexdigest(),
        not_checked=not_checked,
        strict=strict,
        launches=record.launches,
        status=None if isinstance(end, Finding) else end,
    )


def _program_name(command: Sequence[str]) -> str:
    match command:
        case ["-m", module, *_]:
            return module
        case ["-c", _, *_]:
            return "-c"
        case [script, *_] if not script.startswith("-"):
            if not Path(script).exists():
                hint = " For an installed module, put -m before it." if script.isidentifier() else ""
                raise UsageError(f"There is no file {script}.{hint}")
            return Path(script).name
    found = f", not {command[0]}" if command and command[0] not in ("-m", "-c") else ""
    raise UsageError(f"After exec and its options comes SCRIPT, -m MODULE or -c CODE{found}.")


def _end_with_the_command() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


@contextlib.contextmanager
def _passing_signals_to(program: subprocess.Popen[bytes]) -> Iterator[None]:
    """A terminal sends its Ctrl-C to the program as well."""
    interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
    terminate = signal.signal(signal.SIGTERM, lambda number, _: program.send_signal(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, interrupt)
        signal.signal(signal.SIGTERM, terminate)


def _stop(program: subprocess.Popen[bytes]) -> None:
    """Ask the program where it is, then end it and all that it started."""
    descendants = psutil.Process(program.pid).children(recursive=True)
    program.send_signal(STACK_SIGNAL)
    time.sleep(_STACK_DUMP_SECONDS)
    program.kill()
    for process in descendants:
        with contextlib.suppress(psutil.Error):
            process.kill()
    program.wait()


def _lost(kind: str, message: str, journal: Journal, program: subprocess.Popen[bytes]) -> Finding:
    stacks = journal.stacks(program.pid)
    suspects = lines_in_dump(stacks.read_bytes()) if stacks.exists() else ()
    return Finding(kind=kind, verdict=Verdict.ERROR, message=message, suspects=suspects)
