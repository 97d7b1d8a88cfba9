"""The stages of `bisect`: judge the declared cases, then search the first that fails with checkpoints."""

from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from kassay.errors import UsageError, WorkerLost
from kassay.judge.cases import Outcome
from kassay.results import Checkpoint, Finding, Result, Verdict
from kassay.workflows.check.isolated import IsolatedExaminer
from kassay.workflows.check.options import CheckOptions, Inquest, Outline, Request, without_line
from kassay.workflows.check.stages import Check, Progress, require_file
from kassay.workflows.processes.workers import ForkServer

SERVICE = "kassay.workflows.bisect.service"

_ON_THE_ENGINE = (
    "This ran on the CPU engine, so the fault is in the source, and the line comes from the engine's own values. "
    "Only a run on the device can show a fault of its compiler or its chip."
)
_IN_THE_SOURCE = "This case fails on the CPU too, so the fault is in the source, and it was located there."


def bisect_file(
    path: Path,
    options: CheckOptions,
    *,
    keep: Path | None = None,
    server: ForkServer | None = None,
    progress: Progress = str,
) -> Result:
    """`keep` is a folder for the instrumented copies."""
    require_file(path)
    progress("Importing torch")
    options = replace(options, declared_only=options.variation is None)
    with (
        ForkServer(SERVICE) if server is None else nullcontext(server) as forks,
        closing(_Bisector(forks, path.absolute(), options, keep)) as bisector,
    ):
        try:
            result = Check(bisector, options, path, progress).run()
        except WorkerLost as loss:
            return Result(operator=path.stem, platform=None, seed=options.seed, findings=(loss.finding,))
    findings = [
        replace(each, repeat=each.repeat.replace("kassay check", "kassay bisect", 1)) for each in result.findings
    ]
    if result.verdict is Verdict.PASSED:
        message = "Every case that ran is right, so there is nothing to bisect."
        findings.insert(0, Finding(kind="nothing-to-bisect", verdict=Verdict.PASSED, message=message))
    return replace(result, findings=tuple(findings), checkpoints=bisector.checkpoints)


class _Bisector:
    """An examiner that explains the first failure with checkpoints."""

    def __init__(self, server: ForkServer, path: Path, options: CheckOptions, keep: Path | None) -> None:
        self._device = IsolatedExaminer(server, path, options)
        self._engine = IsolatedExaminer(server, path, replace(options, device="cpu"))
        self._keep = keep and keep.absolute()
        self._declared: int | None = None
        self.checkpoints: tuple[Checkpoint, ...] = ()

    def outline(self) -> Outline:
        self._outline = self._device.outline()
        return self._outline

    def examine(self, request: Request) -> Outcome:
        outcome = self._device.examine(request)
        if self._declared is None and outcome.verdict not in (Verdict.ERROR, Verdict.UNCHECKED):
            self._declared = self._device.call_ranks("count_declared", request)[0]
        return outcome

    def explain(self, finding: Finding, inquest: Inquest) -> Finding:
        if self.checkpoints:
            return finding
        if not self._declared and self._outline.platform.executed_on == "cpu-engine":
            return _adding(self._device.explain(finding, inquest), _ON_THE_ENGINE)
        if not self._declared and (fault := self._fault_on_engine(inquest.request)) is not None:
            located = self._engine.explain(replace(fault, case=finding.case, repeat=finding.repeat), inquest)
            return _adding(replace(located, verdict=finding.verdict, other_cases=finding.other_cases), _IN_THE_SOURCE)
        try:
            bisection = self._device.call_ranks("bisect", finding, inquest, self._keep)[0]
        except WorkerLost as loss:
            return without_line(finding, loss)
        self.checkpoints = bisection.checkpoints
        return bisection.finding if bisection.is_searched else self._device.explain(finding, inquest)

    def _fault_on_engine(self, request: Request) -> Finding | None:
        """A fault that needs no device is better located on the CPU, where edits can be tried."""
        if self._outline.platform.executed_on != "interpreter":
            with suppress(WorkerLost, UsageError):  # The file may need the device to be imported at all.
                self._engine.outline()
                faults = self._engine.examine(request).faults
                return next((each for each in faults if each.verdict in (Verdict.WRONG, Verdict.UNSAFE)), None)
        return None

    def close(self) -> None:
        self._device.close()
        self._engine.close()


def _adding(finding: Finding, sentence: str) -> Finding:
    return replace(finding, message=f"{finding.message}\n{sentence}")
