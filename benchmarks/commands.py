"""Whole checks, as a user runs them: start-up beside Python's own, growth with size, and two large cases."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
KASSAY = (sys.executable, "-m", "kassay")
IMPORT = (sys.executable, "-c", "import torch, triton")
OPERATOR = """\
import sys

import torch

sys.path.append({folder!r})
from kernels import WORKLOADS
from operator_api import OperatorCase

DTYPE = torch.{dtype}
custom_op, golden = WORKLOADS[{name!r}].kernel, WORKLOADS[{name!r}].eager


def make_cases(runtime):
    return [OperatorCase(input_shapes={shapes!r})]
"""
WHOLE_SCORES = """
def golden(q, k, v):
    scores = q.float() @ k.float().mT / q.shape[-1] ** 0.5
    hidden = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
    return (scores.masked_fill(hidden, -torch.inf).softmax(-1) @ v.float()).to(q.dtype)
"""
API = """\
import torch, kassay
from kernels import WORKLOADS
kassay.assert_matches(WORKLOADS["softmax"].kernel, WORKLOADS["softmax"].eager, torch.randn(5, 100), declared_only=True)
"""


def run(command: Sequence[object], *, exit_code: int = 0) -> tuple[float, float]:
    """Its seconds, and the GiB of its largest process."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, cwd=Path(__file__).parent)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, *(each.memory_info().rss for each in (process, *process.children(recursive=True))))
        time.sleep(0.03)
    if process.returncode != exit_code:
        sys.exit(f"{command} exited {process.returncode}.")
    return time.perf_counter() - started, peak / 2**30


def check(folder: Path, name: str, dtype: str, shapes: Sequence[tuple[int, ...]], more: str = "") -> list[object]:
    path = folder / f"{name}_{shapes[0][0]}_{len(more)}.py"
    source = OPERATOR.format(folder=str(Path(__file__).parent), name=name, dtype=dtype, shapes=tuple(shapes))
    path.write_text(source + more)
    return [*KASSAY, "check", path]


def start_up(_: Path) -> None:
    softmax, examples = ROOT / "examples/softmax.py", ROOT / "examples"
    collect = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--kassay-operators", softmax)
    commands = {
        "import torch, triton": (IMPORT, 0),
        "kassay --help": ((*KASSAY, "--help"), 0),
        "kassay check": ((*KASSAY, "check", softmax), 0),
        "kassay check --declared-only": ((*KASSAY, "check", softmax, "--declared-only"), 0),
        "kassay check, wrong, with its line": ((*KASSAY, "check", examples / "layer_norm_wrong.py"), 5),
        "kassay equiv": ((*KASSAY, "equiv", softmax), 0),
        "kassay.assert_matches": ((sys.executable, "-c", API), 0),
        "pytest --kassay-operators": ((*collect, softmax), 0),
    }
    rounds = [{name: run(words, exit_code=code)[0] for name, (words, code) in commands.items()} for _ in range(6)][1:]
    times = {name: statistics.median(each[name] for each in rounds) for name in commands}
    for name, seconds in times.items():
        print(f"{name:<40}{seconds:6.2f} s{seconds / times['import torch, triton']:7.2f}x")


def growth(folder: Path) -> None:
    for rows in (2, 2, 200, 2_000, 20_000):  # The first fills the caches.
        seconds, peak = run([*check(folder, "softmax", "float32", [(rows, 1000)]), "--declared-only"])
        print(f"softmax of {rows * 1000:>10,} elements{seconds:9.2f} s{peak:7.2f} GiB")


def large(folder: Path) -> None:
    heads = [(8, 4096, 64)] * 3
    for title, command, code in (
        ("matmul 4096 cubed", check(folder, "matmul", "bfloat16", [(4096, 4096)] * 2), 0),
        ("attention 8x4096x64", check(folder, "attention", "bfloat16", heads), 0),
        ("the same, golden with whole scores", check(folder, "attention", "bfloat16", heads, WHOLE_SCORES), 0),
        ("32x32768x16, refused", check(folder, "attention", "bfloat16", [(32, 2**15, 16)] * 3, WHOLE_SCORES), 3),
    ):
        seconds, peak = run(command, exit_code=code)
        print(f"{title:<40}{seconds:6.0f} s{peak:7.2f} GiB")


def main() -> None:
    parts = {part.__name__: part for part in (start_up, growth, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    with tempfile.TemporaryDirectory() as folder:
        for name in parser.parse_args().only:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
