"""The built-in JIT adapter: give generated code to Autofuse's own compiler, and get `kernel_module.so`."""

import argparse
import importlib
import json
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from kassay_ascend import cann

SOURCES = ("tiling.h", "host_impl.cpp", "device_impl.cpp")


def _compiler() -> Any:
    """The package has one layout in Autofuse's repository, and another in CANN."""
    try:
        compiler = importlib.import_module("autofuse.compiler.python.compile_adapter")
    except ImportError:
        compiler = importlib.import_module("autofuse.compile_adapter")
    # It looks for CANN three folders above itself, where a build from source has none.
    if os.environ.get(cann.HOME) and hasattr(compiler, "ascendc_compile"):
        compiler.ascendc_compile.ASCEND_PATH = os.environ[cann.HOME]
    return compiler


def named_kernel(source: str) -> str:
    """The generator may leave out a kernel's name, in its definition and in its launch."""
    source, count = re.subn(r"(__global__\s+__aicore__\s+void)\s*\(", r"\1 kassay_kernel(", source)
    return re.sub(r"(?m)((?:^|[;{}])[ \t]*)<<<", r"\1kassay_kernel<<<", source) if count else source


def main() -> None:
    parser = argparse.ArgumentParser(prog="kassay-ascend-jit", description=__doc__)
    for name in ("--codegen-dir", "--output", "--profile"):
        parser.add_argument(name, type=Path, required=True)
    for name in ("--rows", "--cols"):
        parser.add_argument(name, type=int, help="not needed: kassay case binds the shape in the source")
    parser.add_argument("--graph-name", default="autofuse")
    parser.add_argument("--soc-version", help="by default, the profile's")
    arguments = parser.parse_args()
    try:
        soc = arguments.soc_version or json.loads(arguments.profile.read_bytes()).get("soc_version")
        tiling, host, device = ((arguments.codegen_dir / name).read_text("utf-8") for name in SOURCES)
        compiler = _compiler()
    except (OSError, ValueError, ImportError) as error:
        sys.exit(f"{parser.prog}: {error}")
    if not soc:
        sys.exit(f"{arguments.profile.name}: soc_version is missing, and the compiler needs it.")
    output = arguments.output.absolute()
    with tempfile.TemporaryDirectory(prefix="jit-") as scratch:
        flags = {"graph_name": arguments.graph_name, "output_file": output, "output_path": scratch, "soc_version": soc}
        flags["force_unknown"] = True  # Or, for a static shape, it imports torch_npu and opens card 0.
        compiler.jit_compile(tiling, host, named_kernel(device), [f"--{name}={value}" for name, value in flags.items()])


if __name__ == "__main__":
    main()
