"""Check every starter, or every planted mistake of planted.py. It exits 1 if one is not as it should be.

    python benchmarks/contracts/trial.py starters|mistakes [WORD…]

A word picks those whose name or kernel holds it. Times are of the processor, without the import of torch.
"""

import sys
import tempfile
import time
from pathlib import Path

import torch
from planted import PLANTED, planted_source

from kassay.devices.base import open_device
from kassay.judge.tampering import TorchFunctions
from kassay.render.terminal import render
from kassay.results import Verdict
from kassay.targets import DEFAULT_TARGET
from kassay.workflows.check.contracted import load_operator
from kassay.workflows.check.local import LocalExaminer
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.check.stages import Check
from kassay.workflows.new import starters


class WithoutLines(LocalExaminer):
    """The search for the line takes longer than all the rest, and has no bearing on a diagnosis."""

    def _explained(self, finding, inquest):
        return finding


def check(path, options):
    device = open_device("cpu", DEFAULT_TARGET)
    with device.activate():
        functions = TorchFunctions()
        return Check(WithoutLines(load_operator(path), device, options, functions), options).run()


def main(part, *words):
    torch.set_num_threads(1)
    right = [*starters(), *sorted(path.stem for path in (Path(__file__).parent / "kernels").glob("*.py"))]
    rows = {"starters": [("", kernel) for kernel in right], "mistakes": PLANTED}[part]
    rows = [row for row in rows if not words or any(word in f"{row[0]} {row[1]}" for word in words)]
    good = []
    with tempfile.TemporaryDirectory() as folder:
        for number, (expected, kernel, *edits) in enumerate(rows):
            (path := Path(folder, f"op{number}.py")).write_text(planted_source(kernel, edits), encoding="utf-8")
            started = time.process_time()
            result = check(path, CheckOptions(device="cpu", declared_only=bool(edits)))
            named = {name for finding in result.findings for name in finding.mistakes}
            is_judged_rightly = result.exit_code == 5 if edits else result.verdict is Verdict.PASSED
            is_good = is_judged_rightly and named == set((expected or "").split())
            good += [expected] * is_good
            outcome = f"{result.verdict:8} {len(result.cases):3} cases {time.process_time() - started:5.1f} s"
            print(f"{'ok ' if is_good else 'BAD'} {kernel:24} {outcome}  {' '.join(sorted(named))}", flush=True)
            if not is_good:
                print(f"    Expected {expected}.\n{render(result).plain[:600]}", flush=True)
    names = {name for each in good for name in (each or "").split()}
    print(f"{len(good)} of {len(rows)} as they should be.", end=" ")
    print(f"{sum(map(bool, good))} named, with {len(names)} names; {good.count(None)} rightly left unnamed.")
    return len(good) < len(rows)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
