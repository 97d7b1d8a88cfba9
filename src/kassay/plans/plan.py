"""The plan of one case: what its author declares, and the findings on it."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, overload

from kassay.errors import CaseFailed
from kassay.plans.calls import counted, finding, given, here, misuse, new_name, too_large, whole
from kassay.plans.coverage import Claim, Output, Region, coverage_faults
from kassay.plans.memory import Memory, Phase, handover_faults, memory_faults
from kassay.plans.trials import Schedule, Trial, try_pipeline
from kassay.results import Finding, SourceLine, Verdict

if TYPE_CHECKING:  # A plan with no profile does not wait for pydantic.
    from kassay.plans.chips import ChipProfile

MOST_TASKS = 2**21
MOST_AXES = 12


class Plan:
    """What `make_plan` is given. Where the plan and the profile both state a limit, the tighter one holds."""

    def __init__(self, profile: "ChipProfile | None" = None) -> None:
        self._profile = profile
        self._cores_by_kind = profile.resources.cores if profile else {}
        self.core_count = next(iter(self._cores_by_kind.values())) if len(self._cores_by_kind) == 1 else None
        self.task_count = 0
        self.outputs: dict[str, Output] = {}
        self.memories: dict[str, Memory] = {}
        self.trials: list[Trial] = []
        self.first_task_on: dict[int | None, tuple[int, Region, SourceLine]] = {}
        self._phases: list[str] = []
        self._cores_line: SourceLine | None = None

    def cores(self, count: int | None = None, *, kind: str | None = None) -> int:
        """The number of cores that tasks may use: `count`, or the profile's. `kind` picks among the profile's."""
        kinds = self._cores_by_kind
        if self._cores_line is not None and (count, kind) != (None, None):
            raise misuse(f"the cores were already chosen at {self._cores_line}.")
        if self.core_count is None and kinds and kind is None:
            raise misuse(f"the profile has several kinds of core. Choose kind= from {', '.join(kinds)}.")
        if kind is not None and kinds:
            if kind not in kinds:
                raise misuse(f"the profile has no cores of the kind {kind!r}. It names {', '.join(kinds) or 'none'}.")
            self.core_count = kinds[kind]
        if count is not None:
            count = whole(count, "the count of cores", 0)
            self.core_count = count if self.core_count is None else min(count, self.core_count)
        if self.core_count is None:
            raise misuse("the count of cores is unknown. Pass it, or give a profile that has resources.cores.")
        if (count, kind) != (None, None):
            self._cores_line = here()
        return self.core_count

    def output(self, name: str, shape: int | Iterable[int]) -> Output:
        """Something that the tasks must cover exactly once. For a split sum, give it the summed axis too."""
        sizes = tuple(whole(size, "a size", 0) for size in (shape if isinstance(shape, Iterable) else [shape]))
        if len(sizes) > MOST_AXES:
            raise misuse(f"an output has at most {MOST_AXES} axes, not {len(sizes)}.")
        self.outputs[name] = Output(new_name(name, self.outputs, "output"), sizes, here())
        return self.outputs[name]

    def task(self, region: Region, *more: Region, core: int | None = None, masked: bool = False) -> None:
        """One task covers these regions. With `masked`, what lies past an output's far ends does not count."""
        line, core = here(), None if core is None else whole(core, "a core")
        if self.task_count == MOST_TASKS:
            raise too_large(f"The plan has over {MOST_TASKS:,} tasks.", line)
        for each in (region, *more):
            output = given(each, Region, "a region of an output, such as out[0:16]").output
            if self.outputs.get(output.name) is not output:
                raise misuse(f"{output} belongs to the plan of another case.")
            output.claims.append(Claim(each.clipped() if masked else each, self.task_count, core, line))
        self.first_task_on.setdefault(core, (self.task_count, region, line))
        self.task_count += 1

    def memory(self, name: str, capacity: int | None = None, *, alignment: int = 1) -> Memory:
        """A memory of the profile, or one of the plan's own, such as a workspace."""
        new_name(name, self.memories, "memory")
        capacity = None if capacity is None else whole(capacity, "a capacity", 0)
        alignment = whole(alignment, "an alignment", 1)
        if self._profile and (limits := self._profile.resources.memories.get(name)):
            capacity = limits.capacity_bytes if capacity is None else min(capacity, limits.capacity_bytes)
            alignment = math.lcm(alignment, limits.alignment_bytes)
        self.memories[name] = Memory(name, capacity, alignment, here())
        return self.memories[name]

    def phases(self, *names: str) -> tuple[Phase, ...]:
        """The kernel's phases in their order, for buffers that do not live throughout."""
        if self._phases:
            raise misuse("the phases were already declared. Name them all in one call, in their order.")
        for name in names:
            self._phases.append(new_name(name, self._phases, "phase"))
        return tuple(map(Phase, range(len(names)), names))

    @overload
    def pipeline(self, schedule: Schedule, *, tasks: int | Iterable[int] = ()) -> Schedule: ...

    @overload
    def pipeline(self, *, tasks: int | Iterable[int] = ()) -> Callable[[Schedule], Schedule]: ...

    def pipeline(self, schedule: Schedule | None = None, *, tasks: int | Iterable[int] = ()) -> object:
        """A decorator for `schedule(pipeline, tasks)`, which it calls for many counts of tasks, and for `tasks`."""
        if schedule is None:
            return partial(self.pipeline, tasks=tasks)
        if not callable(schedule):
            raise misuse(f"plan.pipeline decorates a function of (pipeline, tasks), not {schedule!r}.")
        also = [whole(count, "a count of tasks", 0) for count in (tasks if isinstance(tasks, Iterable) else [tasks])]
        name = getattr(getattr(schedule, "func", schedule), "__name__", type(schedule).__name__)
        self.trials.append(try_pipeline(schedule, name, also, here()))
        return schedule

    @property
    def is_empty(self) -> bool:
        sizes = (buffer.size for memory in self.memories.values() for buffer in memory.buffers.values())
        return not (self.trials or any(sizes) or any(all(output.shape) for output in self.outputs.values()))

    def faults(self) -> Iterator[Finding]:
        yield from self._core_faults()
        for output in self.outputs.values():
            try:
                yield from coverage_faults(output)
            except CaseFailed as failure:
                yield failure.finding
        for memory in self.memories.values():
            handovers = (each for trial in self.trials for each in handover_faults(memory, trial.name, trial.rings))
            yield from list(memory_faults(memory)) or islice(handovers, 1)
            if memory.capacity is None and memory.buffers:
                known = ", ".join(self._profile.resources.memories) if self._profile else ""
                advice = f"The profile has only {known}." if known else "Pass it, or give a profile that has it."
                message = f"The capacity of {memory.name} is unknown, so its buffers may not fit. {advice}"
                yield finding("plan-no-limit", Verdict.UNCHECKED, message, memory.line)
        yield from (trial.fault for trial in self.trials if trial.fault)

    def _core_faults(self) -> Iterator[Finding]:
        used = {core: task for core, task in self.first_task_on.items() if core is not None}
        for core, (number, region, line) in used.items():
            if self.core_count is None:
                message = "Tasks are put on cores, but the count of cores is unknown. Call plan.cores(…)."
                yield finding("plan-no-limit", Verdict.UNCHECKED, message, line)
                return
            if not 0 <= core < self.core_count:
                message = (
                    f"Task {number} ({region}) is put on core {core}, but the plan has "
                    f"{counted(self.core_count, 'core')}, counted from 0. Tasks use cores {min(used)} to {max(used)}."
                )
                yield finding("plan-cores", Verdict.WRONG, message, line, *filter(None, [self._cores_line]))
                return
