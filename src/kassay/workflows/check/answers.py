"""What a worker adds to the check of an answer to another harness's problem."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from kassay.errors import CaseFailed
from kassay.frames import is_users, users_lines
from kassay.judge.cases import Outcome
from kassay.judge.full_size import Rehearsal, rehearse
from kassay.judge.origin import origin_faults
from kassay.judge.trial import Trial
from kassay.operators.problems.problem import Problem
from kassay.results import Finding, Verdict
from kassay.workflows.check.options import Outline, Request


class Answer:
    def __init__(self, problem: Problem, trial: Callable[[Request], Trial]) -> None:
        self._problem, self._trial = problem, trial
        self._origins: dict[int, list[Finding]] = {}

    def outline(self, outline: Outline) -> Outline:
        not_checked = (*self._problem.not_checked, *outline.not_checked)
        return replace(outline, notes=tuple(self._problem.notes), not_checked=not_checked, is_answer=True)

    def outcome(self, request: Request, outcome: Outcome) -> Outcome:
        """A declared case that is right must also come from the answer's own kernel."""
        findings = tuple(map(self._without_plumbing, outcome.findings))
        if request.variation is not None:
            return replace(outcome, findings=findings)
        if not (outcome.faults or outcome.empty):
            if request.index not in self._origins:
                self._origins[request.index] = self._origin(request)
            return replace(outcome, findings=(*self._origins[request.index], *findings))
        return replace(outcome, findings=tuple(map(self._doubted, findings)))

    def _origin(self, request: Request) -> list[Finding]:
        try:
            faults = origin_faults(self._trial(request), self._problem.languages)
        except CaseFailed as failure:
            return [self._doubted(failure.finding)]
        if not any(each.kind == "no-kernel" for each in faults):
            return faults or ([self._rehearsal.fault] if request.index == 0 and self._rehearsal.fault else [])
        if not self._problem.promises_kernel:
            return [replace(each, verdict=Verdict.UNCHECKED) for each in faults]
        if request.index in self._problem.may_fall_back:
            message = "The answer leaves this shrunk case to torch, so its kernel was not judged. Raise --max-elements."
            return [Finding(kind="no-kernel", verdict=Verdict.UNCHECKED, message=message)]
        if not self._rehearsal.launches:
            return faults if self._rehearsal.fault else list(map(self._doubted, faults))
        if [] in self._origins.values():  # Its kernel has been judged on another case.
            return []
        message = (
            "The answer launches a kernel at the problem's own sizes, but leaves the shrunk ones to torch, so its "
            "kernel was not judged. Raise --max-elements."
        )
        return [Finding(kind="no-kernel", verdict=Verdict.UNCHECKED, message=message)]

    @cached_property
    def _rehearsal(self) -> Rehearsal:
        hollow = self._problem.hollow
        return Rehearsal() if hollow is None else rehearse(self._trial(Request(index=0)).rig, hollow)

    def _without_plumbing(self, finding: Finding) -> Finding:
        """Outputs that are passed to a solution were allocated on no line of the user's."""
        if finding.kind != "uninitialised" or self._problem.operator.build_plan is None:
            return finding
        message = finding.message
        for line in (each for each in finding.suspects if not is_users(each.file)):
            message = message.replace(str(line), "its caller")
        return replace(finding, message=message, suspects=users_lines(finding.suspects))

    def _doubted(self, finding: Finding) -> Finding:
        for doubt in self._problem.doubts:
            if finding.verdict in doubt.verdicts:
                return replace(finding, verdict=Verdict.UNCHECKED, message=f"{doubt.words}\n{finding.message}")
        return finding
