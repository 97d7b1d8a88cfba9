"""The stages of `bench`: the check, and if that passes, the timing of each declared case."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from kassay.errors import CaseFailed, WorkerLost
from kassay.judge.cases import Outcome
from kassay.results import Finding, Result, Verdict, gravest
from kassay.timing.figures import BenchResult, CaseTiming, Counts, Side
from kassay.timing.plausibility import doubts
from kassay.timing.protocol import Batch, Setup, TimingOptions
from kassay.timing.sampling import Sampler
from kassay.timing.statistics import geometric_mean
from kassay.workflows.check.isolated import IsolatedExaminer
from kassay.workflows.check.options import CheckOptions, Outline
from kassay.workflows.check.selection import repeat_command, selector
from kassay.workflows.check.stages import Check, Progress, require_files
from kassay.workflows.processes.torchrun import Job
from kassay.workflows.processes.workers import ForkServer

SERVICE = "kassay.workflows.bench.service"


def bench_file(
    path: Path,
    options: CheckOptions,
    timing: TimingOptions | None,
    *,
    server: ForkServer | None = None,
    progress: Progress = str,
    echo: Callable[[bytes], object] | None = None,
    job: Job | None = None,
) -> BenchResult:
    """Check an operator file and time it, or with no `timing` only check it. The rest is as in `check_file`."""
    require_files(path, options)
    progress("Importing torch")
    with ForkServer(SERVICE) if server is None else nullcontext(server) as forks:
        examiner = IsolatedExaminer(forks, path.absolute(), options, echo=echo, job=job)
        try:
            check = Check(examiner, options, path, progress)
            checked = check.run()
            bench = _Bench(examiner, check.outline, options, path, progress)
            if checked and timing is not None:
                bench.run(check.outcomes, timing, restart=checked.verdict is not Verdict.PASSED)
            return bench.result(checked, list(check.outcomes))
        except WorkerLost as loss:
            findings = (loss.finding,)
            return BenchResult(
                operator=path.stem, platform=None, seed=options.seed, findings=findings, num_cards=options.num_cards
            )
        finally:
            examiner.close()


class _Bench:
    def __init__(
        self, examiner: IsolatedExaminer, outline: Outline, options: CheckOptions, path: Path, progress: Progress
    ) -> None:
        self._examiner, self._outline, self._options = examiner, outline, options
        self._path, self._progress = path, progress
        self._timings: dict[int, CaseTiming] = {}
        self._findings: dict[int, list[Finding]] = {}
        self._not_checked: list[str] = []

    def run(self, outcomes: Mapping[int, Outcome], timing: TimingOptions, *, restart: bool) -> None:
        """After a fragile verdict the workers have run edited code, so they are started anew."""
        for number, (index, outcome) in enumerate(outcomes.items(), 1):
            try:
                if restart:
                    self._examiner.outline()
                restart = False
                self._findings[index] = self._time(index, outcome, timing, f"case {number} of {len(outcomes)}")
            except CaseFailed as failure:
                self._findings[index], restart = [failure.finding], True

    def result(self, checked: Result, chosen: Sequence[int]) -> BenchResult:
        cases, timings = self._outline.cases, tuple(self._timings.values())
        verdicts = (gravest(each.verdict for each in self._findings.get(index, ())) for index in chosen)
        speedups = [each.headline.speedups[Side.GOLDEN] for each in timings if each.headline.speedups]
        fields: dict[str, Any] = vars(checked) | {
            "findings": tuple(sorted((*checked.findings, *self._merged()), key=lambda each: -each.verdict.gravity)),
            "cases": tuple(
                case if case.generated else replace(case, verdict=gravest((case.verdict, next(verdicts))))
                for case in checked.cases
            ),
            "not_checked": tuple(dict.fromkeys((*checked.not_checked, *self._not_checked))),
        }
        return BenchResult(
            **fields,
            num_cards=self._options.num_cards,
            timings=timings,
            untimed=tuple(cases[index].labels for index in chosen if index not in self._timings),
            geometric_mean=geometric_mean(speedups) if len(speedups) == len(chosen) else None,
        )

    def _time(self, index: int, outcome: Outcome, options: TimingOptions, name: str) -> list[Finding]:
        def run_rounds(orders: Sequence[Sequence[Side]], profile: bool) -> list[Batch]:
            self._progress(f"Timing {name}: {len(sampler.timed.rounds)} runs")
            return self._ask("time_rounds", orders, profile)

        self._progress(f"Timing {name}")
        setup: Setup = self._ask("start_timing", index, outcome, options)[0]
        sampler = Sampler(run_rounds, setup, options, self._options.seed + index)
        sampler.sample()
        closings = self._ask("finish_timing")
        findings = [*closings[0].findings, *doubts(sampler, closings)]
        if any(finding.verdict.exit_code() for finding in findings):
            return findings
        case = self._outline.cases[index]
        timing = sampler.timing(case.labels, case.shapes)
        if setup.emulated:
            self._progress(f"Counting the work of {name}")
            counts: list[Counts] = self._ask("count", index)
            timing = replace(
                timing, counts=max(counts, key=lambda each: (each.floor.microseconds, each.custom.traffic_bytes))
            )
            if outcome.tuned_kernels:
                self._not_checked.append("the counts of any autotune config but the first")
        self._timings[index] = timing
        self._not_checked += setup.not_checked
        if sampler.profiler_trouble:
            self._not_checked.append(f"kernel time ({sampler.profiler_trouble})")
        if timing.fresh_runs < len(sampler.timed.rounds) / 2 and not outcome.empty:
            self._not_checked.append("results kept between timed runs (the inputs could not be given new values)")
        return findings

    def _ask(self, method: str, *arguments: object) -> list[Any]:
        replies = self._examiner.call_ranks(method, *arguments)
        if isinstance(replies[0], Finding):
            raise CaseFailed(replies[0], method)
        return replies

    def _merged(self) -> list[Finding]:
        """One finding for each cause."""
        causes: dict[object, Finding] = {}
        for index, findings in self._findings.items():
            labels = self._outline.cases[index].labels
            for finding in findings:
                if (first := causes.get(cause := (finding.kind, finding.verdict, finding.suspects[:1]))) is not None:
                    causes[cause] = replace(first, other_cases=(*first.other_cases, labels))
                    continue
                again = repeat_command(self._path, self._options, selector(self._outline.cases, index), command="bench")
                causes[cause] = replace(finding, case=labels, repeat=again if finding.verdict.gravity else "")
        return list(causes.values())
