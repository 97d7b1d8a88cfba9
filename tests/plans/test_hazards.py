import random
from collections import Counter

import pytest

from kassay.errors import UsageError
from kassay.plans import Pipeline, check_plan
from kassay.plans.hazards import first_hazard
from kassay.results import SourceLine

# Programs for the oracle: {unit: [(verb, thing, value)]}, with events as {name: (setters, waiters, initial, limit)}.
# Slot n takes bytes 2n and 2n + 1, except that slot 9 lies across slots 0 and 1.
BYTES = {0: (0, 1), 1: (2, 3), 2: (4, 5), 9: (1, 2)}


def explore(programs, events):
    """Every fault that some interleaving meets, by visiting every state."""
    pairs = [(name, a, b) for name, (setters, waiters, _, _) in events.items() for a in setters for b in waiters]
    start = (0,) * len(programs), tuple(events[name][2] for name, _, _ in pairs), (None,) * 6
    faults, seen, stack = set(), {start}, [start]
    while stack:
        places, counts, memory = stack.pop()
        heads = [
            (unit, *steps[at]) for unit, (steps, at) in enumerate(zip(programs, places, strict=True)) if steps[at:]
        ]
        touching = [(unit, verb, set(BYTES[thing])) for unit, verb, thing, _ in heads if verb in ("read", "write")]
        if any(a[0] != b[0] and a[1] == "write" and a[2] & b[2] for a in touching for b in touching):
            faults.add("data")
        moves = 0
        for unit, verb, thing, value in heads:
            now, held = list(counts), list(memory)
            for index, (name, setter, waiter) in enumerate(pairs):
                now[index] += name == thing and (verb, unit) == ("set", setter)
                now[index] -= name == thing and (verb, unit) == ("wait", waiter)
                if now[index] > events[name][3]:
                    faults.add("plan-event-overflow")
            if min(now) < 0:
                continue
            for byte in BYTES.get(thing, ()):
                if verb == "write":
                    held[byte] = thing, value
                elif held[byte] != (thing, value):
                    faults.add("data")
            moves += 1
            state = tuple(at + (each == unit) for each, at in enumerate(places)), tuple(now), tuple(held)
            if state not in seen:
                seen.add(state), stack.append(state)
        if not moves and heads:
            faults.add("plan-deadlock")
        elif not moves and counts != start[1]:
            faults.add("plan-unbalanced")
    return faults


def random_pipeline(rng):
    """A right producer with one or two consumers, and then up to two slips."""
    slots, readers, events = rng.randint(1, 3), [1, 2][: rng.randint(1, 2)], {}
    programs = [[] for _ in range(len(readers) + 1)]
    for slot in range(slots):
        events[f"ready{slot}"], events[f"free{slot}"] = ([0], readers, 0, rng.randint(1, 2)), (readers, [0], 1, 1)
    for task in range(rng.randint(1, 4)):
        ready, free = f"ready{task % slots}", f"free{task % slots}"
        slot = 9 if task % slots == 2 and rng.random() < 0.3 else task % slots
        programs[0] += [("wait", free, None), ("write", slot, task), ("set", ready, None)]
        for unit in readers:
            programs[unit] += [("wait", ready, None), ("read", slot, task), ("set", free, None)]
    for _ in range(rng.randrange(3)):
        steps = rng.choice(programs)
        step = steps.pop(at := rng.randrange(len(steps)))
        if (slip := rng.random()) < 0.2:
            steps[at:at] = [step, step]
        elif slip < 0.8:
            steps.insert(max(at + rng.randint(-3, 3), 0), step)
    return programs, events


def hazard_of(programs, events):
    found = []

    def make_plan(plan):
        memory, pipeline = plan.memory("local", 6), Pipeline()
        things = {slot: memory.buffer(str(slot), 2, at=start) for slot, (start, _) in BYTES.items()}
        units = [pipeline.unit(str(number)) for number in range(len(programs))]
        for name, (setters, waiters, initial, limit) in events.items():
            ends = ([units[each] for each in side] for side in (setters, waiters))
            things[name] = pipeline.event(name, *ends, initial=initial, limit=limit)
        for unit, steps in zip(units, programs, strict=True):
            for verb, thing, value in steps:
                options = {"optional": True} if verb == "write" else {}
                getattr(unit, verb)(things[thing], *[value] * (value is not None), **options)
        found.append(first_hazard(pipeline, 0, SourceLine(__file__, 1)))

    check_plan(make_plan)
    return found[0] and {"plan-overwrite": "data", "plan-early-read": "data"}.get(found[0].kind, found[0].kind)


def test_random_pipelines_get_the_gravest_fault_of_a_search_of_all_interleavings():
    rng, seen = random.Random(3), Counter()
    for _ in range(2000):
        programs, events = random_pipeline(rng)
        faults = explore(programs, events)
        ranked = ("data", "plan-deadlock", "plan-event-overflow", "plan-unbalanced")
        expected = next((kind for kind in ranked if kind in faults), None)
        assert hazard_of(programs, events) == expected, (programs, events)
        seen[expected] += 1
    assert len(seen) == 5 and min(seen.values()) > 20


def outcome(schedule, **options):
    """The kind of finding, and the count of tasks for which the schedule was last called."""
    calls = []

    def counting(pipeline, tasks):
        calls.append(tasks)
        schedule(pipeline, tasks)

    (finding,) = check_plan(lambda plan: plan.pipeline(counting, **options)).findings
    return finding.kind, calls[-1]


def lagging(slip="", slots=2, lag=1):
    """A producer, and a consumer some turns behind it."""

    def schedule(pipeline, tasks):
        a, b = pipeline.unit("producer"), pipeline.unit("consumer")
        data, ready = pipeline.slots("data", slots), pipeline.event("ready", a, b, slots=slots)
        free = pipeline.event("free", b, a, slots=slots)
        for flag in free:
            b.set(flag)
        for turn in range(tasks + lag * (slip != "no drain")):
            if turn < tasks or slip == "produces in the drain":
                a.wait(free[turn % slots])
                a.write(data[turn % (3 if slip == "index of the records" else slots)], turn)
                a.set(ready[turn % slots])
            if (task := turn - lag) >= 0 or slip == "no guard":
                slot = task % slots
                for _ in range({"waits twice": 2, "no wait": 0}.get(slip, 1)):
                    b.wait(ready[slot])
                b.read(data[slot], task)
                for flag in free if slip == "frees both" else [free[slot]]:
                    b.set(flag)
                b.finish(task)
        for flag in free if slip not in ("no last waits", "no drain", "produces in the drain") else ():
            a.wait(flag)

    return schedule


@pytest.mark.parametrize(
    ("slip", "expected"),
    [
        ("", ("plan-checked", 131)),
        ("no wait", ("plan-early-read", 1)),
        ("waits twice", ("plan-deadlock", 1)),
        ("index of the records", ("plan-out-of-bounds", 3)),
    ],
)
def test_slips_of_a_lagging_consumer(slip, expected):
    assert outcome(lagging(slip)) == expected


@pytest.mark.parametrize(
    ("slip", "tasks", "kind"),
    [
        ("no last waits", 0, "plan-unbalanced"),
        ("no guard", 0, "plan-deadlock"),
        ("no drain", 1, "plan-undrained"),
        ("produces in the drain", 1, "plan-undrained"),
        ("frees both", 4, "plan-overwrite"),
    ],
)
def test_slips_at_one_count_of_tasks(slip, tasks, kind):
    lagging(slip)(pipeline := Pipeline(), tasks)
    assert first_hazard(pipeline, tasks, SourceLine(__file__, 1)).kind == kind


@pytest.mark.parametrize(("slots", "expected"), [(2, ("plan-overwrite", 3)), (3, ("plan-checked", 131))])
def test_three_task_records_do_not_make_two_data_slots_enough(slots, expected):
    def schedule(pipeline, tasks):
        unit, data = pipeline.unit("unit"), pipeline.slots("data", slots)
        for turn in range(tasks + 2):
            if turn < tasks:
                unit.write(data[turn % slots], turn)
            if turn >= 2:
                unit.read(data[(turn - 2) % slots], turn - 2)
                unit.finish(turn - 2)

    assert outcome(schedule) == expected


@pytest.mark.parametrize(("offset", "kind"), [(2, "plan-checked"), (1, "plan-early-read")])
def test_the_record_of_the_turn_before_is_at_plus_two_modulo_three(offset, kind):
    def schedule(pipeline, tasks):
        unit, records = pipeline.unit("unit"), pipeline.slots("records", 3)
        for turn in range(tasks + 1):
            unit.write(records[turn % 3], turn, optional=True)
            if turn:
                unit.read(records[(turn + offset) % 3], turn - 1)
                unit.finish(turn - 1)

    assert outcome(schedule)[0] == kind


@pytest.mark.parametrize(("flushes", "expected"), [(True, ("plan-checked", 131)), (False, ("plan-undrained", 1))])
def test_the_last_group_of_a_deferred_scatter_must_be_flushed(flushes, expected):
    def schedule(pipeline, tasks):
        unit, sums = pipeline.unit("unit"), pipeline.slots("sums", 4)
        for task in range(tasks):
            if task and task % 3 == 0:
                unit.read(sums[(task // 3 - 1) % 4], ("group", task // 3 - 1))
            unit.write(sums[task // 3 % 4], ("group", task // 3))
            unit.finish(task)
        if tasks and flushes:
            unit.read(sums[(tasks - 1) // 3 % 4], ("group", (tasks - 1) // 3))

    assert outcome(schedule) == expected


@pytest.mark.parametrize(("returns", "expected"), [(False, ("plan-checked", 265)), (True, ("plan-deadlock", 1))])
def test_an_idle_core_must_still_come_to_the_barrier(returns, expected):
    def schedule(pipeline, tasks):
        cores = [pipeline.unit(f"core {number}") for number in range(2)]
        barrier, parts = pipeline.barrier("all", *cores), pipeline.slots("parts", max(tasks, 1))
        for task in range(tasks):
            cores[task % 2].write(parts[task], task)
        for core in cores[:tasks] if returns else cores:
            core.meet(barrier)
        for task in range(tasks):
            cores[0].read(parts[task], task)
            cores[0].finish(task)

    assert outcome(schedule) == expected


def running_ahead(limit):
    def schedule(pipeline, tasks):
        a, b = pipeline.unit("a"), pipeline.unit("b")
        data, ready = pipeline.slots("data", max(tasks, 1)), pipeline.event("ready", a, b, limit=limit)
        for task in range(tasks):
            a.write(data[task], task), a.set(ready)
            b.wait(ready), b.read(data[task], task), b.finish(task)

    return schedule


def test_a_counter_overflows_one_task_past_its_limit_however_high():
    assert outcome(running_ahead(1)) == ("plan-event-overflow", 2)
    assert outcome(running_ahead(15)) == ("plan-event-overflow", 16)
    assert outcome(running_ahead(500))[0] == "plan-event-overflow"
    assert outcome(running_ahead(None))[0] == "plan-checked"


def test_a_ring_longer_than_the_usual_counts_is_still_gone_round():
    def schedule(pipeline, tasks):
        unit, data = pipeline.unit("unit"), pipeline.slots("data", 200)
        [unit.write(data[task % 200], task) for task in range(tasks)]
        [(unit.read(data[task % 200], task), unit.finish(task)) for task in range(tasks)]

    assert outcome(schedule)[0] == "plan-overwrite"


def test_a_count_that_is_asked_for_is_tried():
    def schedule(pipeline, tasks):
        lagging()(pipeline, tasks % 256)

    assert outcome(schedule, tasks=256) == ("plan-undrained", 256)


def test_a_pipeline_that_touches_no_data_is_unchecked():
    def only_finishes(pipeline, tasks):
        unit = pipeline.unit("unit")
        [unit.finish(task) for task in range(tasks)]

    assert outcome(only_finishes)[0] == outcome(lambda pipeline, tasks: None)[0] == "plan-empty"


def test_an_exception_with_no_tasks_is_a_finding():
    assert outcome(lambda pipeline, tasks: 1 // tasks) == ("exception", 0)


@pytest.mark.parametrize(
    "use",
    [
        lambda a, data, ready: a.wait(ready),
        lambda a, data, ready: a.write(data, 0),
        lambda a, data, ready: a.write(ready, 0),
        lambda a, data, ready: a.set(data[0]),
        lambda a, data, ready: a.read(data[0], [0]),
    ],
)
def test_misuse_is_refused_with_its_line(use):
    def schedule(pipeline, tasks):
        a, b = pipeline.unit("a"), pipeline.unit("b")
        use(a, pipeline.slots("data", 2), pipeline.event("ready", a, b))

    with pytest.raises(UsageError, match=rf"test_hazards.py:{use.__code__.co_firstlineno}: "):
        outcome(schedule)
