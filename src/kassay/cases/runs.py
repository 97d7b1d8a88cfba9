"""What came of one variant at one shape, and how two variants compare."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy

from kassay.cases.backend import Execution, Task
from kassay.cases.contract import Contract, Performance
from kassay.cases.options import CaseMetric, CaseOptions, Shape
from kassay.cases.steps import StepRun
from kassay.cases.support import Capability, Decision, Status
from kassay.results import Finding


@dataclass(frozen=True)
class Timing:
    metric: CaseMetric
    source: str
    steps: tuple[tuple[float, ...], ...]
    """The samples of each step, in `unit`."""

    @property
    def unit(self) -> str:
        return "ms" if self.metric is CaseMetric.WALL_CLOCK else "us"

    @property
    def samples(self) -> list[float]:
        return [sum(iteration) for iteration in zip(*self.steps, strict=True)]

    @property
    def figures(self) -> dict[str, float]:
        p50, p90, p99 = map(float, numpy.percentile(self.samples, (50, 90, 99)))
        return {"p50": p50, "mean": statistics.fmean(self.samples), "p90": p90, "p99": p99}


def timing_of(execution: Execution, metric: CaseMetric) -> Timing | None:
    """Where the profiler failed it is the wall clock, under the wall clock's name."""
    steps = execution.steps
    if metric is CaseMetric.KERNEL_DURATION and steps and all(step.kernel_us for step in steps):
        return Timing(metric, execution.kernel_source, tuple(step.kernel_us for step in steps))
    if not steps or not all(step.wall_us for step in steps):
        return None
    milliseconds = tuple(tuple(each / 1000 for each in step.wall_us) for step in steps)
    return Timing(CaseMetric.WALL_CLOCK, execution.wall_source, milliseconds)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    variant: str
    baseline: str
    reason: str = ""
    """Why there are no speed-ups, if there are none."""
    speedups: Mapping[str, float] = field(default_factory=dict)
    kernel_reduction: int | None = None
    threshold_status: str = "not_declared"
    threshold_reason: str = ""


@dataclass(kw_only=True)
class CaseRun:
    """It is filled in stage by stage, so that a failure anywhere still has a report."""

    options: CaseOptions
    folder: Path
    variant: str
    shape: Shape = ()
    contract: Contract | None = None
    backend: str = ""
    soc: str = ""
    status: Status = Status.FAILED
    stage: str = "contract"
    error_code: str = "interrupted"
    reason: str = "The run did not finish."
    decisions: Mapping[Capability, Decision] = field(default_factory=dict)
    task: Task | None = None
    execution: Execution | None = None
    done: tuple[StepRun, ...] = ()
    """Of the steps that ran to their end."""
    failed_step: int | None = None
    findings: tuple[Finding, ...] = ()
    precision: dict[str, Any] | None = None
    timing: Timing | None = None
    comparisons: list[Comparison] = field(default_factory=list)

    def end(self, status: Status, reason: str = "", error_code: str = "") -> None:
        self.status, self.reason, self.error_code = status, reason, error_code

    @property
    def executed_on(self) -> str | None:
        return self.execution.platform.executed_on if self.execution and self.execution.platform else None

    @property
    def is_right(self) -> bool:
        return self.precision is not None and self.precision["passed"]


def compare_runs(ours: CaseRun, theirs: CaseRun, limits: Performance) -> Comparison:
    """Both are of one command and one shape, so they share the chip, the reference and the counts of runs."""
    reason, reduction, speedups = "", None, {}
    if unproven := [run.variant for run in (ours, theirs) if not run.is_right]:
        compared = all(run.precision is not None for run in (ours, theirs))
        reason = (
            f"{' and '.join(unproven)} {'did not pass the precision check' if compared else 'could not be shown right'}"
        )
    elif ours.task and theirs.task:
        reduction = len(theirs.task.steps) - len(ours.task.steps)
        if ours.timing is None or theirs.timing is None:
            reason = "they were not both timed"
        elif (ours.timing.metric, ours.executed_on) != (theirs.timing.metric, theirs.executed_on):
            reason = "their times come from different clocks"
        elif min(ours.timing.samples + theirs.timing.samples) <= 0:
            reason = "a time is zero"
        else:
            speedups = {name: theirs.timing.figures[name] / time for name, time in ours.timing.figures.items()}
    # The wall clock that stands in for a failed profiler cannot meet a threshold that is set on the device's time.
    counts = ours.executed_on == "hardware" and ours.timing is not None and ours.timing.metric is ours.options.metric
    status, why = judge_thresholds(limits, speedups.get("p50") if counts else None, reduction)
    return Comparison(
        variant=ours.variant,
        baseline=theirs.variant,
        reason=reason,
        speedups=speedups,
        kernel_reduction=reduction,
        threshold_status=status,
        threshold_reason=why,
    )


def judge_thresholds(limits: Performance, speedup: float | None, reduction: int | None) -> tuple[str, str]:
    """A status and its reason."""
    figures = (
        ("min_speedup", limits.min_speedup, speedup, 1),
        ("max_regression_ratio", limits.max_regression_ratio, speedup and 1 / speedup, -1),
        ("kernel_reduction_required", limits.kernel_reduction_required or None, reduction, 1),
    )
    missed, unknown, declared = [], [], False
    for name, limit, value, sign in figures:
        declared |= limit is not None
        if limit is not None and value is None:
            unknown.append(name)
        elif limit is not None and value is not None and sign * (value - limit) < 0:
            missed.append(f"performance.{name} is {limit:g}, and the run gives {value:.4g}.")
    if missed:
        return "failed", " ".join(missed)
    if unknown:
        return (
            "not_evaluated",
            f"Not judged: {', '.join(unknown)}. That takes two right variants, and for times, hardware.",
        )
    return "passed" if declared else "not_declared", ""
