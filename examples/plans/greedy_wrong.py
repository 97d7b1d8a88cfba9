"""Segments dealt to cores, moving on when one does not fit: kassay plan examples/plans/greedy_wrong.py"""

from kassay.plans import Plan

CASES = [{"lengths": [4, 4]}, {"lengths": [2, 2, 2]}]


def make_plan(plan: Plan, lengths: list[int]) -> None:
    keys = plan.output("keys", sum(lengths))
    share = -(-sum(lengths) // plan.cores(2))
    core = load = start = 0
    for length in lengths:
        if load + length > share:
            core, load = core + 1, 0
        plan.task(keys[start : start + length], core=core)
        load, start = load + length, start + length
