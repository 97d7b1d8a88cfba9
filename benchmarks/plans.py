"""Time `check_plan` on small and large plans: python benchmarks/plans.py"""

import resource
import runpy
import time
from itertools import product
from pathlib import Path

from kassay.plans import Plan, check_plan
from kassay.workflows.plan.service import preload

EXAMPLE = Path(__file__).parents[1] / "examples" / "plans" / "attention.py"


def tiles(plan: Plan, side: int, tile: int) -> None:
    out, cores = plan.output("out", (side, side)), plan.cores(132)
    for number, (row, column) in enumerate(product(range(0, side, tile), repeat=2)):
        plan.task(out[row : row + tile, column : column + tile], core=number % cores)


def buffers(plan: Plan, count: int) -> None:
    phases, memory = plan.phases(*map(str, range(32))), plan.memory("workspace", 2**30, alignment=512)
    for number in range(count):
        memory.buffer(str(number), 1000 + number, slots=2, alive=(phases[number % 32], phases[number * 7 % 32]))


def main() -> None:
    preload()  # As the command does.
    example = runpy.run_path(str(EXAMPLE))
    trials = [
        ("the attention example", example["make_plan"], example["CASES"], EXAMPLE.parent / example["PROFILE"]),
        ("1,024 buffers in 32 phases", buffers, [{"count": 1024}], None),
        ("2^26 elements in 4,096 tasks", tiles, [{"side": 2**13, "tile": 2**7}], None),
        ("2^60 elements in 4,096 tasks", tiles, [{"side": 2**30, "tile": 2**24}], None),
        ("2^34 elements in 1,048,576 tasks", tiles, [{"side": 2**17, "tile": 2**7}], None),
    ]
    for name, make_plan, cases, profile in trials:
        started = time.process_time()
        verdict = check_plan(make_plan, cases, profile=profile).verdict
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(f"{name:34} {verdict}  {time.process_time() - started:6.2f} CPU s  {peak:5} MiB at most so far")


if __name__ == "__main__":
    main()
