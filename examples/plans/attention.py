"""Attention on a matrix unit and a vector unit, three tasks in flight: kassay plan examples/plans/attention.py"""

from itertools import product

from kassay.plans import Pipeline, Plan

PROFILE = "profiles/demo_chip.json"
CASES = [{"queries": queries} for queries in (0, 1, 64, 65, 8192)]
HEADS, DEPTH, BLOCK_Q, BLOCK_K = 32, 128, 64, 128


def make_plan(plan: Plan, queries: int) -> None:
    out = plan.output("out", (HEADS, queries, DEPTH))
    for number, (head, row) in enumerate(product(range(HEADS), range(0, queries, BLOCK_Q))):
        plan.task(out[head, row : min(row + BLOCK_Q, queries)], core=number % plan.cores())

    local = plan.memory("local")
    scores = local.buffer("scores", BLOCK_Q * BLOCK_K * 4, slots=2)
    weights = local.buffer("weights", BLOCK_Q * BLOCK_K * 2, slots=2)
    partial = local.buffer("partial", BLOCK_Q * DEPTH * 4, slots=2)
    local.buffer("max and sum", BLOCK_Q * 2 * 4, slots=3)

    @plan.pipeline
    def stages(pipeline: Pipeline, tasks: int) -> None:
        matrix, vector = pipeline.unit("matrix"), pipeline.unit("vector")
        routes = {scores: (matrix, vector), weights: (vector, matrix), partial: (matrix, vector)}
        ready = {data: pipeline.event(f"{data} ready", a, b, slots=2) for data, (a, b) in routes.items()}
        free = {data: pipeline.event(f"{data} free", b, a, slots=2, initial=1) for data, (a, b) in routes.items()}

        def stage(unit, task, source, target):
            if not 0 <= task < tasks:
                return
            slot = task % 2
            if source:
                unit.wait(ready[source][slot])
                unit.read(source[slot], task)
                unit.set(free[source][slot])
            if target:
                unit.wait(free[target][slot])
                unit.write(target[slot], task)
                unit.set(ready[target][slot])
            else:
                unit.finish(task)

        for turn in range(tasks + 2):  # Two more turns drain it.
            stage(matrix, turn, None, scores)
            stage(vector, turn - 1, scores, weights)
            stage(matrix, turn - 1, weights, partial)
            stage(vector, turn - 2, partial, None)
