import random
import re

import numpy as np
import pytest

from kassay.errors import UsageError
from kassay.plans import check_plan


def kinds(make_plan, *cases):
    return [finding.kind for finding in check_plan(make_plan, cases or [{}]).findings]


def cut(box, rng):
    """A random exact tiling, some of it interleaved."""
    axis = rng.randrange(len(box))
    if len(whole := box[axis]) < 2 or rng.random() < 0.15:
        return [box]
    middle = rng.randrange(1, len(whole))
    halves = (whole[::2], whole[1::2]) if rng.random() < 0.2 else (whole[:middle], whole[middle:])
    return [piece for half in halves for piece in cut((*box[:axis], half, *box[axis + 1 :]), rng)]


def test_random_tilings_get_the_verdict_and_the_element_of_a_count_per_element():
    rng, seen = random.Random(0), set()
    for _ in range(1500):
        shape = tuple(rng.randint(1, 7) for _ in range(rng.randint(1, 4)))
        boxes = [[slice(r.start, r[-1] + 1, r.step) for r in box] for box in cut(tuple(map(range, shape)), rng)]
        for _ in range(rng.randrange(3)):
            box, axis, shift = rng.choice(boxes), rng.randrange(len(shape)), rng.choice([-1, 1])
            start = max(box[axis].start + shift * rng.randrange(2), 0)
            box[axis] = slice(start, max(box[axis].stop + shift * rng.randrange(2), 0), box[axis].step)
        rng.shuffle(boxes)
        masked, counts = rng.random() < 0.5, np.zeros([size + 3 for size in shape], int)
        for box in boxes:
            counts[tuple(box)] += 1
        inside = counts[tuple(map(slice, shape))]

        def make_plan(plan, shape, boxes, masked):
            out = plan.output("out", shape)
            for box in boxes:
                plan.task(out[tuple(box)], masked=masked)

        (finding,) = check_plan(make_plan, [{"shape": shape, "boxes": boxes, "masked": masked}]).findings
        seen.add(finding.kind)
        if not masked and inside.sum() < counts.sum():
            assert finding.kind == "plan-out-of-bounds"
        elif (inside == 1).all():
            assert finding.kind == "plan-checked"
        elif inside[tuple(first := np.argwhere(inside != 1)[0].tolist())]:
            assert finding.kind == "plan-double-cover" and finding.message.startswith(f"out{first} ")
        else:
            gap = [slice(int(a), int(b)) for a, b in re.findall(r"(\d+):(\d+)", finding.message)]
            assert finding.kind == "plan-gap" and [each.start for each in gap] == first
            assert inside[tuple(gap)].size and not inside[tuple(gap)].any()
    assert len(seen) == 4


def test_a_huge_output_is_checked_to_the_element():
    def make_plan(plan, short):
        out = plan.output("out", (2**30, 2**30))
        plan.task(out[:, : 2**29])
        plan.task(out[: 2**30 - 1, 2**29 :])
        plan.task(out[2**30 - 1, 2**29 : 2**30 - short])

    assert kinds(make_plan, {"short": 0}) == ["plan-checked"]
    (finding,) = check_plan(make_plan, [{"short": 1}]).findings
    assert f"out[{2**30 - 1}:{2**30}, {2**30 - 1}:{2**30}]" in finding.message


def test_a_stride_over_a_huge_output_is_unchecked():
    assert kinds(lambda plan: plan.task(plan.output("out", 2**40)[::2])) == ["too-large"]


def test_rows_split_between_two_units_hold_at_every_edge():
    def make_plan(plan, rows):
        out, half = plan.output("out", (rows, 128)), rows if rows <= 16 else -(-rows // 32) * 16
        plan.cores(2)
        plan.task(out[:half], core=0)
        plan.task(out[half:rows], core=1)

    result = check_plan(make_plan, [{"rows": rows} for rows in (0, 1, 16, 17, 31, 32, 33)])
    assert result and len(result.cases) == 7


def test_floor_division_loses_the_odd_head_and_cases_share_one_finding():
    def make_plan(plan, heads):
        out = plan.output("out", heads)
        for sub in range(2):
            plan.task(out[sub * (heads // 2) : (sub + 1) * (heads // 2)])

    (finding,) = check_plan(make_plan, [{"heads": heads} for heads in (4, 5, 6, 7)]).findings
    assert (finding.kind, finding.case, finding.other_cases) == ("plan-gap", {"heads": 5}, ({"heads": 7},))


@pytest.mark.parametrize(("cores", "verdict"), [((0, 1), "unsafe"), ((None, None), "unsafe"), ((1, 1), "wrong")])
def test_two_slices_of_17_heads_that_both_start_at_0(cores, verdict):
    def make_plan(plan):
        out = plan.output("out", 17)
        plan.cores(48)
        for core, size in zip(cores, (9, 8), strict=True):
            plan.task(out[0:size], core=core)

    assert [(each.kind, each.verdict) for each in check_plan(make_plan).findings] == [("plan-double-cover", verdict)]


def test_a_snake_order_that_decodes_two_axes_from_different_numbers():
    def make_plan(plan, mixed):
        out = plan.output("out", (4, 3))
        for process in range(12):
            wave, place = divmod(process, 4)
            real = wave * 4 + (3 - place if wave % 2 else place)
            plan.task(out[real // 3, (process if mixed else real) % 3])

    assert kinds(make_plan, {"mixed": False}) == ["plan-checked"]
    assert kinds(make_plan, {"mixed": True}) == ["plan-double-cover"]


def test_enough_selected_blocks_are_no_proof_of_cover():
    def make_plan(plan):
        keys = plan.output("keys", 256)
        for block in (0, 1, 1, 3):
            plan.task(keys[block * 64 : block * 64 + 64])

    assert kinds(make_plan) == ["plan-double-cover"]


def test_a_negative_index_does_not_wrap_even_under_a_mask():
    assert kinds(lambda plan: plan.task(plan.output("out", 1)[-1], masked=True)) == ["plan-out-of-bounds"]


def test_an_output_with_no_task_is_wrong():
    assert kinds(lambda plan: plan.output("out", (3, 4))) == ["plan-gap"]


def test_cores_must_be_counted_and_exist():
    assert kinds(lambda plan: plan.task(plan.output("out", 4)[:], core=0)) == ["plan-no-limit"]
    assert kinds(lambda plan: plan.task(plan.output("out", 4)[:], core=plan.cores(2))) == ["plan-cores"]
    assert kinds(lambda plan: plan.task(plan.output("out", 4)[:], core=-plan.cores(2))) == ["plan-cores"]


@pytest.mark.parametrize(
    "use", [lambda out: out[0 : 5 / 2], lambda out: out[0, 0], lambda out: out[::-1], lambda out: out]
)
def test_misuse_is_refused_with_its_line(use):
    with pytest.raises(UsageError, match=r"test_coverage.py:\d+: "):
        check_plan(lambda plan: plan.task(use(plan.output("out", 5))))
