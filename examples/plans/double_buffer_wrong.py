"""A double buffer that frees its slot too soon: kassay plan examples/plans/double_buffer_wrong.py"""

from kassay.plans import KiB, Pipeline, Plan


def make_plan(plan: Plan) -> None:
    tile = plan.memory("shared", 48 * KiB).buffer("tile", 16 * KiB, slots=2)

    @plan.pipeline
    def copy_and_compute(pipeline: Pipeline, tasks: int) -> None:
        copy, compute = pipeline.unit("copy"), pipeline.unit("compute")
        ready = pipeline.event("ready", copy, compute, slots=2)
        free = pipeline.event("free", compute, copy, slots=2, initial=1)
        for task in range(tasks):
            slot = task % 2
            copy.wait(free[slot])
            copy.write(tile[slot], task)
            copy.set(ready[slot])
            compute.wait(ready[slot])
            compute.set(free[slot])
            compute.read(tile[slot], task)
            compute.finish(task)
