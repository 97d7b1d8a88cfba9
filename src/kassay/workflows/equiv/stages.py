"""The stages of `equiv`: each declared case, on its own inputs and then on other kinds of values."""

import hashlib
import shlex
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kassay.errors import CaseFailed, UsageError, WorkerLost
from kassay.judge.cases import Variation
from kassay.locate.equivalence import Nudge, Observation, decide
from kassay.locate.families import describe, families, is_beyond_reach
from kassay.results import CaseResult, Finding, Result, Verdict, gravest
from kassay.workflows.check.options import CheckOptions, Outline, without_line
from kassay.workflows.check.selection import select, selector
from kassay.workflows.processes.workers import ForkServer, Worker

SERVICE = "kassay.workflows.equiv.service"
ANSWERS = {Verdict.PASSED: "same", Verdict.WRONG: "different", Verdict.UNCHECKED: "undecided"}

_IMPORT_SECONDS = 30.0
_SHOWN_SHAPES = 6
_LEFT_TO_CHECK = "other shapes, layouts, dtypes and precision, which kassay check tries"


@dataclass(frozen=True, kw_only=True)
class Equivalence(Result):
    answer: str
    """`same`, `different` or `undecided`; or else the verdict, `error` or `unsafe`."""


def equiv_files(
    paths: Sequence[Path],
    options: CheckOptions,
    *,
    server: ForkServer | None = None,
    progress: Callable[[str], object] = str,
    compare: "Callable[..., Comparison] | None" = None,
) -> Equivalence:
    """Compare one file's custom op with its golden, or two files' custom ops on the cases of the first."""
    for path in paths:
        if not path.is_file():
            problem = f"{path} is a folder, not an operator file." if path.is_dir() else f"There is no file {path}."
            raise UsageError(problem)
    progress("Importing torch")
    with ExitStack() as stack:
        forks = server or stack.enter_context(ForkServer(SERVICE))
        # A worker for each file: in one process, a module or a torch op that both define would be shared.
        workers = []
        for path in paths:
            workers.append(forks.start((path.absolute(), replace(options, device="cpu"))))
            stack.callback(workers[-1].close)
        try:
            return (compare or Comparison)(workers, paths, options, progress).run()
        except WorkerLost as loss:
            findings = (loss.finding,)
            return Equivalence(
                operator=paths[0].stem, platform=None, seed=options.seed, findings=findings, answer="error"
            )


class Comparison:
    """One run of `equiv`. Each file has a worker."""

    agreement = "agree in float64"
    open_kinds: tuple[str, ...] = ("ties", "ill-conditioned", "narrow-values")
    """The undecided findings after which other values are still tried."""

    def __init__(
        self,
        workers: Sequence[Worker],
        paths: Sequence[Path],
        options: CheckOptions,
        progress: Callable[[str], object] = str,
    ) -> None:
        self._workers, self._paths, self._options, self._progress = workers, paths, options, progress
        patience = max(options.timeout, _IMPORT_SECONDS)
        self._outlines: list[Outline] = [each.call("outline", timeout=patience, announce=str) for each in workers]
        self._gradients = any(self._call(side, "wants_gradients") for side in range(len(workers)))
        self._findings: dict[object, Finding] = {}
        self._origins: dict[object, tuple[int, Variation]] = {}
        self._cases: list[CaseResult] = []
        self._agreed: dict[int, list[str]] = {}
        self._not_checked: list[str] = []
        self._thresholds: set[float] = set()
        self._kernels: set[str] = set()

    def run(self) -> Equivalence:
        outline = self._outlines[0]
        chosen = select(outline.cases, self._options.only)
        if len(chosen) < len(outline.cases):
            self._not_checked.append(f"{len(outline.cases) - len(chosen)} of the declared cases (--only)")
        if not outline.varies_values:
            self._not_checked.append("other kinds of values (the inputs are your own)")
        allowed = [kind for kind in outline.limits.values if kind in self._outlines[-1].limits.values]
        try:
            for index in chosen:
                self._progress(f"Declared case {index + 1} of {len(outline.cases)}")
                if self._compare(index, Variation()) and outline.varies_values:
                    all(self._compare(index, x) for x in families(self._thresholds, allowed, gradients=self._gradients))
        except WorkerLost:
            self._not_checked.append("the cases after the one that ended the worker")
        else:
            self._locate()
        return self._result()

    def _compare(self, index: int, variation: Variation) -> bool:
        """Whether more kinds of values could change the answer for this case."""
        outline, generated = self._outlines[0], variation.values is not None
        try:
            if not self._draw(index, variation):
                return True
            finding = self._decide(index, variation)
        except WorkerLost as loss:
            self._add(loss.finding, index, variation)
            raise
        except CaseFailed as failure:
            finding = failure.finding
        if is_beyond_reach(finding, variation):
            self._not_checked.append(f"values: {describe(variation)} ({finding.kind.replace('-', ' ')})")
            return True
        if finding.kind == "nothing-compared" and not outline.cases[index].elements and len(outline.cases) > 1:
            self._not_checked.append("cases with no elements")
            return False
        self._add(finding, index, variation)
        if finding.verdict is Verdict.PASSED:
            words = describe(variation) if generated else "as declared"
            self._agreed.setdefault(index, []).append(words)
        return finding.verdict is Verdict.PASSED or finding.kind in self.open_kinds

    def _draw(self, index: int, variation: Variation) -> bool:
        """False if the variation applies to none of the inputs."""
        drawn = self._call(0, "draw", index, variation, self._gradients)
        if drawn and len(self._workers) > 1:
            self._call(1, "adopt", self._call(0, "export"), self._gradients)
        return drawn

    def _decide(self, index: int, variation: Variation) -> Finding:
        return decide(lambda nudge: self._observe(0, nudge), lambda nudge: self._observe(1, nudge))

    def _locate(self) -> None:
        for cause, finding in self._findings.items():
            if finding.kind in ("different-formula", "non-finite"):
                self._progress("Looking for the line")
                self._findings[cause] = self.located(finding, *self._origins[cause], payloads=False)
                return

    def located(self, finding: Finding, index: int, variation: Variation, *, payloads: bool) -> Finding:
        """With the lines of the last file's custom op. The golden, or the first file, is taken to be right."""
        last = len(self._workers) - 1
        try:
            self._draw(index, variation)
            [finding] = self._call(last, "locate", finding, self._call(0, "references", not last, payloads), payloads)
        except CaseFailed as failure:
            return without_line(finding, failure)
        remarks = (
            replace(each, text=each.text.replace("the golden", "A").replace("golden", "A")) for each in finding.remarks
        )
        message = finding.message.replace(" against ", " in A against B's ", 1)
        return replace(finding, message=message, remarks=tuple(remarks)) if last else finding

    def _observe(self, side: int, nudge: Nudge) -> Observation:
        is_golden = side == len(self._workers)
        seen: Observation = self._call(0 if is_golden else side, "observe", nudge, is_golden)
        if nudge == Nudge():
            self._thresholds |= seen.thresholds
            self._kernels |= seen.kernels
            self._not_checked += ["autotune configs after the first"] * seen.tuned
        return seen

    def _call(self, side: int, method: str, *arguments: object) -> Any:
        """With two files, a failure says whose it is."""
        whose = f"In {self._paths[side]}: " if len(self._paths) > 1 else ""
        try:
            reply = self._workers[side].call(method, *arguments, timeout=self._options.timeout, announce=str)
        except WorkerLost as loss:
            raise WorkerLost(replace(loss.finding, message=whose + loss.finding.message), loss.stage) from None
        if isinstance(reply, Finding):
            raise CaseFailed(replace(reply, message=whose + reply.message), method)
        return reply

    def _add(self, finding: Finding, index: int, variation: Variation) -> None:
        labels = {**self._outlines[0].cases[index].labels, **variation.traits}
        self._cases.append(CaseResult(labels=labels, verdict=finding.verdict, generated=variation.values is not None))
        if finding.kind == "same-formula":
            return
        cause = finding.kind, finding.suspects[:1]
        if (earlier := self._findings.get(cause)) is not None:
            self._findings[cause] = replace(earlier, other_cases=(*earlier.other_cases, labels))
        else:
            repeat = "" if finding.verdict is Verdict.PASSED else self._repeat_command(index)
            self._findings[cause] = replace(finding, case=labels, repeat=repeat)
            self._origins[cause] = index, variation

    def _repeat_command(self, index: int) -> str:
        options, files = (
            self._options,
            (f"./{path}" if str(path).startswith("-") else str(path) for path in self._paths),
        )
        only = selector(self._outlines[0].cases, index)
        target = ["--target", options.target] * (options.target != CheckOptions().target)
        return shlex.join(["kassay", "equiv", *files, "--seed", str(options.seed), "--only", only, *target])

    def _agreement(self) -> Finding:
        if not self._agreed:
            return Finding(kind="nothing-compared", verdict=Verdict.UNCHECKED, message="Nothing could be compared.")
        cases = self._outlines[0].cases
        lines = [
            f"  {' '.join(str(shape) for shape in cases[index].shapes if shape is not None) or f'case {index + 1}'}: "
            f"{', '.join(kinds)}"
            for index, kinds in self._agreed.items()
        ]
        more = [f"  and {len(lines) - _SHOWN_SHAPES} more"] * (len(lines) > _SHOWN_SHAPES)
        what = "The results and gradients" if self._gradients else "The results"
        message = "\n".join([f"{what} {self.agreement} for these shapes and values:", *lines[:_SHOWN_SHAPES], *more])
        return Finding(kind="same-formula", verdict=Verdict.PASSED, message=message)

    def _result(self) -> Equivalence:
        findings = list(self._findings.values())
        if self._agreed or not findings:
            findings.insert(0, self._agreement())
        verdict, outline = gravest(finding.verdict for finding in findings), self._outlines[0]
        code = repr(([sorted(each.sources.items()) for each in self._outlines], sorted(self._kernels)))
        names = [outline.name, "its golden"] if len(self._paths) == 1 else list(map(str, self._paths))
        return Equivalence(
            operator=" and ".join(names),
            platform=outline.platform,
            seed=self._options.seed,
            findings=tuple(sorted(findings, key=lambda finding: -finding.verdict.gravity)),
            cases=tuple(self._cases),
            code_hash=hashlib.sha256(code.encode(errors="replace")).hexdigest(),
            not_checked=tuple(dict.fromkeys((*self._not_checked, _LEFT_TO_CHECK))),
            answer=ANSWERS.get(verdict, verdict),
        )
