"""The stages of `check`: the declared cases, then generated ones, then the line of each cause."""

import hashlib
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from kassay.errors import UsageError, WorkerLost
from kassay.judge.cases import Outcome, Variation
from kassay.judge.dimensions import form
from kassay.results import CaseResult, Finding, Result, Verdict
from kassay.workflows.check.exploration import Exploration
from kassay.workflows.check.isolated import SERVICE, IsolatedExaminer
from kassay.workflows.check.locating import Locator
from kassay.workflows.check.options import CheckOptions, Examiner, Outline, Request
from kassay.workflows.check.selection import repeat_command, select, selector
from kassay.workflows.processes.torchrun import Job
from kassay.workflows.processes.workers import ForkServer

Progress = Callable[[str], object]

_EXPLORED_FORMS = 3


def check_file(
    path: Path,
    options: CheckOptions,
    *,
    server: ForkServer | None = None,
    progress: Progress = str,
    echo: Callable[[bytes], object] | None = None,
    job: Job | None = None,
) -> Result:
    """Check an operator file in worker processes. Many checks can share a `server`. `echo` gets what it prints."""
    require_files(path, options)
    progress("Importing torch")
    with ForkServer(SERVICE) if server is None else nullcontext(server) as forks:
        examiner = IsolatedExaminer(forks, path.absolute(), options, echo=echo, job=job)
        try:
            return Check(examiner, options, path, progress).run()
        except WorkerLost as loss:
            return Result(operator=path.stem, platform=None, seed=options.seed, findings=(loss.finding,))
        finally:
            examiner.close()


def require_files(path: Path, options: CheckOptions) -> None:
    """A problem that comes with an answer may be a folder."""
    for each in (options.answer, options.workloads, None if options.answer and path.is_dir() else path):
        if each is not None:
            require_file(each)
    if options.answer is not None and options.num_cards > 1:
        raise UsageError("A problem and its answer run on one card. Leave out --num-cards.")


def require_file(path: Path) -> None:
    if not path.is_file():
        raise UsageError(f"{path} is a folder, not an operator file." if path.is_dir() else f"There is no file {path}.")


class Check:
    """One check of one operator. `path` is its file, if it has one."""

    def __init__(
        self, examiner: Examiner, options: CheckOptions, path: Path | None = None, progress: Progress = str
    ) -> None:
        self._examiner, self._options, self._path, self._progress = examiner, options, path, progress
        self._outline = examiner.outline()
        self._findings: list[Finding] = []
        self._cases: list[CaseResult] = []
        self._not_checked: list[str] = []
        self._kernels: set[str] = set()
        self._slowest = 0.0
        self._requests: dict[int, Request] = {}
        """The case of each finding, by the finding's position."""

    @property
    def outline(self) -> Outline:
        return self._outline

    def run(self) -> Result:
        options, cases = self._options, self._outline.cases
        chosen = select(cases, options.only)
        if options.variation is not None and len(chosen) > 1:
            raise UsageError("--variation is made from one declared case. Choose it with --only.")
        outcomes = self.outcomes = {index: self._declared(index) for index in chosen}
        if all(outcome.empty and not outcome.faults for outcome in outcomes.values()):
            message = "Nothing was compared: every result has no elements. Declare a case that is not empty."
            self._findings.append(Finding(kind="nothing-compared", verdict=Verdict.UNCHECKED, message=message))
        if len(chosen) < len(cases):
            self._not_checked.append(f"{len(cases) - len(chosen)} of the {len(cases)} declared cases (--only)")
        if self._failed:
            self._not_checked.append("generated cases (the declared ones must pass first)")
        elif options.variation is not None:
            self._repeat(chosen[0], outcomes[chosen[0]], options.variation)
        elif options.declared_only or options.only:
            self._not_checked.append("generated cases")
        else:
            self._explore(outcomes)
        on_engine = self._outline.platform.executed_on == "cpu-engine"
        if on_engine and not (self._kernels or self._failed or self._outline.is_answer):
            message = "The op launched no Triton kernel, so this is a verdict on its host and torch code alone."
            self._findings.append(Finding(kind="no-kernel", verdict=Verdict.PASSED, message=message))
        if options.num_cards > 1:
            self._findings = [_unlocated(finding) for finding in self._findings]
            return self._result()
        locator = Locator(self._examiner, self._outline, outcomes, self._progress)
        self._findings = locator.locate(self._findings, self._requests)
        return self._result()

    @property
    def _failed(self) -> bool:
        return any(finding.verdict.exit_code() for finding in self._findings)

    def _declared(self, index: int) -> Outcome:
        labels = self._outline.cases[index].labels
        self._progress(f"Declared case {index + 1} of {len(self._outline.cases)}")
        started = time.monotonic()
        outcome = self._examiner.examine(Request(index=index, save_to=self._save_path(f"case-{index + 1}")))
        self._slowest = max(self._slowest, time.monotonic() - started)
        self._cases.append(CaseResult(labels=labels, verdict=outcome.verdict))
        self._not_checked += outcome.not_checked
        self._kernels |= outcome.kernels
        self._add(outcome.findings, labels, Request(index=index))
        return outcome

    def _explore(self, outcomes: Mapping[int, Outcome]) -> None:
        """Start from the smallest declared case of each form, with the blocks and constants of all of that form."""
        cases = self._outline.cases
        forms: dict[object, list[int]] = {}
        for index in sorted(outcomes, key=lambda each: cases[each].elements):
            if not outcomes[index].empty:
                forms.setdefault(form(cases[index]), []).append(index)
        for indices in list(forms.values())[:_EXPLORED_FORMS]:
            declared = replace(
                outcomes[indices[0]],
                block_sizes=frozenset().union(*(outcomes[index].block_sizes for index in indices)),
                thresholds=frozenset().union(*(outcomes[index].thresholds for index in indices)),
            )
            exploration = self._exploration(indices[0], declared)
            exploration.explore()
            if exploration.failures and not self._still_passes(indices[0]):
                return
            self._take(exploration)
        if len(forms) > _EXPLORED_FORMS:
            self._not_checked.append(f"generated cases for {len(forms) - _EXPLORED_FORMS} forms of declared case")
        if not self._outline.varies_values:
            self._not_checked.append("other kinds of values (the inputs are your own)")

    def _still_passes(self, index: int) -> bool:
        """An op that has gone wrong with use fails generated cases too, and that is worse than fragile."""
        faults = self._examiner.examine(Request(index=index)).faults
        for fault in faults[:1]:
            message = f"This case was right at first, and is wrong now that the op has been used.\n{fault.message}"
            repeat = "" if self._path is None else repeat_command(self._path, self._options)
            labels = self._outline.cases[index].labels
            self._findings.append(replace(fault, kind="later-call", message=message, case=labels, repeat=repeat))
        return not faults

    def _repeat(self, index: int, declared: Outcome, variation: Variation) -> None:
        exploration = self._exploration(index, declared)
        if declined := exploration.repeat(variation).declined:
            message = f"The generated case {variation} was not judged: {declined}"
            self._findings.append(Finding(kind="nothing-compared", verdict=Verdict.UNCHECKED, message=message))
        self._take(exploration)

    def _exploration(self, index: int, declared: Outcome) -> Exploration:
        # An endless loop on a generated case must not cost the whole of --timeout.
        request = Request(index=index, declared=declared, time_limit=round(30 + 10 * self._slowest))
        return Exploration(self._examiner, self._outline, request, self._progress)

    def _take(self, exploration: Exploration) -> None:
        self._cases += exploration.cases
        if declined := exploration.declined:
            self._not_checked.append(
                f"generated cases that the golden or the op cannot take ({len(declined)}, first {declined[0]})"
            )
        for variation, finding in exploration.failures:
            request = replace(exploration.request, variation=variation)
            self._add([finding], finding.case, request)
            if (save_to := self._save_path(f"generated-{len(self._findings)}")) is not None:
                self._examiner.examine(replace(request, save_to=save_to))

    def _save_path(self, name: str) -> Path | None:
        folder = self._options.save_failure
        return None if folder is None else folder.absolute() / f"{name}.pt"

    def _add(self, findings: Iterable[Finding], labels: Mapping[str, object], request: Request) -> None:
        earlier = {_cause(finding): position for position, finding in reversed(list(enumerate(self._findings)))}
        for finding in findings:
            position = earlier.get(_cause(replace(finding, case=labels)))
            if position is None:
                repeat = ""
                if self._path is not None and finding.verdict is not Verdict.PASSED:
                    only = selector(self._outline.cases, request.index)
                    repeat = repeat_command(self._path, self._options, only, request.variation)
                self._requests[len(self._findings)] = request
                self._findings.append(replace(finding, case=labels, repeat=repeat))
            elif labels not in ((same := self._findings[position]).case, *same.other_cases):
                self._findings[position] = replace(same, other_cases=(*same.other_cases, labels))

    def _result(self) -> Result:
        outline = self._outline
        findings = sorted((*outline.notes, *self._findings), key=lambda finding: -finding.verdict.gravity)
        if self._failed and outline.notes:  # The terminal shows no notes beside a failure.
            messages = (each.message for each in (findings[0], *outline.notes))
            findings[0] = replace(findings[0], message="\n".join(messages))
        code = repr((sorted(outline.sources.items()), sorted(self._kernels)))
        return Result(
            operator=outline.name,
            platform=outline.platform,
            seed=self._options.seed,
            findings=tuple(findings),
            cases=tuple(self._cases),
            code_hash=hashlib.sha256(code.encode(errors="replace")).hexdigest(),
            not_checked=tuple(dict.fromkeys((*outline.not_checked, *self._not_checked))),
            strict=self._options.strict,
        )


def _unlocated(finding: Finding) -> Finding:
    """The search edits and reruns code by what one rank sees, which other ranks could not follow."""
    if finding.suspects or finding.verdict not in (Verdict.WRONG, Verdict.FRAGILE):
        return finding
    return replace(finding, message=f"{finding.message}\nWith several ranks, the line at fault is not searched for.")


def _cause(finding: Finding) -> object:
    """Equal for findings of different cases that most likely have one cause."""
    traits = ("layout", "values", "weights")
    family = [trait for trait in traits if trait in finding.case and finding.verdict is Verdict.FRAGILE]
    lines = frozenset(finding.suspects if finding.verdict is Verdict.PASSED else finding.suspects[:1])
    return finding.kind, finding.verdict, lines, tuple(family)
