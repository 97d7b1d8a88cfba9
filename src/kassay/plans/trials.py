"""Build and check one pipeline for 0, 1, 2 and many tasks."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from kassay.plans.calls import counted, finding, stop_of
from kassay.plans.hazards import first_hazard, uses_data
from kassay.plans.pipeline import Event, Pipeline, Ring
from kassay.results import Finding, SourceLine, Verdict

Schedule = Callable[[Pipeline, int], object]
EVERY_COUNT_TO = 32
_MANY = 131
_LONGEST_PERIOD = 2**12


@dataclass(frozen=True)
class Trial:
    name: str
    most_tasks: int
    fault: Finding | None
    """For the fewest tasks that show one."""
    rings: frozenset[Ring] = frozenset()
    """The buffers, slots and events that it used."""


def try_pipeline(schedule: Schedule, name: str, also: Iterable[int], line: SourceLine) -> Trial:
    pending = {*range(EVERY_COUNT_TO + 1), _MANY, *also}
    fault, has_data, tasks = None, False, 0
    rings: set[Ring] = set()
    # One that touches no data is empty, whatever else it lacks.
    while pending and not (fault and has_data):
        pending.remove(tasks := min(pending))
        pipeline = Pipeline()
        if stop := stop_of(schedule, pipeline, tasks):
            return Trial(name, tasks, fault or _in_context(stop, name, tasks))
        if fault is None and (hazard := first_hazard(pipeline, tasks, line)):
            fault = _in_context(hazard, name, tasks)
        rings |= {step.slot.ring for step in pipeline.steps if step.slot is not None}
        has_data = has_data or uses_data(pipeline)
        if tasks in (EVERY_COUNT_TO, _MANY) and (longer := 2 * _period(pipeline) + 3) > _MANY:
            pending.add(longer)
    if not has_data and (fault is None or fault.kind == "plan-undrained"):
        message = f"The pipeline {name} reads and writes no slot, so there is nothing for its events to protect."
        fault = finding("plan-empty", Verdict.UNCHECKED, message, line)
    return Trial(name, tasks, fault, frozenset(rings))


def _period(pipeline: Pipeline) -> int:
    """After how many tasks all rings are back in step, and any counter can be full."""
    rings = {step.slot.ring for step in pipeline.steps if step.slot is not None}
    depths = [max(ring.limit or 0, ring.initial, 1) * ring.count for ring in rings if isinstance(ring, Event)]
    return min(max([math.lcm(*(ring.count for ring in rings)), *depths]), _LONGEST_PERIOD)


def _in_context(fault: Finding, name: str, tasks: int) -> Finding:
    return replace(fault, message=f"In the pipeline {name} with {counted(tasks, 'task')}:\n{fault.message}")
