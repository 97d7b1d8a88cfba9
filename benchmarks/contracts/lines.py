"""How often the line of a planted mistake is the first suspect, and among the first three.

    python benchmarks/contracts/lines.py [STEP [START]] [--show]

It takes every STEP-th mistake from START on. Those that only change the contract's options have no line at fault.
"""

import sys
import tempfile
import time
from pathlib import Path

import torch
from planted import PLANTED, planted_source

from kassay.devices.base import open_device
from kassay.judge.tampering import TorchFunctions
from kassay.locate.source import start_of
from kassay.render.terminal import render
from kassay.results import SourceLine
from kassay.targets import DEFAULT_TARGET
from kassay.workflows.check.contracted import load_operator
from kassay.workflows.check.local import LocalExaminer
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.check.stages import Check

SETTINGS = ("CONTRACT =", "BLOCK", "CHUNK")


class WithoutDiagnosis(LocalExaminer):
    """It has no bearing on the lines."""

    def _diagnosed(self, request):
        return lambda finding: finding


def faulty_lines(kernel, edits):
    """The numbers of the lines that the edits changed, but for those that set options and tiles."""
    right = set(planted_source(kernel, []).splitlines())
    lines = enumerate(planted_source(kernel, edits).splitlines(), 1)
    return [number for number, text in lines if text not in right and not text.startswith(SETTINGS)]


def check(path):
    device, options = open_device("cpu", DEFAULT_TARGET), CheckOptions(device="cpu", declared_only=True)
    with device.activate():
        functions = TorchFunctions()
        examiner = WithoutDiagnosis(load_operator(path), device, options, functions, is_disposable=True)
        return Check(examiner, options).run()


def main(step=1, start=0, *, show):
    torch.set_num_threads(1)
    rows = [(name, kernel, edits) for name, kernel, *edits in PLANTED if name and faulty_lines(kernel, edits)]
    ranks = []
    with tempfile.TemporaryDirectory() as folder:
        for number, (name, kernel, edits) in list(enumerate(rows))[start::step]:
            (path := Path(folder, f"op{number}.py")).write_text(planted_source(kernel, edits), encoding="utf-8")
            started, result = time.process_time(), check(path)
            faulty = {start_of(SourceLine(str(path), line)) for line in faulty_lines(kernel, edits)}
            suspects = enumerate(result.findings[0].suspects[:3], 1)
            ranks.append(next((rank for rank, line in suspects if start_of(line) in faulty), 0))
            seconds = time.process_time() - started
            print(f"{ranks[-1] or '-'} {number:3} {kernel:24} {seconds:5.1f} s  {name}", flush=True)
            if show and ranks[-1] != 1:
                print(f"At fault: {faulty_lines(kernel, edits)}\n{render(result).plain}\n", flush=True)
    print(f"Of {len(ranks)}: first in {ranks.count(1)}, and among three in {sum(map(bool, ranks))}.")


if __name__ == "__main__":
    main(*(int(each) for each in sys.argv[1:] if each != "--show"), show="--show" in sys.argv)
