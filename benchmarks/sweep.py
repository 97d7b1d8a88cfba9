"""The figures of docs/sweep.md: a sweep against a process a file, on Ray with a worker killed, and its memory.

python benchmarks/sweep.py --files 200 --large 2000
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import psutil
from loopback_ray import two_nodes

KASSAY = [sys.executable, "-m", "kassay"]
KERNEL = """import os, time
import torch, triton, triton.language as tl

@triton.jit
def kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < n, other=0.0)
    tl.store(out_ptr + offsets, {formula}, mask={mask})

def custom(x):
    {first}
    x = x.contiguous()
    out = torch.empty_like(x)
    kernel[(triton.cdiv(x.numel(), 64),)](x, out, x.numel(), BLOCK=64)
    return out
"""
OPERATOR = """
from operator_api import OperatorCase
DTYPE, custom_op = torch.float32, custom
def make_cases(runtime):
    return [OperatorCase(((100,),), {{"N": 100}})]
def golden(x):
    return x * {factor}
"""
ANSWER = """
class Model(torch.nn.Module):
    def forward(self, x):
        return x * {factor}
class ModelNew(torch.nn.Module):
    def forward(self, x):
        return custom(x)
n = 100
def get_inputs():
    return [torch.randn(n)]
def get_init_inputs():
    return []
"""
# In each 20 files: the form, what differs from a right one, and the verdict that it must get.
RIGHT = [(OPERATOR, {}, "passed"), (ANSWER, {}, "passed")]
MIX = [
    *RIGHT * 2,
    (OPERATOR, {"first": "os.abort()"}, "error"),
    (ANSWER, {"formula": "x + {factor}"}, "wrong"),
    (OPERATOR, {"first": "time.sleep(1e6)"}, "error"),
    (ANSWER, {"first": "return x * {factor}"}, "wrong"),
    (OPERATOR, {"mask": "None"}, "unsafe"),
    (OPERATOR, {"first": "def"}, "error"),
    *RIGHT * 3,
    (ANSWER, {"first": "raise ValueError"}, "error"),
    (OPERATOR, {"formula": "x / {factor}"}, "wrong"),
    (ANSWER, {"first": "import tilelang"}, "unchecked"),
    (OPERATOR, {"first": "os._exit(0)"}, "error"),
]


def write_files(folder, count):
    """No two kernels are the same, so none is found in a cache."""
    folder.mkdir()
    expected = {}
    for number in range(count):
        form, changes, verdict = MIX[number % len(MIX)]
        parts = {"formula": "x * {factor}", "mask": "offsets < n", "first": "pass"} | changes
        source = KERNEL.format(**parts).replace("{factor}", str(number + 2)) + form.format(factor=number + 2)
        (file := folder / f"file_{number:05}.py").write_text(source)
        expected[str(file)] = verdict
    return expected


def cold(scratch):
    caches = tempfile.mkdtemp(dir=scratch)
    return {**os.environ, "KASSAY_CACHE_DIR": caches, "TRITON_CACHE_DIR": caches}


def one_by_one(files, flags, jobs, scratch):
    environment = cold(scratch)

    def check(file):
        result = Path(scratch, f"{Path(file).stem}.json")
        subprocess.run([*KASSAY, "check", file, "--json", result, *flags], env=environment, capture_output=True)
        return json.loads(result.read_text())["verdict"]

    with ThreadPoolExecutor(jobs) as threads:
        return dict(zip(files, threads.map(check, files), strict=True))


def sweep(folder, flags, scratch, watch):
    output = Path(tempfile.mkdtemp(dir=scratch), "results.jsonl")
    command = psutil.Popen(
        [*KASSAY, "sweep", folder, "--output", output, *flags], env=cold(scratch), stdout=subprocess.DEVNULL
    )
    while command.poll() is None:
        with suppress(psutil.Error, FileNotFoundError):
            watch(command, output)
        time.sleep(0.2)
    records = [json.loads(line) for line in output.read_text().splitlines()]
    assert len({record["file"] for record in records}) == len(records), "A file was judged twice."
    return {record["file"]: record["verdict"] for record in records}


class Peaks(Counter):
    """Of the processes that last as long as the sweep."""

    def __call__(self, command, _):
        for name, process in zip(("command", "fork server"), (command, *command.children()), strict=False):
            self[name] = max(self[name], process.memory_info().rss)

    def __str__(self):
        return ", ".join(f"{name} {size / 2**20:.0f} MiB" for name, size in self.items())


class Killer:
    """Kills one of Ray's workers while it judges, once half the files are done."""

    def __init__(self, count):
        self.half, self.killed = count // 2, 0

    def __call__(self, _, output):
        if not self.killed and output.read_bytes().count(b"\n") >= self.half:
            for process in psutil.Process().children(recursive=True):
                if not self.killed and "ray::judge_on_node" in " ".join(process.cmdline()):
                    process.kill()
                    self.killed += 1


def timed(name, expected, run):
    started, verdicts = time.monotonic(), run()
    seconds = time.monotonic() - started
    differing = {Path(file).name: verdicts.get(file) for file in expected if verdicts.get(file) != expected[file]}
    print(
        f"{name}: {seconds:.1f} s; {len(expected) - len(differing)} of {len(expected)} verdicts as planted", flush=True
    )
    if differing:
        print(f"  others: {differing}")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=200)
    parser.add_argument("--large", type=int, default=2000, help="The files of the second sweep, for its memory.")
    parser.add_argument("--jobs", type=int, default=2, help="For the sweep and for the single runs alike.")
    parser.add_argument("--timeout", default="3", help="What a hang costs.")
    parser.add_argument("--declared-only", action="store_true")
    parser.add_argument("--parts", default="single,ray,memory")
    given = parser.parse_args()
    flags = ["--device", "cpu", "--timeout", given.timeout, *["--declared-only"] * given.declared_only]
    local = [*flags, "--jobs", str(given.jobs)]
    with tempfile.TemporaryDirectory() as scratch:
        expected, peaks = write_files(folder := Path(scratch, "files"), given.files), Peaks()
        swept = timed("sweep", expected, lambda: sweep(folder, local, scratch, peaks))
        print(f"  peak memory: {peaks}")
        if "single" in given.parts:
            single = timed("a process a file", expected, lambda: one_by_one(expected, flags, given.jobs, scratch))
            print(f"  the sweep is {single / swept:.2f} times as fast")
        if "ray" in given.parts:
            killer = Killer(given.files)
            with patch.dict(os.environ, cold(scratch)), two_nodes() as address:
                timed("two Ray nodes", expected, lambda: sweep(folder, [*flags, "--ray", address], scratch, killer))
            print(f"  workers killed: {killer.killed}")
        if "memory" in given.parts:
            expected, peaks = write_files(folder := Path(scratch, "large"), given.large), Peaks()
            timed("large sweep", expected, lambda: sweep(folder, local, scratch, peaks))
            print(f"  peak memory: {peaks}")


if __name__ == "__main__":
    main()
