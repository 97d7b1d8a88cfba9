"""How well the comparison rule separates right kernels from faulty ones, and by what margins.

Run `python benchmarks/calibration.py [--seeds N] [--only WORD]`. It exits 1 after a false alarm or a missed fault.
"""

import argparse
import itertools
import math
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import torch
from calibration_models import MODELS, Model

from kassay.judge.compare import Comparison, compare
from kassay.judge.reference import Reference, measure
from kassay.judge.yardstick import LIMIT
from kassay.results import Verdict


def spread_rows(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    decades = 1.5 if dtype is torch.float16 else 4
    scales = torch.logspace(-decades, decades / 2, x.shape[-2 if x.dim() > 1 else 0])
    return x * (scales[:, None] if x.dim() > 1 else scales)


VALUES = {
    "normal": lambda x, dtype: x,
    "tiny": lambda x, dtype: x * 1e-3,
    "large": lambda x, dtype: x * 8,
    "negative": lambda x, dtype: -x.abs() - 0.5,
    "ascending": lambda x, dtype: x.flatten().sort().values.view(x.shape),
    "tied": lambda x, dtype: (x * 2).round() / 2,
    "three values": lambda x, dtype: x.round().clamp(-1, 1) * 0.83 + 0.29,
    "very large": lambda x, dtype: x * 60,
    "rows": spread_rows,
}
"""Every right kernel meets all of these. The last changes only the first input."""
FOR_FAULTS = {"huge": lambda x, dtype: x * 300, "far": lambda x, dtype: x + 1000}


@dataclass
class Tally:
    verdicts: Counter[Verdict] = field(default_factory=Counter)
    yardsticks: list[float] = field(default_factory=list)
    surprises: list[str] = field(default_factory=list)

    def add(self, comparison: Comparison, surprising: bool, case: str) -> None:
        self.verdicts[comparison.verdict] += 1
        ratios = [max(f.rms_yardsticks, f.worst_yardsticks) for f in comparison.figures if f.rms_yardsticks is not None]
        coded = any(f.wrong_elements and f.rms_yardsticks is None for f in comparison.figures)
        self.yardsticks.append(math.inf if coded else max(ratios, default=0.0))
        if surprising:
            self.surprises.append(f"{case}: {comparison.findings[0].message if comparison.findings else 'passed'}")


def prepare(model: Model, shapes, dtype: torch.dtype, values: str, seed: int) -> tuple[list[torch.Tensor], Reference]:
    torch.manual_seed(seed)
    change = (VALUES | FOR_FAULTS)[values]
    inputs = [torch.randn(shape) for shape in shapes]
    inputs = [(x if i and values == "rows" else change(x, dtype)).to(dtype) for i, x in enumerate(inputs)]

    def run_golden(mark):
        copies = [x.clone() for x in inputs]
        mark(copies)
        return model.golden(*copies)

    return inputs, measure(run_golden, tf32=model.tf32)


def run_right(model: Model, seeds: range) -> dict[str, Tally]:
    tallies = defaultdict(Tally)
    for shapes, dtype, values, seed in itertools.product(model.shapes, model.dtypes, VALUES, seeds):
        if (dtype, values) in model.unfit:
            continue
        inputs, reference = prepare(model, shapes, dtype, values, seed)
        for name, kernel in model.right.items():
            comparison = compare(kernel(*inputs), reference)
            alarm = comparison.verdict is Verdict.WRONG or reference.trouble is not None
            tallies[name].add(comparison, alarm, f"{shapes[0]} {dtype} {values} seed {seed}")
    return tallies


def run_faulty(model: Model, seeds: range) -> dict[str, Tally]:
    tallies = defaultdict(Tally)
    for name, fault in model.faults.items():
        for dtype, seed in itertools.product(fault.dtypes, seeds):
            inputs, reference = prepare(model, fault.shapes or model.shapes[0], dtype, fault.values, seed)
            comparison = compare(fault.kernel(*inputs), reference)
            tallies[name].add(comparison, comparison.verdict is not Verdict.WRONG, f"{dtype} seed {seed}")
    return tallies


def report(title: str, run, margin, models: dict[str, Model], seeds: range) -> int:
    print(f"\n{title:58} {'runs':>6} {'passed':>7} {'unchecked':>9} {'wrong':>6} {margin.__name__ + ' yardsticks':>15}")
    total, surprises = Counter(), 0
    for operator, model in models.items():
        for name, tally in run(model, seeds).items():
            print(row(f"{operator}: {name}", tally.verdicts), f"{margin(tally.yardsticks):15.3g}", flush=True)
            for surprise in tally.surprises[:3]:
                print(f"    ! {surprise}")
            total += tally.verdicts
            surprises += len(tally.surprises)
    print(row("all", total))
    return surprises


def row(label: str, counts: Counter[Verdict]) -> str:
    passed, unchecked, wrong = (counts[verdict] for verdict in (Verdict.PASSED, Verdict.UNCHECKED, Verdict.WRONG))
    return f"{label:58} {counts.total():6} {passed:7} {unchecked:9} {wrong:6}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", default="", help="a word in the operator's name")
    options = parser.parse_args()
    torch.set_num_threads(1)
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    models = {name: model for name, model in MODELS.items() if options.only in name}
    alarms = report("Right kernels", run_right, max, models, seeds)
    misses = report("Faulty kernels", run_faulty, min, models, seeds)
    print(f"\nWith a limit of {LIMIT:g} yardsticks: {alarms} false alarms, {misses} faults missed.")
    return int(bool(alarms or misses))


if __name__ == "__main__":
    sys.exit(main())
