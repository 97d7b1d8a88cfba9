"""What `kassay equiv` says of right rewrites and of faults.

Run `python benchmarks/rewrites.py [--seed N] [--arithmetic fpsan] [WORD]`. Each pair becomes an operator file whose
custom op and golden are both Triton kernels. All run in this process.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import torch
from rewrite_pairs import FAULTS, REWRITES, Pair

from kassay.devices.base import Device, open_device
from kassay.judge.tampering import TorchFunctions
from kassay.operators.operator_file import load_operator_file
from kassay.targets import DEFAULT_TARGET
from kassay.workflows.check.local import LocalExaminer
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.equiv.payloads import PayloadComparison, PayloadRunner
from kassay.workflows.equiv.service import Service
from kassay.workflows.equiv.stages import Comparison, Equivalence

HEADER = """
import torch
from rewrite_parts import *
from triton.language.extra import libdevice
from operator_api import OperatorCase

DTYPE = torch.float32

def make_cases(runtime):
    return [OperatorCase(((16, {width}), (16, {width})), {{}})]
"""
SIDE = """
@triton.jit
def {name}_kernel(xs, vs, out, scale, WIDTH: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, WIDTH)
    xs, vs = xs + row * WIDTH, vs + row * WIDTH
    x, v = tl.load(xs + i), tl.load(vs + i)
    tl.store(out + row * WIDTH + i, {expression})

def {name}(x, v):
    out = torch.empty_like(x)
    {name}_kernel[(len(x),)](x, v, out, {scale!r}, x.shape[1])
    return out
"""


class InProcess(Service):
    """The worker's service, called directly and on a device that is already active."""

    def __init__(self, path: Path, options: CheckOptions, device: Device) -> None:
        super().__init__((path, options), str)
        self._examiner = LocalExaminer(load_operator_file(path), device, options, TorchFunctions())
        self._outline, self._threads = self._examiner.outline(), 1

    def call(self, method: str, *arguments: object, **_: object) -> object:
        return self._outline if method == "outline" else getattr(self, method)(*arguments)


def answer(pair: Pair, path: Path, options: CheckOptions, device: Device, arithmetic: str) -> Equivalence:
    sides = zip(("golden", "custom_op"), (pair.first, pair.second), pair.scales, strict=True)
    kernels = (SIDE.format(name=name, expression=text, scale=float(scale)) for name, text, scale in sides)
    path.write_text(HEADER.format(width=pair.width) + "".join(kernels))
    setting = [InProcess(path, options, device)], [path], options
    if arithmetic == "wide":
        return Comparison(*setting).run()
    return PayloadComparison(lambda _: PayloadRunner(*setting), *setting).run()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("word", nargs="?", default="", help="run only the pairs whose name has it")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--arithmetic", choices=["wide", "fpsan"], default="wide")
    arguments = parser.parse_args()
    options, device = CheckOptions(seed=arguments.seed), open_device("cpu", DEFAULT_TARGET)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, device.activate():
        for title, pairs, hoped in (("right rewrites", REWRITES, "same"), ("faults", FAULTS, "different")):
            counts = Counter(dict.fromkeys(("same", "undecided", "different"), 0))
            for number, pair in enumerate(each for each in pairs if arguments.word in each.name):
                result = answer(pair, Path(folder, f"{hoped}_{number}.py"), options, device, arguments.arithmetic)
                counts[result.answer] += 1
                if result.answer != hoped or arguments.word:
                    lines = result.findings[0].message.splitlines()
                    reason = lines[result.findings[0].kind == "missing-identity"].strip()
                    print(f"  {result.answer:9} {pair.name}: {reason}")
                if "is blind" in result.findings[0].message:
                    print(f"  payloads are equal for {pair.name}")
                if skipped := [each for each in result.not_checked if each.startswith("values")]:
                    print(f"  left out  {pair.name}: {'; '.join(skipped)}")
            print(f"{counts.total()} {title}: " + ", ".join(f"{count} {word}" for word, count in counts.items()))


if __name__ == "__main__":
    main()
