"""Make the plan of each case, and gather the findings into a result."""

import inspect
import math
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path

from kassay.errors import UsageError
from kassay.plans.calls import counted, finding, stop_of
from kassay.plans.memory import amount, peak
from kassay.plans.plan import Plan
from kassay.plans.trials import EVERY_COUNT_TO
from kassay.results import CaseResult, Finding, Result, Verdict, gravest

_LABEL = reprlib.Repr()
_LABEL.maxlist = _LABEL.maxtuple = 16
_NEVER_CHECKED = "that a kernel follows the plan"


def check_plan(
    make_plan: Callable[..., object],
    cases: Iterable[Mapping[str, object]] = ({},),
    *,
    profile: str | PathLike[str] | None = None,
    announce: Callable[[str], object] = str,
) -> Result:
    """Call `make_plan(plan, **case)` for each case, and check what it declares. `announce` is told of each case."""
    chip = None
    if profile is not None:
        from kassay.plans.chips import read_profile

        chip = read_profile(Path(profile))
    causes: dict[object, Finding] = {}
    results, tally = [], _Tally()
    for number, case in enumerate(_checked(cases, make_plan), 1):
        announce(f"The plan of case {number}")
        labels = {name: value if type(value) in (int, str) else _LABEL.repr(value) for name, value in case.items()}
        plan = Plan(chip)
        if stop := stop_of(partial(make_plan, plan, **case)):
            faults = [*(trial.fault for trial in plan.trials if trial.fault), stop]
        else:
            faults = list(plan.faults())
        for fault in faults:
            first = causes.setdefault(cause := (fault.kind, fault.verdict, fault.suspects), replace(fault, case=labels))
            if labels != first.case and labels not in first.other_cases[-1:]:
                causes[cause] = replace(first, other_cases=(*first.other_cases, labels))
        results.append(CaseResult(labels=labels, verdict=gravest(fault.verdict for fault in faults)))
        tally.add(plan)
    findings = sorted(causes.values(), key=lambda each: -each.verdict.gravity) or [tally.finding()]
    return Result(
        operator=getattr(make_plan, "__name__", "plan"),
        platform=None,
        seed=0,
        findings=tuple(findings),
        cases=tuple(results),
        not_checked=tuple(tally.not_checked()),
    )


def _checked(cases: object, make_plan: Callable[..., object]) -> Iterator[Mapping[str, object]]:
    wanted = 'The cases must be a list of dictionaries, such as [{"rows": 17}]'
    if isinstance(cases, Mapping | str) or not isinstance(cases, Iterable):
        raise UsageError(f"{wanted}, not {reprlib.repr(cases)}.")
    signature = inspect.signature(make_plan)
    for case in cases:
        if not isinstance(case, Mapping):
            raise UsageError(f"{wanted}, but one is {reprlib.repr(case)}.")
        try:
            signature.bind(None, **case)
        except TypeError as error:
            raise UsageError(f"make_plan(plan, **case) cannot take the case {reprlib.repr(case)}: {error}.") from None
        yield case


class _Tally:
    """What the plans of all cases held, at most. It keeps no plan, since one may have a million tasks."""

    def __init__(self) -> None:
        self._cases = self._empty = 0
        self._outputs: dict[str, tuple[int, int]] = {}
        self._memories: dict[str, tuple[int, int]] = {}
        self._pipelines: dict[str, int] = {}
        self._has_phases = self._lacks_cores = False

    def add(self, plan: Plan) -> None:
        self._cases += 1
        self._empty += plan.is_empty
        self._lacks_cores |= None in plan.first_task_on
        for name, output in plan.outputs.items():
            self._outputs[name] = max(self._outputs.get(name, (0, 0)), (math.prod(output.shape), len(output.claims)))
        for name, memory in plan.memories.items():
            if memory.buffers:
                self._memories[name] = max(self._memories.get(name, (0, 0)), (peak(memory)[0], memory.capacity or 0))
                self._has_phases |= any(buffer.life for buffer in memory.buffers.values())
        for trial in plan.trials:
            self._pipelines[trial.name] = max(self._pipelines.get(trial.name, 0), trial.most_tasks)

    def finding(self) -> Finding:
        """For plans with no fault."""
        if self._empty == self._cases:
            message = "Nothing was checked: no case has an output with elements, a buffer with bytes, or a pipeline."
            return finding("plan-empty", Verdict.UNCHECKED, message)
        lines = ["The plan holds." + " At its largest:" * (self._cases > 1)]
        for name, (elements, pieces) in self._outputs.items():
            lines.append(f"  {name}: {counted(elements, 'element')}, each covered once, in {counted(pieces, 'piece')}")
        for name, (used, capacity) in self._memories.items():
            lines.append(f"  {name}: {amount(used)} of {amount(capacity)} alive together")
        for name, most in self._pipelines.items():
            lines.append(f"  {name}: every interleaving, for 0 to {EVERY_COUNT_TO} tasks and for {most:,}")
        return finding("plan-checked", Verdict.PASSED, "\n".join(lines))

    def not_checked(self) -> Iterator[str]:
        yield _NEVER_CHECKED
        parts = {"outputs": self._outputs, "buffers": self._memories, "pipelines": self._pipelines}
        if absent := [name for name, declared in parts.items() if not declared]:
            yield f"{' and '.join(absent)} (the plan has none)"
        if self._lacks_cores:
            yield "the cores of tasks that name none"
        if self._has_phases:
            yield "that each phase's work is over before the next begins, beyond what a pipeline shows"
        if 0 < self._empty < self._cases:
            yield f"{counted(self._empty, 'case')} with nothing to cover, hold or order"
