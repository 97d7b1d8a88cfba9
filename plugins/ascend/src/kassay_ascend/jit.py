"""The built-in JIT adapter: give generated code to Autofuse's own compiler, and get `kernel_module.so`."""

import argparse
import importlib
import json
import sys
import tempfile
from pathlib import Path

SOURCES = ("tiling.h", "host_impl.cpp", "device_impl.cpp")


def main() -> None:
    parser = argparse.ArgumentParser(prog="kassay-ascend-jit", description=__doc__)
    for name in ("--codegen-dir", "--output", "--profile"):
        parser.add_argument(name, type=Path, required=True)
    for name in ("--rows", "--cols"):
        parser.add_argument(name, type=int, help="not needed: the runner passes the shape to the tiling function")
    parser.add_argument("--graph-name", default="autofuse")
    parser.add_argument("--soc-version", help="by default, the profile's")
    arguments = parser.parse_args()
    try:
        soc = arguments.soc_version or json.loads(arguments.profile.read_bytes()).get("soc_version")
        sources = [(arguments.codegen_dir / name).read_text("utf-8") for name in SOURCES]
        compiler = importlib.import_module("autofuse.compile_adapter")
    except (OSError, ValueError, ImportError) as error:
        sys.exit(f"{parser.prog}: {error}")
    if not soc:
        sys.exit(f"{arguments.profile.name}: soc_version is missing, and the compiler needs it.")
    output = arguments.output.absolute()
    with tempfile.TemporaryDirectory(prefix="jit-") as scratch:
        flags = {"graph_name": arguments.graph_name, "output_file": output, "output_path": scratch, "soc_version": soc}
        compiler.jit_compile(*sources, [f"--{name}={value}" for name, value in flags.items()])


if __name__ == "__main__":
    main()
