"""Run an operator file's cases in a worker for each rank, and start others when one is lost."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from kassay.errors import UsageError, WorkerLost
from kassay.judge.cases import Outcome
from kassay.judge.stages import OPS_OWN_STAGES
from kassay.results import Finding, Verdict
from kassay.workflows.check.options import CheckOptions, Inquest, Outline, Request, needs_formula, without_line
from kassay.workflows.processes.crew import Crew
from kassay.workflows.processes.torchrun import GONE, Job
from kassay.workflows.processes.workers import ForkServer

SERVICE = "kassay.workflows.check.service"
_IMPORT_SECONDS = 30.0
"""A short --timeout is meant for the cases, and a large library takes longer than that to import."""
_CLOSING_SECONDS = 10.0
_ELEMENTS_ON_THE_ENGINE = 2**22
_BYTES_A_RANK = 2**27


class IsolatedExaminer:
    def __init__(
        self,
        server: ForkServer,
        path: Path,
        options: CheckOptions,
        *,
        announce: Callable[[str], object] = str,
        echo: Callable[[bytes], object] | None = None,
        job: Job | None = None,
    ) -> None:
        if job is None and (fitting := psutil.virtual_memory().total // _BYTES_A_RANK) < options.num_cards:
            raise UsageError(f"--num-cards is {options.num_cards}, but this machine has memory for {fitting} ranks.")
        self._server, self._path, self._options, self._job = server, path, options, job
        self._announce, self._echo = announce, echo
        self._worker: Crew | None = None
        self._on_hardware = self._on_device = self._ranks_differ = False
        self._engine: IsolatedExaminer | None = None

    def outline(self) -> Outline:
        self._end_worker()
        self._worker = Crew(self._server, self._path, self._options, self._job, self._echo)
        timeout = max(self._options.timeout, _IMPORT_SECONDS)
        try:
            outlines: list[Outline] = self._worker.seat("outline", timeout=timeout, announce=self._announce)
        except UsageError:
            self._close_worker()
            raise
        except BaseException:
            self._end_worker()
            raise
        outline = outlines[0]
        for rank, other in enumerate(outlines):
            if len(other.cases) != len(outline.cases):
                counts = f"{len(outline.cases)} cases on rank 0 and {len(other.cases)} on rank {rank}"
                raise UsageError(f"make_cases gives {counts}. Every rank must have the same number.")
        self._cases = outline.cases
        self._ranks_differ = any(other.cases != outline.cases for other in outlines)
        self._on_hardware = outline.platform.executed_on == "hardware"
        self._on_device = outline.platform.executed_on != "cpu-engine"
        return outline

    def examine(self, request: Request) -> Outcome:
        if self._ranks_differ and request.variation is not None and request.variation.sizes:
            return Outcome(declined="the ranks declare different cases")
        try:
            outcome: Outcome = self._call("examine", request, timeout=request.time_limit)
        except WorkerLost as loss:
            # Among several ranks, an op that refuses a case on one of them loses all.
            excused = loss.finding.kind not in ("crash", "timeout", GONE) and loss.finding.verdict is not Verdict.UNSAFE
            if request.variation is not None and (loss.stage not in OPS_OWN_STAGES or excused):
                return Outcome(declined=loss.finding.message)
            return Outcome(findings=(loss.finding,))
        if self._on_hardware and (outcome.verdict is Verdict.ERROR or outcome.declined):
            self._close_worker()  # A fault on a device spoils every later call of its process.
        elif self._on_hardware and needs_formula(request, outcome):
            return self._with_formula(request, outcome)
        return outcome

    def _with_formula(self, request: Request, outcome: Outcome) -> Outcome:
        reason = "this case is too large for the CPU"
        if request.variation is not None or self._cases[request.index].elements <= _ELEMENTS_ON_THE_ENGINE:
            try:
                return self._on_engine()._call("compare_formulas", request, outcome)
            except (WorkerLost, UsageError):
                reason = "the file does not run on the CPU engine"
        return replace(outcome, not_checked=(*outcome.not_checked, f"the formula in float64 ({reason})"))

    def explain(self, finding: Finding, inquest: Inquest) -> Finding:
        examiner = self._on_engine() if self._on_hardware else self
        try:
            return examiner._call("explain", finding, inquest)
        except (WorkerLost, UsageError) as loss:
            return without_line(finding, loss)

    def close(self) -> None:
        if self._on_device:
            self._close_worker()
        self._end_worker()
        if self._engine is not None:
            self._engine.close()

    def _on_engine(self) -> "IsolatedExaminer":
        """Float64 and recorded values come from the engine, whatever device gave the verdict."""
        if self._engine is None:
            options = replace(self._options, device="cpu")
            self._engine = IsolatedExaminer(self._server, self._path, options, announce=self._announce, job=self._job)
        return self._engine

    def _call(self, method: str, *arguments: object, timeout: float = math.inf) -> Any:
        return self.call_ranks(method, *arguments, timeout=timeout)[0]

    def call_ranks(self, method: str, *arguments: object, timeout: float = math.inf) -> list[Any]:
        """Call a method of the service on every rank, and give their replies."""
        try:
            if self._worker is None:
                self.outline()
            assert self._worker is not None
            limit = min(self._options.timeout, timeout)
            return self._worker.call(method, *arguments, timeout=limit, announce=self._announce)
        except BaseException:
            self._end_worker()
            raise

    def _close_worker(self) -> None:
        """Let it give back what its device holds, if it still can."""
        if self._worker is not None:
            with suppress(WorkerLost, UsageError, OSError):
                self._call("close", timeout=_CLOSING_SECONDS)
        self._end_worker()

    def _end_worker(self) -> None:
        if self._worker is not None:
            self._worker.close()
            self._worker = None
