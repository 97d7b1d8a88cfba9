"""How long the search for the line takes on each faulty sample: `python benchmarks/locating.py`. Caches start empty."""

import json
import os
import tempfile
import time
from pathlib import Path

from kassay.workflows.check.isolated import SERVICE
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.check.stages import check_file
from kassay.workflows.processes.workers import ForkServer

FAULTS = Path(__file__).resolve().parents[1] / "tests" / "cases" / "faults"


def report(folder: Path, server: ForkServer) -> None:
    starts: dict[str, float] = {}
    result = check_file(
        folder / "bad.py",
        CheckOptions(device="cpu"),
        server=server,
        progress=lambda stage: starts.setdefault(stage, time.monotonic()),
    )
    seconds = (now := time.monotonic()) - starts.get("Looking for the line", now)
    lines = json.loads((folder / "truth.json").read_text())["lines"]
    rank = next((n for n, each in enumerate(result.findings[0].suspects, 1) if each.line in lines), None)
    print(f"{folder.name:28}{result.verdict:9} rank {rank}  {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(KASSAY_CACHE_DIR=cache, TRITON_CACHE_DIR=cache)
        with ForkServer(SERVICE) as forks:
            for each in sorted(FAULTS.iterdir()):
                report(each, forks)
