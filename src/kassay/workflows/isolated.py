"""Run an operator file's cases in a worker, and start another when that one is lost."""

from collections.abc import Callable
from pathlib import Path

from kassay.errors import WorkerLost
from kassay.judge.cases import Outcome
from kassay.judge.stages import OPS_OWN_STAGES
from kassay.results import Verdict
from kassay.workflows.options import CheckOptions, Outline, Request
from kassay.workflows.workers import ForkServer, Worker

SERVICE = "kassay.workflows.file_service"
_IMPORT_SECONDS = 30.0
"""A short --timeout is meant for the cases, and a large library takes longer than that to import."""


class IsolatedExaminer:
    def __init__(
        self,
        server: ForkServer,
        path: Path,
        options: CheckOptions,
        *,
        announce: Callable[[str], object] = str,
        echo: Callable[[bytes], object] | None = None,
    ) -> None:
        self._server, self._path, self._options = server, path, options
        self._announce, self._echo = announce, echo
        self._worker: Worker | None = None
        self._on_hardware = False

    def outline(self) -> Outline:
        self.close()
        self._worker = self._server.start((self._path, self._options), self._echo)
        timeout = max(self._options.timeout, _IMPORT_SECONDS)
        outline: Outline = self._worker.call("outline", timeout=timeout, announce=self._announce)
        self._on_hardware = outline.platform.executed_on == "hardware"
        return outline

    def examine(self, request: Request) -> Outcome:
        timeout = min(self._options.timeout, request.time_limit)
        try:
            if self._worker is None:
                self.outline()
            assert self._worker is not None
            outcome: Outcome = self._worker.call("examine", request, timeout=timeout, announce=self._announce)
        except WorkerLost as loss:
            self.close()
            if request.variation is not None and (loss.stage not in OPS_OWN_STAGES or loss.finding.kind == "internal"):
                return Outcome(declined=loss.finding.message)
            return Outcome(findings=(loss.finding,))
        if self._on_hardware and (outcome.verdict is Verdict.ERROR or outcome.declined):
            self.close()  # A fault on a device spoils every later call of its process.
        return outcome

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()
            self._worker = None
