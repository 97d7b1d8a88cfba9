"""The comparison rule's margins on real kernels: operator files run on the engine, over many seeds.

Run `python benchmarks/calibration_files.py FILE…`. Only the values of the declared cases are compared.
"""

import argparse
from pathlib import Path

import torch
from calibration import Tally, row

from kassay.devices.cpu import CpuEngine, emulating
from kassay.engine.session import EngineOptions
from kassay.judge.arguments import Snapshot, input_tensors
from kassay.judge.compare import Comparison, compare
from kassay.judge.inputs import make_inputs
from kassay.judge.reference import measure
from kassay.judge.rig import runtime_of
from kassay.operators.model import Operator
from kassay.operators.operator_file import load_operator_file
from kassay.results import Verdict
from kassay.targets import DEFAULT_TARGET
from operator_api import InputBundle

RUNTIME = runtime_of(CpuEngine(DEFAULT_TARGET))


def judge(operator: Operator, inputs: InputBundle) -> Comparison:
    values = Snapshot(inputs)

    def run_golden(mark):
        copy = values.copy()
        mark(list(input_tensors(copy).values()))
        return operator.golden(*copy.args, **copy.kwargs)

    return compare(operator.custom_op(*inputs.args, **inputs.kwargs), measure(run_golden))


def run_file(path: Path, seeds: int) -> Tally:
    tally = Tally()
    with emulating(EngineOptions(checks=False, tf32=False)):
        operator = load_operator_file(path)
        for seed in range(seeds):
            torch.manual_seed(seed)
            for case in operator.make_cases(RUNTIME):
                comparison = judge(operator, make_inputs(operator, case, RUNTIME))
                tally.add(comparison, comparison.verdict is not Verdict.PASSED, f"{dict(case.labels)} seed {seed}")
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(f"{'':58} {'runs':>6} {'passed':>7} {'unchecked':>9} {'wrong':>6} {'min':>9} {'max yardsticks':>15}")
    for path in options.files:
        tally = run_file(path, options.seeds)
        margins = f"{min(tally.yardsticks):9.3g} {max(tally.yardsticks):15.3g}"
        print(row(f"{path.parent.name}/{path.name}", tally.verdicts), margins, flush=True)
        for surprise in tally.surprises[:1]:
            print(f"    ! {surprise}")


if __name__ == "__main__":
    main()
