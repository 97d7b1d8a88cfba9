"""Judge one file of a sweep, on whichever machine has taken it."""

import linecache
import math
import threading
import time
import traceback
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

from kassay.errors import UsageError, WorkerLost
from kassay.render.json_file import as_json
from kassay.results import Finding, Result, Verdict
from kassay.timing.protocol import TimingOptions
from kassay.workflows.bench.stages import bench_file
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.check.stages import check_file
from kassay.workflows.processes.allowance import Allowance
from kassay.workflows.processes.messages import Confines
from kassay.workflows.processes.workers import ForkServer
from kassay.workflows.sweep.finding import Item
from kassay.workflows.sweep.ledger import Record

SERVICE = "kassay.workflows.sweep.service"
_ATTEMPTS = 3
_OPENING_SECONDS = 300.0


@dataclass(frozen=True, kw_only=True)
class Terms:
    """All that decides a file's result, besides the file."""

    options: CheckOptions
    timing: TimingOptions | None = None
    file_seconds: float = 600.0
    memory_gib: float | None = None
    """None leaves it to the machine: an equal share of its memory for each job."""

    def __post_init__(self) -> None:
        for option, value in (("--file-timeout", self.file_seconds), ("--memory", self.memory_gib)):
            if value is not None and not 0 < value < math.inf:
                raise UsageError(f"{option} must be a finite number above 0, not {value:g}.")


@dataclass(frozen=True)
class Cards:
    """What a machine has of a device."""

    device: str
    variable: str = ""
    """The environment variable that lists those which a process may use."""
    count: int = 0
    """None on the engine."""


class Judge:
    """One warm fork server, for any number of threads. Each file gets workers of its own, forked from it."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._environment, self._lock, self._servers = environment, threading.Lock(), ExitStack()
        self._server: ForkServer | None = None
        self._is_closed = False

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._servers.close()

    def cards(self, options: CheckOptions) -> Cards:
        try:
            with closing(self._warm().start((Path(), options))) as worker:
                return worker.call("cards", timeout=_OPENING_SECONDS, announce=str)
        except WorkerLost as loss:
            raise UsageError(f"The device cannot be opened. {loss}") from loss

    def judge(self, item: Item, terms: Terms, confines: Confines) -> Record:
        """A worker that is killed says little of its file, so the file is judged again."""
        for attempt in range(_ATTEMPTS):
            server = self._warm()
            allowance = Allowance(confines=confines, seconds=terms.file_seconds)
            result = _result(item, terms, server.within(allowance))
            if server.is_running and (not allowance.was_killed or attempt > 0):
                break
        if allowance.overrun is not None and allowance.overrun.message not in (
            each.message for each in result.findings
        ):
            findings = sorted((allowance.overrun, *result.findings), key=lambda each: -each.verdict.gravity)
            result = replace(result, findings=tuple(findings))
        record = record_of(result, time.monotonic() - allowance.started)
        linecache.cache.pop(str(item.file), None)  # It would keep the text of every file that has a finding.
        return record

    def _warm(self) -> ForkServer:
        with self._lock:
            if self._is_closed:
                raise UsageError("The sweep has ended.")
            if self._server is None or not self._server.is_running:
                self._servers.close()
                self._server = self._servers.enter_context(ForkServer(SERVICE, self._environment))
                self._server.start((Path(), CheckOptions())).close()  # The import of torch is no part of a file's time.
            return self._server


def _result(item: Item, terms: Terms, server: ForkServer) -> Result:
    path, options = item.problem or item.file, replace(terms.options, answer=item.problem and item.file)
    try:
        if item.complaint:
            raise UsageError(item.complaint)
        if terms.timing is None:
            return check_file(path, options, server=server)
        return bench_file(path, options, terms.timing, server=server)
    except UsageError as error:
        return failure(item, terms, "invalid", str(error))
    except Exception:  # One file must not cost the others.
        return failure(item, terms, "internal", f"kassay itself failed on this file:\n{traceback.format_exc()}")


def failure(item: Item, terms: Terms, kind: str, message: str) -> Result:
    finding = Finding(kind=kind, verdict=Verdict.ERROR, message=message)
    return Result(operator=item.file.stem, platform=None, seed=terms.options.seed, findings=(finding,))


def record_of(result: Result, seconds: float) -> Record:
    return {"exit_code": result.exit_code, "seconds": round(seconds, 3), **as_json(result)}
