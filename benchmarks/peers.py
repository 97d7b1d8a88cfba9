"""What other ways of testing with no GPU make of the pairs of right and faulty kernels in tests/cases/faults.

A peer runs the declared cases, and `torch.testing.assert_close` compares. ttsem takes part if it is installed.
"""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import torch
from engine import setting
from workloads import ROOT, runtime_on

from kassay.judge.inputs import make_inputs
from kassay.operators.operator_file import load_operator_file

TOLERANCES = {"default": {}, "1e-2": {"atol": 1e-2, "rtol": 1e-2}}


def try_file(peer: str, path: Path) -> None:
    """Print each tolerance at which every case passes."""
    passing, runtime = set(TOLERANCES), runtime_on("cpu")
    with setting(peer, "native"):
        operator = load_operator_file(path)
        for case in operator.make_cases(runtime):
            results = []
            for side in (operator.custom_op, operator.golden):
                torch.manual_seed(0)
                inputs = make_inputs(operator, case, runtime)
                results.append(side(*inputs.args, **inputs.kwargs))
            for name, limits in TOLERANCES.items():
                try:
                    torch.testing.assert_close(*results, **limits)
                except AssertionError:
                    passing.discard(name)
    print(*passing, sep="\n")


def passes(peer: str, path: Path) -> dict[str, bool]:
    """An exception or a crash counts as a rejection."""
    if peer == "kassay":
        command = [sys.executable, "-m", "kassay", "check", path, "--declared-only"]
        return {peer: not subprocess.run(command, capture_output=True).returncode}
    environment = os.environ | {"TRITON_INTERPRET": str(int(peer == "interpreter"))}
    done = subprocess.run([sys.executable, __file__, peer, path], env=environment, capture_output=True, text=True)
    return {f"{peer}, {name}": not done.returncode and name in done.stdout.split() for name in TOLERANCES}


def main() -> None:
    folders = sorted(ROOT.glob("tests/cases/faults/*/"))
    for peer in ("kassay", "interpreter", *["ttsem"] * (importlib.util.find_spec("ttsem") is not None)):
        bad, good = ({each.name: passes(peer, each / name) for each in folders} for name in ("bad.py", "good.py"))
        for way in bad[folders[0].name]:
            missed = [name for name in bad if bad[name][way]]
            alarms = [name for name in good if not good[name][way]]
            print(f"{way}, of {len(folders)} pairs: passes the faults {missed}, and rejects the right {alarms}")


if __name__ == "__main__":
    try_file(sys.argv[1], Path(sys.argv[2])) if sys.argv[1:] else main()
