"""The backend `torch`: variants that are Python functions, put to the judge, the locator and the timer."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from kassay.cases.backend import Assignment, Backend, Execution, Task
from kassay.cases.contract import CASE_FILE
from kassay.cases.journal import Journal
from kassay.cases.options import CaseMetric
from kassay.cases.steps import Step, StepRun, blaming, plan_steps
from kassay.cases.support import Capability
from kassay.errors import ContractError, UsageError, WorkerLost
from kassay.judge.cases import Outcome
from kassay.results import Finding, Verdict
from kassay.timing.figures import Counts
from kassay.workflows.check.isolated import IsolatedExaminer
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.check.stages import Check
from kassay.workflows.processes.workers import ForkServer

SERVICE = "kassay.workflows.case.service"
_FAULTS = (Verdict.WRONG, Verdict.UNSAFE)


@dataclass(frozen=True, kw_only=True)
class VariantOptions(CheckOptions):
    assignment: Assignment
    task: Task | None = None
    witness: tuple[Step, ...] = ()
    """Another variant, to be the golden in place of `reference.py`."""


def variant_options(assignment: Assignment) -> VariantOptions:
    limits, profile = assignment.contract.verification, assignment.chip.profile
    return VariantOptions(
        assignment=assignment,
        device=profile.torch_device or profile.profile,
        timeout=assignment.options.timeout,
        atol=limits.atol,
        rtol=limits.rtol,
        declared_only=True,
    )


def ask_worker(server: ForkServer, assignment: Assignment, method: str, *arguments: object) -> Any:
    """One call, in a worker of its own."""
    with closing(server.start((assignment.options.case / CASE_FILE, variant_options(assignment)))) as worker:
        return worker.call(method, *arguments, timeout=assignment.options.timeout, announce=str)


class TorchBackend(Backend):
    def __init__(self, assignment: Assignment, server: ForkServer) -> None:
        super().__init__(assignment)
        self._server = server

    def declines(self, variant: str) -> str:
        codes = self.assignment.contract.codes(variant)
        if not any("entry" in code for _, code in codes):
            return f"The variant {variant} names no entry, which the backend torch needs."
        for where, code in codes:
            file, _, name = str(entry := code.get("entry")).rpartition(":")
            if not (isinstance(entry, str) and file and name.isidentifier()):
                given = "missing" if entry is None else repr(entry)
                raise ContractError("invalid_case", f'{CASE_FILE}: {where}.entry is {given}. Write "file.py:function".')
            if not (self.assignment.options.case / file).is_file():
                raise ContractError("invalid_case", f"{CASE_FILE}: {where}.entry names {file}, which does not exist.")
        return ""

    def missing(self, variant: str) -> Mapping[Capability, str]:
        absence, has_profiler = self._survey
        if absence:
            return {Capability.FUNCTIONAL: absence.replace("--device cpu", "--soc-profile cpu")}
        if self.assignment.options.metric is CaseMetric.KERNEL_DURATION and not has_profiler:
            return {Capability.PERFORMANCE: f"This device has no profiler, so it has no {CaseMetric.KERNEL_DURATION}."}
        return {}

    @cached_property
    def _survey(self) -> tuple[str, bool]:
        return ask_worker(self._server, self.assignment, "survey_device")

    def execute(self, task: Task) -> Execution:
        with tempfile.TemporaryDirectory(prefix="kassay-") as scratch:
            journal = Journal(Path(scratch, "steps"))
            try:
                execution = self._execute(task, journal)
            except ContractError:
                done, unfinished = journal.read()
                if unfinished is None:
                    raise
                with blaming(unfinished, done):
                    raise
            done, unfinished = journal.read()
        steps = (replace(timed, outputs=each.outputs) for timed, each in zip(execution.steps, done, strict=False))
        return replace(execution, steps=tuple(steps) or done, failed_step=unfinished)

    def _execute(self, task: Task, journal: Journal) -> Execution:
        with self._examiner(task) as examiner:
            outline = examiner.outline()
            execution = Execution(platform=outline.platform, not_checked=outline.not_checked)
            try:
                outcome: Outcome = examiner.call_ranks("try_variant", journal)[0]
                execution = replace(
                    execution, findings=outcome.findings, not_checked=(*outline.not_checked, *outcome.not_checked)
                )
                if outcome.verdict is not Verdict.ERROR:
                    examiner.call_ranks("save_outputs", outcome.excused)
                if not outcome.faults:
                    return self._timed(examiner, execution, outcome) if task.timed else execution
            except WorkerLost as loss:
                return replace(execution, findings=(loss.finding, *execution.findings))
        return replace(execution, findings=self._located(task, outcome.findings))

    def _timed(self, examiner: IsolatedExaminer, execution: Execution, outcome: Outcome) -> Execution:
        timed: tuple[list[StepRun], str] | Finding = examiner.call_ranks("time_steps", outcome)[0]
        on_engine = execution.platform is not None and execution.platform.executed_on == "cpu-engine"
        counts: Counts | Finding | None = examiner.call_ranks("count", 0)[0] if on_engine else None
        if isinstance(timed, Finding) or isinstance(counts, Finding):
            faults = (each for each in (timed, counts) if isinstance(each, Finding))
            return replace(execution, findings=(*faults, *execution.findings))
        steps, trouble = timed
        return replace(
            execution,
            steps=tuple(steps),
            wall_source="cpu_engine_host_clock" if on_engine else "host_clock",
            kernel_source="device_profiler",
            profiler_error=("profiler_export_failed", trouble) if trouble else None,
            facts={} if counts is None else {"counted_launches": counts.custom.launches + counts.custom.torch_ops},
        )

    def _located(self, task: Task, findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
        """The verdict stays that of `reference.py`. Only the lines may come from a comparison with another variant."""
        fault = next((each for each in findings if each.verdict in _FAULTS), None)
        if fault is None:
            return findings
        with suppress(WorkerLost, UsageError):
            name, witness = self._right_sibling(task)
            with self._examiner(task, witness) as examiner:
                result = Check(examiner, variant_options(self.assignment)).run()
            for found in result.findings:
                if found.verdict is fault.verdict and found.suspects:
                    note = f"\nLocated against the variant {name}, which is right." if name else ""
                    located = replace(
                        fault,
                        message=fault.message + note,
                        suspects=found.suspects,
                        remarks=found.remarks,
                        edit=found.edit,
                    )
                    return tuple(located if each is fault else each for each in findings)
        return findings

    def _right_sibling(self, task: Task) -> tuple[str, tuple[Step, ...]]:
        """NumPy hides the values that it computes on the way, and the locator is best when it sees them."""
        contract, case = self.assignment.contract, self.assignment.options.case
        for name in contract.variants:
            with suppress(WorkerLost, UsageError):
                if name != task.variant and not self.declines(name):
                    steps = plan_steps(contract, name, task.data, case)
                    with self._examiner(replace(task, variant=name, steps=steps)) as examiner:
                        outcome: Outcome = examiner.call_ranks("try_variant")[0]
                    if not outcome.faults:
                        return name, steps
        return "", ()

    @contextmanager
    def _examiner(self, task: Task, witness: tuple[Step, ...] = ()) -> Iterator[IsolatedExaminer]:
        options = replace(variant_options(self.assignment), task=task, witness=witness)
        with closing(IsolatedExaminer(self._server, self.assignment.options.case / CASE_FILE, options)) as examiner:
            yield examiner
