"""The first thing that can go wrong in a pipeline, with the shortest run that shows it."""

import itertools
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from kassay.plans.calls import counted, finding
from kassay.plans.ordering import Ordering
from kassay.plans.pipeline import Action, Pipeline, Slot, Slots, Step, event_of
from kassay.results import Finding, SourceLine, Verdict

_SHOWN_STEPS = 10
_ACCESSES = (Action.READ, Action.WRITE)
_Cell = tuple[object, int]


def first_hazard(pipeline: Pipeline, tasks: int, line: SourceLine) -> Finding | None:
    """`line` is the pipeline's own. Later hazards mostly follow from the first."""
    order = Ordering(pipeline)
    hazards = (
        _data_hazards(pipeline, order),
        _deadlock(order),
        _overflows(order),
        _unfinished(pipeline, tasks, line),
        _unread(pipeline),
        _unbalanced(order),
    )
    return next(itertools.chain(*hazards), None)


def uses_data(pipeline: Pipeline) -> bool:
    return any(step.action in _ACCESSES for step in pipeline.steps)


def _with_run(fault: Finding, run: Sequence[Step]) -> Finding:
    shown = run[-_SHOWN_STEPS:]
    if not shown:
        return fault
    width = max(len(str(step)) for step in shown)
    lines = [fault.message, "A run that shows it:"]
    lines += [f"  … {counted(len(run) - len(shown), 'earlier step')}"] * (len(shown) < len(run))
    lines += [f"  {step!s:{width}}  {step.line}" for step in shown]
    return replace(fault, message="\n".join(lines))


def _cells(pipeline: Pipeline) -> dict[Slot, list[_Cell]]:
    """The pieces of memory under each slot. Buffers of different phases may have some in common."""
    slots = {step.target for step in pipeline.steps if step.action in _ACCESSES}
    places = {slot: slot.ring.addresses(slot.number) for slot in slots if isinstance(slot.ring, Slots)}
    starts: dict[object, list[int]] = defaultdict(list)
    for space, start in sorted({(space, span.start) for space, span in places.values()}, key=lambda pair: pair[1]):
        starts[space].append(start)
    return {
        slot: [(space, n) for n in range(bisect_left(starts[space], span.start), bisect_left(starts[space], span.stop))]
        for slot, (space, span) in places.items()
    }


def _data_hazards(pipeline: Pipeline, order: Ordering) -> Iterator[Finding]:
    cells = _cells(pipeline)
    writers: dict[_Cell, Step] = {}
    readers: dict[_Cell, list[Step]] = defaultdict(list)
    for step in order.clocks:
        if step.action not in _ACCESSES:
            continue
        for cell in cells[step.target]:
            last = writers.get(cell)
            if step.action is Action.READ:
                if last is None or _content(last) != _content(step) or not order.precedes(last, step):
                    yield _bad_read(step, last, pipeline, order)
                readers[cell].append(step)
                continue
            for rival in (*readers.pop(cell, ()), *filter(None, [last])):
                if not order.precedes(rival, step):
                    message = f"{step}, and nothing makes it wait until {rival}."
                    fault = finding("plan-overwrite", Verdict.UNSAFE, message, step.line, rival.line)
                    yield _with_run(fault, order.past(step))
            writers[cell] = step


def _content(step: Step) -> tuple[Slot | None, Hashable]:
    return step.slot, step.value


def _bad_read(read: Step, last: Step | None, pipeline: Pipeline, order: Ordering) -> Finding:
    """`last` wrote last to its slot in this run."""
    writes = [step for step in pipeline.steps if step.action is Action.WRITE and step.value == read.value]
    right = [step for step in writes if step.slot == read.slot]
    done = [step for step in right if step in order.clocks and order.precedes(step, read)]
    if last is not None and _content(last) == _content(read):
        right, done = [last], []
    if last is not None and done:
        message = f"{last} before {read}."
        fault = finding("plan-overwrite", Verdict.UNSAFE, message, last.line, read.line)
        return _with_run(fault, order.past(last, read))
    if right:
        message = f"{read}, and nothing makes it wait until {right[0]}."
    else:
        near = [step for step in writes if step.target.ring is read.target.ring]
        message = f"{read}, but no unit ever writes it there." + "".join(f" Only {step}." for step in near[:1])
        right = near
    fault = finding("plan-early-read", Verdict.UNSAFE, message, read.line, *(step.line for step in right[:1]))
    return _with_run(fault, order.past(read))


def _deadlock(order: Ordering) -> Iterator[Finding]:
    if not order.stuck:
        return
    stuck = {step.unit for step in order.stuck}
    # A unit that waits for one which has ended is the cause, and the others only queue behind it.
    waits = sorted(((step, next(order.awaited(step))) for step in order.stuck), key=lambda pair: pair[1] in stuck)
    reasons = (
        f"{step} from {unit}, which {'is waiting too' if unit in stuck else 'has ended'}" for step, unit in waits
    )
    message = f"It never ends: {'; '.join(reasons)}."
    fault = finding("plan-deadlock", Verdict.ERROR, message, *(step.line for step, _ in waits))
    yield _with_run(fault, list(order.clocks))


def _overflows(order: Ordering) -> Iterator[Finding]:
    for (flag, _, waiter), counter in order.counters.items():
        event = event_of(flag)
        if event.limit is None:
            continue
        for taken, step in enumerate(counter.sets[event.limit - event.initial :]):
            if taken >= len(counter.waits) or not order.precedes(counter.waits[taken], step):
                message = (
                    f"{step} while it may still hold {counted(event.limit, 'signal')} for {waiter}, its limit. "
                    "If the hardware counts further, raise limit=."
                )
                fault = finding("plan-event-overflow", Verdict.UNSAFE, message, step.line, event.line)
                yield _with_run(fault, order.past(step))


def _unfinished(pipeline: Pipeline, tasks: int, line: SourceLine) -> Iterator[Finding]:
    finished: dict[Hashable, Step] = {}
    for step in pipeline.steps:
        if step.action is Action.FINISH:
            if step.value not in range(tasks):
                yield finding("plan-out-of-bounds", Verdict.UNSAFE, f"{step}, which does not exist.", step.line)
            if (earlier := finished.setdefault(step.value, step)) is not step:
                yield finding("plan-double-cover", Verdict.WRONG, f"{step} a second time.", step.line, earlier.line)
    for task in range(tasks):
        if task not in finished:
            last = [step for step in pipeline.steps if step.action in _ACCESSES and step.value == task][-1:]
            trace = "".join(f" Last of all, {step}." for step in last)
            message = f"It ends, and no unit has called finish({task}).{trace}"
            yield finding("plan-undrained", Verdict.WRONG, message, *(step.line for step in last), line)


def _unread(pipeline: Pipeline) -> Iterator[Finding]:
    read = {_content(step) for step in pipeline.steps if step.action is Action.READ}
    for step in pipeline.steps:
        if step.action is Action.WRITE and not step.optional and _content(step) not in read:
            message = f"{step}, and no unit ever reads it. If none needs to, pass optional=True."
            yield finding("plan-undrained", Verdict.WRONG, message, step.line)


def _unbalanced(order: Ordering) -> Iterator[Finding]:
    for (flag, setter, waiter), counter in order.counters.items():
        sets, waits, event = len(counter.sets), len(counter.waits), event_of(flag)
        if sets != waits:
            message = (
                f"{setter} sets {flag} {counted(sets, 'time')}, and {waiter} waits for it {counted(waits, 'time')}. "
                f"The next launch would find {counted(event.initial + sets - waits, 'signal')} in it, "
                f"not {event.initial}."
            )
            last = (counter.sets if sets > waits else counter.waits)[-1]
            yield finding("plan-unbalanced", Verdict.WRONG, message, last.line, event.line)
