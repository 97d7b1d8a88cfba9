"""How often `bench` calls an operator faster or slower than itself, and how often it finds a gap of 10%.

Run `python benchmarks/timing/readings.py [--trials 100] [--device host|cuda]`. Each trial is a whole benchmark with the
default options, in a new worker and with a new seed. It exits 1 if more than 5% of the first are called faster or
slower, or fewer than 90% of the second are found.
"""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
from collections import Counter
from pathlib import Path

from kassay.timing.figures import Reading, Side
from kassay.timing.protocol import TimingOptions
from kassay.workflows.bench.stages import SERVICE, bench_file
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.processes.workers import ForkServer

OPERATOR = """
import torch
from operator_api import OperatorCase

DTYPE = torch.float32

def make_cases(runtime):
    return [OperatorCase((({size},),))]

def golden(x):
    for _ in range({golden}):
        y = torch.tanh(x)
    return y

def custom_op(x):
    for _ in range({custom}):
        y = torch.tanh(x)
    return y
"""
SIZES = {"host": (2**12, 2**15), "cuda": (2**22, 2**25)}
EXPERIMENTS = {
    "against itself": ([(10, 10, Reading.CANNOT_TELL)], 0.95),
    "10% more work": ([(11, 10, Reading.FASTER), (10, 11, Reading.SLOWER)], 0.90),
}
"""The repeats on each side with the right reading, and the share of trials that must give it."""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--device", choices=SIZES, default="host")
    arguments = parser.parse_args()
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (str(Path(__file__).parent), os.getenv("PYTHONPATH"))))
    met = True
    with ForkServer(SERVICE) as server, tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "repeated_tanh.py")
        for name, (pairs, wanted) in EXPERIMENTS.items():
            readings, right, gaps, runs, times = Counter[str](), 0, [], [], []
            settings = itertools.cycle(itertools.product(pairs, SIZES[arguments.device]))
            for seed, ((golden, custom, expected), size) in zip(range(arguments.trials), settings, strict=False):
                path.write_text(OPERATOR.format(size=size, golden=golden, custom=custom))
                options = CheckOptions(device=arguments.device, seed=seed, declared_only=True)
                result = bench_file(path, options, TimingOptions(), server=server)
                if not result:
                    sys.exit(f"A right operator failed with seed {seed}: {result.findings[0].message}")
                measure = result.timings[0].headline
                speedup = measure.speedups[Side.GOLDEN]
                readings[speedup.reading] += 1
                right += speedup.reading is expected
                gaps.append(max(speedup.estimate, 1 / speedup.estimate) - 1)
                runs.append(measure.times[Side.CUSTOM].runs)
                times.append(measure.times[Side.CUSTOM].median_us)
            tally = ", ".join(f"{count} {reading}" for reading, count in readings.items())
            print(f"{name}: right in {right} of {arguments.trials} ({tally})")
            print(f"  gap: median {statistics.median(gaps):.1%}, largest {max(gaps):.1%}")
            print(f"  runs: median {statistics.median(runs):.0f}, most {max(runs)}")
            print(f"  a call takes {min(times):.0f} to {max(times):.0f} µs", flush=True)
            met &= right >= wanted * arguments.trials
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
