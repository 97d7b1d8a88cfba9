"""Plant each fault in its PyPTO kernel, and count how often `kassay bisect` names its line first.

python benchmarks/bisect_pypto.py [--no-edits] [--second] [-v] [WORD ...]

With --no-edits the search has only the checkpoints, as on an NPU. The faults are model-labelled.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from kassay.render.bisect import render_bisection
from kassay.workflows.bisect.stages import SERVICE, bisect_file
from kassay.workflows.check import locating
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.processes.workers import ForkServer

KERNELS = Path(__file__).parents[1] / "plugins/ascend/tests/pypto_kernels"


def variants(folder):
    """The name, the text and the faulty line of each kernel as it is, and with each fault."""
    for kernel, faults in json.loads((folder / "faults.json").read_text()).items():
        text = (folder / f"{kernel}.py").read_text()
        yield f"{kernel}: right", text, None
        for name, (old, new) in faults.items():
            assert text.count(old) == 1, (kernel, name)
            yield f"{kernel}: {name}", text.replace(old, new), text[: text.index(old)].count("\n") + 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--no-edits", action="store_true")
    parser.add_argument("--second", action="store_true", help="the kernels that were written after the search")
    parser.add_argument("-v", action="store_true", help="show each miss")
    options = parser.parse_args()
    if options.no_edits:
        locating._SECONDS = 0.0
    ranks, passes = [], []
    with ForkServer(SERVICE) as server, tempfile.TemporaryDirectory() as folder:
        for name, text, line in variants(KERNELS / "second" if options.second else KERNELS):
            if options.words and not any(word in name for word in options.words):
                continue
            (path := Path(folder, f"op_{len(ranks) + len(passes)}.py")).write_text(text)
            started = time.monotonic()
            result = bisect_file(path, CheckOptions(device="cpu"), server=server)
            lines = [each.line for each in result.findings[0].suspects]
            if line is None:
                passes.append(is_right := bool(result))
            else:
                ranks.append(lines.index(line) + 1 if line in lines and result.exit_code == 5 else 0)
                is_right = ranks[-1] == 1
            runs = max((each.run for each in result.checkpoints), default=0)
            figures = f"{len(result.checkpoints):2} checkpoints {runs:2} runs {time.monotonic() - started:5.1f} s"
            print(f"{'ok  ' if is_right else 'MISS'} {name:52} {result.verdict:7} {figures} {line} {lines}", flush=True)
            if options.v and not is_right:
                print(render_bisection(result).plain)
    print(f"{sum(passes)} of {len(passes)} right kernels pass.")
    print(
        f"Of {len(ranks)} faults, {ranks.count(1)} are named first and {sum(map(bool, ranks))} among the first three."
    )


if __name__ == "__main__":
    main()
