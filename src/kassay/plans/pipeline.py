"""A pipeline as its author writes it: units that run their own steps in order, slots of data, and events."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from kassay.errors import CaseFailed
from kassay.plans.calls import counted, finding, given, here, misuse, new_name, too_large, whole
from kassay.results import SourceLine, Verdict

MOST_STEPS = 2**20


class Action(StrEnum):
    WRITE = "writes"
    READ = "reads"
    SET = "sets"
    WAIT = "waits for"
    FINISH = "finishes"


class Slot(NamedTuple):
    """One slot of a buffer, or one flag of an event."""

    ring: "Ring"
    number: int

    def __repr__(self) -> str:
        return self.ring.name + f"[{self.number}]" * (self.ring.count > 1)


@dataclass(eq=False, repr=False)
class Ring:
    """Numbered copies of one thing. An index does not wrap round by itself."""

    name: str
    count: int
    line: SourceLine

    def __repr__(self) -> str:
        return self.name

    def __getitem__(self, index: int) -> Slot:
        number = whole(index, "a slot's index")
        if not 0 <= number < self.count:
            message = f"{self.name}[{number}] is used, but {self.name} has {counted(self.count, 'slot')}."
            raise CaseFailed(finding("plan-out-of-bounds", Verdict.UNSAFE, message, here(), self.line), "plan")
        return Slot(self, number)

    def __iter__(self) -> Iterator[Slot]:
        return (Slot(self, number) for number in range(self.count))


class Slots(Ring):
    """Places for data."""

    def addresses(self, index: int) -> tuple[object, range]:
        """An address space, and the slot's part of it."""
        return self, range(index, index + 1)


@dataclass(eq=False, repr=False, kw_only=True)
class Event(Ring):
    """Each flag has a counter for every pair of a setter and a waiter."""

    setters: "tuple[Unit, ...]"
    waiters: "tuple[Unit, ...]"
    initial: int
    limit: int | None


def event_of(flag: Slot) -> Event:
    assert isinstance(flag.ring, Event)
    return flag.ring


@dataclass(eq=False, slots=True)
class Step:
    unit: "Unit"
    action: Action
    slot: Slot | None
    value: Hashable
    """What is written or expected, or the task that is finished."""
    line: SourceLine
    position: int
    """Among its unit's steps."""
    issued: int
    """Among all steps."""
    optional: bool = False

    @property
    def target(self) -> Slot:
        assert self.slot is not None
        return self.slot

    @property
    def data(self) -> str:
        return f"task {self.value}" if isinstance(self.value, int) else repr(self.value)

    def __str__(self) -> str:
        if self.action in (Action.SET, Action.WAIT):
            return f"{self.unit} {self.action} {self.slot}"
        place = {Action.WRITE: f" to {self.slot}", Action.READ: f" from {self.slot}"}.get(self.action, "")
        return f"{self.unit} {self.action} {self.data}{place}"


@dataclass(eq=False, repr=False)
class Unit:
    """An engine that ends each step before its next. Only events order it against other units."""

    name: str
    number: int
    pipeline: "Pipeline"
    steps: list[Step] = field(default_factory=list)

    def __repr__(self) -> str:
        return self.name

    def write(self, slot: Slot | Slots, value: Hashable, *, optional: bool = False) -> None:
        """`value` labels the data, most simply by its task's number. Some unit must read it, unless it is optional."""
        self._add(Action.WRITE, _slot(slot, Slots), _label(value), optional)

    def read(self, slot: Slot | Slots, value: Hashable) -> None:
        """`value` is the label of the data that must be there."""
        self._add(Action.READ, _slot(slot, Slots), _label(value))

    def set(self, event: Slot | Event) -> None:
        """Signal each of the event's waiters."""
        self._signal(Action.SET, event)

    def wait(self, event: Slot | Event) -> None:
        """Take one signal from each of the event's setters."""
        self._signal(Action.WAIT, event)

    def meet(self, barrier: Event) -> None:
        """Wait until every unit of the barrier has come."""
        self.set(barrier)
        self.wait(barrier)

    def finish(self, task: int) -> None:
        """The task's result is complete. Each task must be finished once."""
        self._add(Action.FINISH, None, whole(task, "a task"))

    def _signal(self, action: Action, target: Slot | Event) -> None:
        flag = _slot(target, Event)
        event = event_of(flag)
        if self not in (units := event.setters if action is Action.SET else event.waiters):
            raise misuse(f"{self} {action} {event}, but {event.line} gives that part to {', '.join(map(str, units))}.")
        self._add(action, flag, None)

    def _add(self, action: Action, slot: Slot | None, value: Hashable, optional: bool = False) -> None:
        issued = self.pipeline.steps
        if len(issued) == MOST_STEPS:
            raise too_large(f"The pipeline takes over {MOST_STEPS:,} steps.", here())
        issued.append(Step(self, action, slot, value, here(), len(self.steps), len(issued), optional))
        self.steps.append(issued[-1])


def _slot(target: object, kind: type[Ring]) -> Slot:
    ring = given(target.ring if isinstance(target, Slot) else target, kind, "an event" if kind is Event else "a slot")
    if isinstance(target, Slot):
        return target
    if ring.count > 1:
        raise misuse(f"{ring} has {ring.count} slots. Choose one, as in {ring}[i % {ring.count}].")
    return Slot(ring, 0)


def _label(value: Hashable) -> Hashable:
    try:
        hash(value)
    except TypeError:
        raise misuse(f"a label must be a number, a string or a tuple of them, not {value!r}.") from None
    return value


class Pipeline:
    """The steps for one number of tasks."""

    def __init__(self) -> None:
        self.units: dict[str, Unit] = {}
        self.steps: list[Step] = []
        self._rings: set[str] = set()

    def unit(self, name: str) -> Unit:
        self.units[name] = Unit(new_name(name, self.units, "unit"), len(self.units), self)
        return self.units[name]

    def slots(self, name: str, count: int = 1) -> Slots:
        """Slots that are in no memory of the plan. A buffer serves as well."""
        return Slots(self._named(name), whole(count, "the count of slots", 1), here())

    def event(
        self,
        name: str,
        setter: Unit | Iterable[Unit],
        waiter: Unit | Iterable[Unit],
        *,
        slots: int = 1,
        initial: int = 0,
        limit: int | None = 1,
    ) -> Event:
        """Each of its `slots` flags starts and must end with `initial` signals, and holds at most `limit`."""
        initial = whole(initial, "initial", 0)
        return Event(
            self._named(name),
            whole(slots, "slots", 1),
            here(),
            setters=self._own(setter),
            waiters=self._own(waiter),
            initial=initial,
            limit=None if limit is None else whole(limit, "limit", max(initial, 1)),
        )

    def barrier(self, name: str, *units: Unit) -> Event:
        return self.event(name, units, units, limit=None)

    def _named(self, name: str) -> str:
        self._rings.add(new_name(name, self._rings, "event or ring of slots"))
        return name

    def _own(self, units: Unit | Iterable[Unit]) -> tuple[Unit, ...]:
        listed = units if isinstance(units, Iterable) and not isinstance(units, str) else [units]
        found = tuple(dict.fromkeys(given(unit, Unit, "units from pipeline.unit(…)") for unit in listed))
        if not found or any(unit.pipeline is not self for unit in found):
            raise misuse("an event needs a setter and a waiter among this pipeline's units.")
        return found
