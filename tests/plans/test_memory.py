import itertools
import json
import random

import pytest

from kassay.errors import UsageError
from kassay.plans import KiB, check_plan


def kinds(make_plan, *cases, **options):
    return {finding.kind for finding in check_plan(make_plan, cases or [{}], **options).findings}


@pytest.mark.parametrize(
    ("capacity", "at", "kind"), [(128, None, "plan-checked"), (96, None, "plan-placement"), (96, 0, "plan-overwrite")]
)
def test_phases_do_not_excuse_buffers_that_a_pipeline_holds_together(capacity, at, kind):
    def make_plan(plan):
        memory = plan.memory("local", capacity)
        x, y = (memory.buffer(phase.name, 64, at=at, alive=phase) for phase in plan.phases("x", "y"))

        @plan.pipeline
        def both(pipeline, tasks):
            unit = pipeline.unit("unit")
            for task in range(tasks):
                unit.write(x, task), unit.write(y, task), unit.read(x, task), unit.read(y, task), unit.finish(task)

    assert kinds(make_plan) == {kind}


def declare(plan, capacity, alignment, buffers):
    phases, memory = plan.phases("a", "b", "c", "d"), plan.memory("local", capacity, alignment=alignment)
    for number, (size, slots, at, life) in enumerate(buffers):
        memory.buffer(str(number), size, slots=slots, at=at, alive=life and [phases[each] for each in life])


def faults_by_bytes(capacity, alignment, buffers):
    faults, taken = set(), set()
    for size, slots, at, life in buffers:
        if any((at + slot * size) % alignment for slot in range(slots)):
            faults.add("plan-alignment")
        for place in itertools.product(range(at, at + size * slots), range(life[0], life[1] + 1) if life else range(4)):
            faults |= {"plan-overlap"} if place in taken else set()
            faults |= set() if 0 <= place[0] < capacity else {"plan-capacity"}
            taken.add(place)
    return faults


def random_life(rng):
    return None if rng.random() < 0.2 else sorted(rng.choices(range(4), k=2))


def test_random_layouts_get_the_faults_of_a_map_of_every_byte():
    rng, passes = random.Random(1), 0
    for _ in range(1500):
        alignment, unit = rng.choice([(1, 1), (2, 2), (2, 1)])
        buffers = [
            (unit * rng.randint(1, 3), rng.randint(1, 2), unit * rng.randint(-1, 14), random_life(rng))
            for _ in range(rng.randint(1, 4))
        ]
        case = {"capacity": 16 * unit, "alignment": alignment, "buffers": buffers}
        found, expected = kinds(declare, case) - {"plan-checked"}, faults_by_bytes(**case)
        # Overlapping buffers may also be too large in sum.
        assert found == expected or ("plan-overlap" in expected and found == expected | {"plan-capacity"})
        passes += not found
    assert passes > 200


def test_buffers_with_no_address_pass_only_if_some_layout_exists():
    rng, seen = random.Random(2), set()
    for _ in range(400):
        buffers = [(rng.choice([1, 2, 3, 4, 5]), 1, None, random_life(rng)) for _ in range(3)]
        buffers.append((2, 1, 2 * rng.randrange(4), random_life(rng)))
        exists = any(
            not faults_by_bytes(
                8, 2, [(size, 1, at, life) for (size, _, _, life), at in zip(buffers, starts, strict=True)]
            )
            for starts in itertools.product(*[range(0, 8, 2)] * 3, [buffers[-1][2]])
        )
        (kind,) = kinds(declare, {"capacity": 8, "alignment": 2, "buffers": buffers})
        assert kind in ("plan-placement", "plan-checked" if exists else "plan-capacity")
        seen.add((kind, exists))
    assert seen >= {("plan-checked", True), ("plan-capacity", False), ("plan-placement", False)}


def quantised_attention(plan, depth=2, placed=True):
    local, end = plan.memory("local", 248 * KiB), 0
    for name, size, slots in (("s", 32, depth), ("o", 32, depth), ("acc", 32, 1), ("o16", 16, 1), ("p", 16, 2)):
        buffer = local.buffer(name, size * KiB, slots=slots, at=end if placed else None)
        end = placed and buffer.end
    if placed:
        local.buffer("query", (8 + 8 + 16) * KiB, at=end)
        local.buffer("mean", 1 * KiB, at=232 * KiB)


def test_the_overlap_at_232_kib():
    (finding,) = check_plan(quantised_attention).findings
    assert (finding.kind, finding.verdict) == ("plan-overlap", "unsafe")
    assert "query (208 KiB to 240 KiB)" in finding.message and "at 232 KiB" in finding.message
    start = quantised_attention.__code__.co_firstlineno
    assert [suspect.line - start for suspect in finding.suspects] == [7, 6]


def test_four_slots_do_not_fit_where_two_do():
    (finding,) = check_plan(quantised_attention, [{"depth": depth, "placed": False} for depth in (2, 4)]).findings
    assert (finding.kind, finding.case["depth"]) == ("plan-capacity", 4) and "336 KiB" in finding.message


@pytest.mark.parametrize(("pages", "kind"), [(3, "plan-capacity"), (4, "plan-checked")])
def test_two_sequences_of_129_tokens_need_four_pages(pages, kind):
    def make_plan(plan):
        cache = plan.memory("cache", pages * 128, alignment=128)
        cache.buffer("first", 129), cache.buffer("second", 129)

    assert kinds(make_plan) == {kind}


@pytest.mark.parametrize(("stride", "kind"), [(1, "plan-overlap"), (2, "plan-checked")])
def test_a_core_s_workspace_must_step_over_both_slots(stride, kind):
    def make_plan(plan):
        workspace = plan.memory("workspace", 8 * KiB)
        for core in range(4):
            workspace.buffer(f"core {core}", KiB, slots=2, at=core * stride * KiB)

    assert kinds(make_plan) == {kind}


@pytest.mark.parametrize(
    ("capacity", "buffer", "kind"),
    [
        (192 * KiB, (128 * 1024 * 2, 1, None, None), "plan-capacity"),
        (64 * KiB, (128 * 576 * 2, 1, None, None), "plan-capacity"),
        (32 * KiB, (16 * KiB, 1, 8192 * 4, None), "plan-capacity"),
        (32 * KiB, (16 * KiB, 1, 8192 * 2, None), "plan-checked"),
        (192 * KiB, (64, 1, 93188, None), "plan-alignment"),
        (192 * KiB, (64, 1, 93184, None), "plan-checked"),
        (192 * KiB, (100, 2, 0, None), "plan-alignment"),
        (192 * KiB, (0, 2, 0, None), "plan-empty"),
        (None, (64, 1, None, None), "plan-no-limit"),
    ],
)
def test_single_buffers(capacity, buffer, kind):
    assert kinds(declare, {"capacity": capacity, "alignment": 32, "buffers": [buffer]}) == {kind}


@pytest.mark.parametrize(("second", "kind"), [((2, 3), "plan-checked"), ((1, 3), "plan-capacity")])
def test_two_results_take_the_larger_size_only_if_their_lives_are_apart(second, kind):
    buffers = [(96 * KiB, 1, None, (0, 1)), (64 * KiB, 1, None, second)]
    assert kinds(declare, {"capacity": 128 * KiB, "alignment": 1, "buffers": buffers}) == {kind}


def test_a_phase_cannot_be_a_string_which_might_be_misspelt():
    with pytest.raises(UsageError, match="phases"):
        check_plan(lambda plan: plan.memory("local", 8).buffer("a", 8, alive="softmax"))


@pytest.fixture
def profile(tmp_path):
    def profile(**resources):
        (path := tmp_path / "chip.json").write_text(json.dumps({"profile": "chip", "resources": resources}))
        return path

    return profile


@pytest.mark.parametrize(
    ("own", "size", "at", "kind"),
    [
        (None, 64, 0, "plan-checked"),
        (None, 65, 0, "plan-capacity"),
        (128, 65, 0, "plan-capacity"),
        (32, 33, 0, "plan-capacity"),
        (None, 8, 8, "plan-alignment"),
    ],
)
def test_the_tighter_of_the_plan_s_and_the_profile_s_limits_holds(profile, own, size, at, kind):
    path = profile(memories={"local": {"capacity_bytes": 64, "alignment_bytes": 16}})
    assert kinds(lambda plan: plan.memory("local", own).buffer("a", size, at=at), profile=path) == {kind}


@pytest.mark.parametrize(
    ("cores", "choice", "count"),
    [(4, {}, 4), (4, {"count": 8}, 4), (4, {"count": 2}, 2), ({"matrix": 4, "vector": 8}, {"kind": "vector"}, 8)],
)
def test_the_profile_counts_the_cores(profile, cores, choice, count):
    def make_plan(plan, core):
        assert plan.cores(**choice) == count
        plan.task(plan.output("out", 1)[0], core=core)

    result = check_plan(make_plan, [{"core": count - 1}, {"core": count}], profile=profile(cores=cores))
    assert [case.verdict for case in result.cases] == ["passed", "wrong"]


@pytest.mark.parametrize(
    ("resources", "field"),
    [
        ({"cores": 0}, "resources.cores"),
        ({"cores": True}, "resources.cores"),
        ({"cores": 1, "memories": {"local": {"capacity_bytes": "64KiB"}}}, "local.capacity_bytes"),
        ({"cores": 1, "memories": {"local": {"capacity_bytes": 64, "align": 32}}}, "local.align"),
        ({"cores": {"matrix": 4, "vector": 8}}, "kind="),
    ],
)
def test_a_bad_profile_is_refused_by_field(profile, resources, field):
    with pytest.raises(UsageError, match=field):
        check_plan(lambda plan: plan.cores(), profile=profile(**resources))
