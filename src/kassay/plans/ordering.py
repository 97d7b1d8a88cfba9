"""Which steps of a pipeline come before which, in every interleaving.

Each counter has one setter and one waiter, and each unit keeps its own order. So a counter's k-th wait always takes its
k-th signal, and the vector clocks of any one run give the order that all runs share.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from kassay.plans.pipeline import Action, Pipeline, Slot, Step, Unit, event_of


@dataclass
class Counter:
    """The signals from one unit to another on one flag."""

    sets: list[Step] = field(default_factory=list)
    waits: list[Step] = field(default_factory=list)


class Ordering:
    """Runs the pipeline until no unit can go on."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.counters: dict[tuple[Slot, Unit, Unit], Counter] = defaultdict(Counter)
        self.clocks: dict[Step, list[int]] = {}
        """For each step that ran, in the order of this run: how many steps each unit must have taken by its end."""
        units = list(pipeline.units.values())
        heads = [unit.steps[0] for unit in units if unit.steps]
        while heads:
            heads.sort(key=lambda step: step.issued)  # The author's own order makes the clearest counter-example.
            step = next((head for head in heads if not any(self.awaited(head))), None)
            if step is None:
                break
            self._run(step, len(units))
            heads.remove(step)
            heads += step.unit.steps[step.position + 1 : step.position + 2]
        self.stuck = heads

    def awaited(self, step: Step) -> Iterator[Unit]:
        """The units whose signal a step still lacks."""
        if step.action is Action.WAIT:
            event = event_of(step.target)
            for setter in event.setters:
                counter = self.counters[step.target, setter, step.unit]
                if len(counter.waits) >= event.initial + len(counter.sets):
                    yield setter

    def precedes(self, first: Step, second: Step) -> bool:
        return self.clocks[second][first.unit.number] > first.position

    def past(self, *steps: Step) -> list[Step]:
        """The shortest run that takes these steps."""
        return [each for each in self.clocks if any(self.precedes(each, step) for step in steps)]

    def _run(self, step: Step, width: int) -> None:
        unit = step.unit
        clock = self.clocks[unit.steps[step.position - 1]].copy() if step.position else [0] * width
        clock[unit.number] += 1
        if step.action is Action.SET:
            for waiter in event_of(step.target).waiters:
                self.counters[step.target, unit, waiter].sets.append(step)
        elif step.action is Action.WAIT:
            event = event_of(step.target)
            for setter in event.setters:
                counter = self.counters[step.target, setter, unit]
                if (taken := len(counter.waits) - event.initial) >= 0:
                    clock = list(map(max, clock, self.clocks[counter.sets[taken]]))
                counter.waits.append(step)
        self.clocks[step] = clock
