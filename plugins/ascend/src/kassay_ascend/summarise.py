"""Run CANN's Python exporter. The arguments are its folder, and the folder into which ACL has profiled."""

import importlib
import sys
from argparse import Namespace
from pathlib import Path


def main() -> None:
    analysis, collected = sys.argv[1:]
    if not (profiles := sorted(Path(collected).glob("PROF_*"))):
        sys.exit(f"The profiler left no PROF_ folder in {collected}.")
    sys.path.insert(0, analysis)
    exporter = importlib.import_module("msinterface.msprof_export")
    settings = {"export_format": "csv", "clear_mode": False, "model_id": 0, "iteration_id": 0, "iteration_count": 1}
    for profile in profiles:
        exporter.ExportCommand("summary", Namespace(collection_path=str(profile), **settings)).process()


if __name__ == "__main__":
    main()
