"""The engine's speed beside Triton's interpreter, ttsem and PyTorch eager, and the cost of a first launch.

Each contender runs in a process of its own, with empty caches. ttsem takes part if it is installed. A kernel that a
peer cannot run is left out of that peer's ratios. It exits 1 if a result of a common kernel is wrong.
"""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from workloads import SUITES, load

import kassay
from kassay.pretend import gpu

ENGINES = {"engine": False, "checked": True}
"""Whether checks are on."""
SLOW_PEERS = ("interpreter", "ttsem")
RATIOS = [
    ("interpreter", "engine"),
    ("interpreter", "checked"),
    ("ttsem", "checked"),
    ("engine", "eager"),
    ("checked", "eager"),
]
TOLERANCES = {"float32": 3e-3, "float16": 3e-3, "bfloat16": 2e-2}
"""Of the relative error in the 2-norm. Float32 dots are TF32, as on a GPU."""


@dataclass(frozen=True)
class Timing:
    first_s: float
    median_s: float
    runs: int
    error: float | None
    """None where there is nothing to compare with, as for payloads."""


def seconds_of(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def setting(contender: str, arithmetic: str) -> AbstractContextManager[object]:
    if contender in ENGINES:
        return kassay.emulate(ENGINES[contender], arithmetic)
    if contender == "ttsem":
        return importlib.import_module("ttsem.sanitize").session()
    return gpu() if contender == "interpreter" else nullcontext()


def measure(contender: str, name: str, size: str, dtype: str, arithmetic: str, seconds: float) -> Timing:
    if contender == "eager":
        with kassay.emulate():  # A library may ask for the GPU as it is imported.
            load(name, "small", torch.float32, "cuda")
    with setting(contender, arithmetic):
        loaded = load(name, size, getattr(torch, dtype), "cuda" if contender in ENGINES else "cpu")
        function = loaded.eager if contender == "eager" else loaded.kernel
        results = []
        first_s = seconds_of(lambda: results.append(function()))
        samples: list[float] = []
        while len(samples) < (1 if contender in SLOW_PEERS else 3) or sum(samples) < seconds:
            samples.append(seconds_of(function))
    error = None
    if loaded.exact is not None and not (contender in ENGINES and arithmetic == "fpsan"):
        exact = loaded.exact()
        error = float((results[0] - exact).norm() / exact.norm())
    return Timing(first_s, statistics.median(samples), len(samples), error)


def measure_all(contender: str, options: argparse.Namespace) -> dict[str, Timing]:
    timings = {}
    for name in options.only or SUITES[options.suite]:
        try:
            timings[name] = measure(contender, name, options.size, options.dtype, options.arithmetic, options.seconds)
        except Exception as error:
            if contender not in SLOW_PEERS:
                raise
            print(f"{contender} cannot run {name}: {str(error).strip().splitlines()[-1][:100]}")
    return timings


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


def print_table(title: str, columns: dict[str, dict[str, float]], form: str) -> None:
    print(f"\n{title:<34}" + "".join(f"{heading:>21}" for heading in columns))
    for row in dict.fromkeys(row for column in columns.values() for row in column):
        cells = (format(column[row], form) if row in column else "-" for column in columns.values())
        print(f"{row:<34}" + "".join(f"{cell:>21}" for cell in cells))


def with_summary(ratios: dict[str, float]) -> dict[str, float]:
    values = ratios.values()
    return ratios | {"geometric mean": statistics.geometric_mean(values), "least": min(values), "most": max(values)}


def print_report(timings: dict[str, dict[str, Timing]]) -> None:
    times = {who: {name: 1e3 * each.median_s for name, each in by_name.items()} for who, by_name in timings.items()}
    print_table("median ms", times, ".3f")
    ratios = {
        f"{over}/{under}": with_summary({name: time / times[under][name] for name, time in times[over].items()})
        for over, under in RATIOS
        if times.get(over)
    }
    print_table("ratio of times", ratios, ".2f")
    cold = {who: {name: each.first_s - each.median_s for name, each in timings[who].items()} for who in ENGINES}
    print_table("cold compile, s", cold, ".2f")
    print("The first kernel also pays for starting Triton and the engine.")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=["small", "large"], default="large")
    parser.add_argument("--dtype", choices=TOLERANCES, default="float32")
    parser.add_argument("--arithmetic", choices=["native", "wide", "fpsan"], default="native")
    parser.add_argument("--suite", choices=SUITES, default="common")
    parser.add_argument("--only", nargs="+", metavar="KERNEL")
    parser.add_argument("--seconds", type=float, default=0.5, help="the least time to spend on each figure")
    parser.add_argument("--no-interpreter", action="store_true", help="skip the interpreter and ttsem")
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    parser.add_argument("--report", type=Path, help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> int:
    options, threads = parse_options(), len(os.sched_getaffinity(0))
    torch.set_num_threads(threads)
    if options.contender:
        measured = {name: asdict(timing) for name, timing in measure_all(options.contender, options).items()}
        options.report.write_text(json.dumps(measured))
        return 0
    print(f"{options.suite} kernels, {options.size} sizes, {options.arithmetic}, {threads} threads")
    peers = ["interpreter", *["ttsem"] * (importlib.util.find_spec("ttsem") is not None)]
    contenders = [*ENGINES, "eager", *([] if options.no_interpreter else peers)]
    timings = {contender: measure_apart(contender) for contender in contenders}
    print_report(timings)
    wrong = [
        f"Wrong result: {name} on {contender}, with a relative error of {timing.error:.2g}."
        for contender, by_name in timings.items()
        for name, timing in by_name.items()
        if timing.error is not None and not timing.error <= TOLERANCES[options.dtype]
    ]
    print(*wrong, sep="\n")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
