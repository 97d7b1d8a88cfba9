"""Spoil one op on the device side of each Triton kernel, and count how often `kassay bisect` names its line first.

python benchmarks/bisect_triton.py [--faults N] [--seed N] [-v] [WORD ...]

The device is tests/cases/faulty_device. The op is drawn at random from a kernel's float ops; one whose fault does not
change the verdict is drawn again.
"""

import argparse
import math
import os
import random
import tempfile
import time
from pathlib import Path

import torch

from kassay.devices.cpu import emulating
from kassay.engine.session import EngineOptions
from kassay.judge.inputs import make_inputs
from kassay.numerics.formats import FloatFormat
from kassay.operators.operator_file import load_operator_file
from kassay.render.bisect import render_bisection
from kassay.workflows.bisect.stages import SERVICE, bisect_file
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.processes.workers import ForkServer
from operator_api import RuntimeContext

ROOT = Path(__file__).parents[1]
COMPUTING = (
    "math.",
    "arith.addf",
    "arith.subf",
    "arith.mulf",
    "arith.divf",
    "arith.max",
    "tt.dot",
    "tt.reduce",
    "tt.load",
)


def float_ops(path):
    found = set()

    def note(kernel, arguments):
        for op in kernel.body.walk():
            if op.name.startswith(COMPUTING) and op.line.file == str(path):
                element = op.results[0].type.element
                found.update(
                    [(op.line.line, op.name)] if isinstance(element, FloatFormat) and element.bits >= 16 else []
                )
        return kernel, arguments

    with emulating(EngineOptions(rewrite_launch=note)):
        operator = load_operator_file(path)
        runtime = RuntimeContext(
            rank=0,
            world_size=1,
            local_rank=0,
            device=torch.device("cuda"),
            torch=torch,
            dist=torch.distributed,
            synchronize=torch.cuda.synchronize,
        )
        inputs = make_inputs(operator, operator.make_cases(runtime)[0], runtime)
        operator.custom_op(*inputs.args, **inputs.kwargs)
    return sorted(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--faults", type=int, default=1, help="for each kernel")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-v", action="store_true", help="show each miss")
    options = parser.parse_args()
    device = str(ROOT / "tests/cases/faulty_device")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), device)))
    hits, runs = [], []
    with ForkServer(SERVICE) as server, tempfile.TemporaryDirectory() as folder:
        for kernel in sorted(ROOT.glob("benchmarks/quality/kernels/*/*.py")):
            if options.words and not any(word in kernel.stem for word in options.words):
                continue
            ops, wanted = float_ops(kernel), len(hits) + options.faults
            random.Random(f"{kernel.stem} {options.seed}").shuffle(ops)
            while ops and len(hits) < wanted:
                fault, started = ops.pop(), time.monotonic()
                (path := Path(folder, kernel.name)).write_text(f"{kernel.read_text()}\nFAULT = {fault!r}\n")
                if result := bisect_file(path, CheckOptions(device="faulty"), server=server):
                    continue
                finding = result.findings[0]
                lines = [each.line for each in finding.suspects]
                hits.append(finding.kind == "device-differs" and lines[:1] == [fault[0]])
                runs.append(max((each.run for each in result.checkpoints), default=0))
                size = 1 + max((each.position for each in result.checkpoints), default=0)
                figures = f"{runs[-1]:2} runs (log2 {math.log2(size):.1f}) {time.monotonic() - started:5.1f} s"
                print(f"{'ok  ' if hits[-1] else 'MISS'} {kernel.stem:28} {figures} {fault} {lines}", flush=True)
                if options.v and not hits[-1]:
                    print(render_bisection(result).plain)
    print(f"Of {len(hits)} faults, {sum(hits)} are named first, in {sum(runs) / len(runs):.1f} runs on average.")


if __name__ == "__main__":
    main()
