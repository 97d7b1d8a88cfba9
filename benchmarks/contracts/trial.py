"""Check every starter, and every planted mistake of planted.py. It exits 1 if one is not as it should be.

    python benchmarks/contracts/trial.py starters|mistakes [WORD…]

A word picks those whose name or kernel holds it.
"""

import sys
import tempfile
import time
from pathlib import Path

from planted import PLANTED, planted_source

from kassay.render.terminal import render
from kassay.results import Verdict
from kassay.workflows.check import check_file
from kassay.workflows.isolated import SERVICE
from kassay.workflows.options import CheckOptions
from kassay.workflows.starting import starters
from kassay.workflows.workers import ForkServer


def main(part, *words):
    right = [*starters(), *sorted(path.stem for path in (Path(__file__).parent / "kernels").glob("*.py"))]
    rows = {"starters": [("", kernel) for kernel in right], "mistakes": PLANTED}[part]
    rows = [row for row in rows if not words or any(word in f"{row[0]} {row[1]}" for word in words)]
    good = []
    with tempfile.TemporaryDirectory() as folder, ForkServer(SERVICE) as server:
        for expected, kernel, *edits in rows:
            (path := Path(folder, "op.py")).write_text(planted_source(kernel, edits), encoding="utf-8")
            started = time.monotonic()
            result = check_file(path, CheckOptions(device="cpu", declared_only=bool(edits)), server=server)
            named = {name for finding in result.findings for name in finding.mistakes}
            is_judged_rightly = result.exit_code == 5 if edits else result.verdict is Verdict.PASSED
            is_good = is_judged_rightly and named == set((expected or "").split())
            good += [expected] * is_good
            outcome = f"{result.verdict:8} {len(result.cases):3} cases {time.monotonic() - started:5.1f} s"
            print(f"{'ok ' if is_good else 'BAD'} {kernel:24} {outcome}  {' '.join(sorted(named))}", flush=True)
            if not is_good:
                print(f"    Expected {expected}.\n{render(result).plain[:600]}", flush=True)
    names = {name for each in good for name in (each or "").split()}
    print(f"{len(good)} of {len(rows)} as they should be.", end=" ")
    print(f"{sum(map(bool, good))} named, with {len(names)} names; {good.count(None)} rightly left unnamed.")
    return len(good) < len(rows)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
