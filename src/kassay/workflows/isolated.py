"""Run an operator file's cases in a worker, and start another when that one is lost."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from kassay.errors import UsageError, WorkerLost
from kassay.judge.cases import Outcome
from kassay.judge.stages import OPS_OWN_STAGES
from kassay.results import Finding, Verdict
from kassay.workflows.options import CheckOptions, Inquest, Outline, Request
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
        self._engine: IsolatedExaminer | None = None

    def outline(self) -> Outline:
        self._end_worker()
        self._worker = self._server.start((self._path, self._options), self._echo)
        timeout = max(self._options.timeout, _IMPORT_SECONDS)
        outline: Outline = self._worker.call("outline", timeout=timeout, announce=self._announce)
        self._on_hardware = outline.platform.executed_on == "hardware"
        return outline

    def examine(self, request: Request) -> Outcome:
        try:
            outcome: Outcome = self._call("examine", request, timeout=request.time_limit)
        except WorkerLost as loss:
            if request.variation is not None and (loss.stage not in OPS_OWN_STAGES or loss.finding.kind == "internal"):
                return Outcome(declined=loss.finding.message)
            return Outcome(findings=(loss.finding,))
        if self._on_hardware and (outcome.verdict is Verdict.ERROR or outcome.declined):
            self._end_worker()  # A fault on a device spoils every later call of its process.
        elif self._on_hardware and (request.variation is None or outcome.faults):
            try:
                return self._on_engine()._call("compare_formulas", request, outcome)
            except (WorkerLost, UsageError):
                return replace(outcome, not_checked=(*outcome.not_checked, "the formula in float64 (it needs a GPU)"))
        return outcome

    def explain(self, finding: Finding, inquest: Inquest) -> Finding:
        examiner = self._on_engine() if self._on_hardware else self
        try:
            return examiner._call("explain", finding, inquest)
        except (WorkerLost, UsageError) as loss:
            return replace(finding, message=f"{finding.message}\nThe search for the line failed: {loss}")

    def close(self) -> None:
        self._end_worker()
        if self._engine is not None:
            self._engine.close()

    def _on_engine(self) -> "IsolatedExaminer":
        """Float64 and recorded values come from the engine, whatever device gave the verdict."""
        if self._engine is None:
            options = replace(self._options, device="cpu")
            self._engine = IsolatedExaminer(self._server, self._path, options, announce=self._announce)
        return self._engine

    def _call(self, method: str, *arguments: object, timeout: float = math.inf) -> Any:
        try:
            if self._worker is None:
                self.outline()
            assert self._worker is not None
            limit = min(self._options.timeout, timeout)
            return self._worker.call(method, *arguments, timeout=limit, announce=self._announce)
        except WorkerLost:
            self._end_worker()
            raise

    def _end_worker(self) -> None:
        if self._worker is not None:
            self._worker.close()
            self._worker = None
