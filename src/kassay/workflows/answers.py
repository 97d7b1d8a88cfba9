"""What a worker adds to the check of an answer to another harness's problem."""

from collections.abc import Callable
from dataclasses import replace

from kassay.errors import CaseFailed
from kassay.frames import is_users, users_lines
from kassay.judge.cases import Outcome
from kassay.judge.origin import origin_faults
from kassay.judge.trial import Trial
from kassay.operators.problems.problem import Problem
from kassay.results import Finding, Verdict
from kassay.workflows.options import Outline, Request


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
            findings = (*self._origins[request.index], *findings)
        return replace(outcome, findings=tuple(map(self._doubted, findings)))

    def _origin(self, request: Request) -> list[Finding]:
        try:
            faults = origin_faults(self._trial(request), self._problem.languages)
        except CaseFailed as failure:
            return [failure.finding]
        if self._problem.promises_kernel:
            return faults
        return [replace(each, verdict=Verdict.UNCHECKED) if each.kind == "no-kernel" else each for each in faults]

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
            if finding.verdict in doubt.verdicts and finding.kind != "output-not-from-kernel":
                return replace(finding, verdict=Verdict.UNCHECKED, message=f"{doubt.words}\n{finding.message}")
        return finding
