"""The engine's speed beside Triton's interpreter and PyTorch eager, and the cost of a first launch.

Run `python benchmarks/engine.py [--size small|large] [--dtype float16] [--arithmetic fpsan] [--no-interpreter]`. Each
contender runs in a process of its own, with empty caches. It exits 1 if a result is wrong. The arithmetic is the
engine's alone: the interpreter has no FpSan.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from kernels import WORKLOADS

import kassay

ENGINES = {"engine": False, "checked": True}
"""Whether checks are on."""
TOLERANCES = {"float32": 3e-3, "float16": 3e-3, "bfloat16": 2e-2}
"""Of the relative error in the 2-norm. Float32 dots are TF32, as on a GPU."""


@dataclass(frozen=True)
class Timing:
    first_s: float
    median_s: float
    spread: float
    """The interquartile range over the median."""
    runs: int
    error: float | None
    """None for payloads, which cannot be compared with floats."""


def seconds_of(function: Callable[..., torch.Tensor], inputs: list[torch.Tensor]) -> float:
    start = time.perf_counter()
    function(*inputs)
    return time.perf_counter() - start


def measure(contender: str, name: str, options: argparse.Namespace) -> Timing:
    workload = WORKLOADS[name]
    inputs = workload.inputs(options.size, getattr(torch, options.dtype))
    function = workload.eager if contender == "eager" else workload.kernel
    with kassay.emulate(ENGINES[contender], options.arithmetic) if contender in ENGINES else nullcontext():
        placed = [tensor.to("cuda" if contender in ENGINES else "cpu") for tensor in inputs]
        first_s = seconds_of(function, placed)
        samples: list[float] = []
        while len(samples) < 3 or sum(samples) < options.seconds:
            samples.append(seconds_of(function, placed))
        result = function(*placed).cpu()
    exact = workload.eager(*(tensor.double() for tensor in inputs))
    low, median, high = statistics.quantiles(samples, n=4)
    on_payloads = contender in ENGINES and options.arithmetic == "fpsan"
    error = None if on_payloads else float((result - exact).norm() / exact.norm())
    return Timing(first_s, median, (high - low) / median, len(samples), error)


def measure_apart(contender: str) -> dict[str, Timing]:
    """Triton chooses its interpreter on import, and a compilation is cold only once in a process."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "timings.json")
        variables = {
            "KASSAY_CACHE_DIR": f"{folder}/kassay",
            "TRITON_CACHE_DIR": f"{folder}/triton",
            "TRITON_INTERPRET": str(int(contender == "interpreter")),
        }
        command = [sys.executable, __file__, *sys.argv[1:], "--contender", contender, "--report", str(report)]
        subprocess.run(command, env=os.environ | variables, check=True)
        return {name: Timing(**fields) for name, fields in json.loads(report.read_text()).items()}


def print_table(title: str, columns: dict[str, list[str]], rows: list[str]) -> None:
    print(f"\n{title:<24}" + "".join(f"{heading:>22}" for heading in columns))
    for row, *cells in zip(rows, *columns.values(), strict=True):
        print(f"{row:<24}" + "".join(f"{cell:>22}" for cell in cells))


def print_report(timings: dict[str, dict[str, Timing]], names: list[str]) -> None:
    times = {
        contender: [f"{1e3 * each.median_s:.3f} {each.spread:4.0%} {each.runs:5}" for each in by_name.values()]
        for contender, by_name in timings.items()
    }
    print_table("median ms, spread, runs", times, names)
    pairs = [("interpreter", "engine"), ("interpreter", "checked"), ("engine", "eager"), ("checked", "eager")]
    columns = {}
    for over, under in (pair for pair in pairs if pair[0] in timings):
        ratios = [timings[over][name].median_s / timings[under][name].median_s for name in names]
        columns[f"{over}/{under}"] = [f"{ratio:.2f}" for ratio in (*ratios, statistics.geometric_mean(ratios))]
    print_table("ratio of times", columns, [*names, "geometric mean"])
    cold = {engine: [f"{each.first_s - each.median_s:.2f}" for each in timings[engine].values()] for engine in ENGINES}
    print_table("cold compile, s", cold, names)
    print("The first kernel also pays for starting Triton and the engine.")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=["small", "large"], default="large")
    parser.add_argument("--dtype", choices=TOLERANCES, default="float32")
    parser.add_argument("--arithmetic", choices=["native", "wide", "fpsan"], default="native")
    parser.add_argument("--only", choices=WORKLOADS, nargs="+", default=list(WORKLOADS))
    parser.add_argument("--seconds", type=float, default=0.5, help="the least time to spend on each figure")
    parser.add_argument("--no-interpreter", action="store_true", help="skip the slowest contender")
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    parser.add_argument("--report", type=Path, help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> int:
    options, threads = parse_options(), len(os.sched_getaffinity(0))
    torch.set_num_threads(threads)
    if options.contender:
        measured = {name: asdict(measure(options.contender, name, options)) for name in options.only}
        options.report.write_text(json.dumps(measured))
        return 0
    setting = f"{options.size} sizes, {options.dtype}, {options.arithmetic}"
    print(f"{setting}, {threads} threads (the interpreter runs one program at a time)")
    contenders = [*ENGINES, "eager", *([] if options.no_interpreter else ["interpreter"])]
    timings = {contender: measure_apart(contender) for contender in contenders}
    print_report(timings, options.only)
    wrong = [
        f"Wrong result: {name} on {contender}, with a relative error of {timing.error:.2g}."
        for contender, by_name in timings.items()
        for name, timing in by_name.items()
        if timing.error is not None and not timing.error <= TOLERANCES[options.dtype]
    ]
    print(
        "\n".join(wrong)
        or f"All results{' but the payloads' * (options.arithmetic == 'fpsan')} agree with PyTorch in float64."
    )
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
