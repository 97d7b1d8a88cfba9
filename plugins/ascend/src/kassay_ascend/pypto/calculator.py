"""Build the arithmetic of pypto's interpreter, which the wheel ships as C++ source, once for each torch."""

import ctypes
import fcntl
import hashlib
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pypto
import torch

from kassay.plugin.languages import UsageError, cache_folder

_SHOWN_LINES = 8


@cache
def load_calculator() -> None:
    """pypto looks its functions up among the process's global symbols."""
    path = calculator_path()
    if not path.is_file():
        _build(path)
    try:
        ctypes.CDLL(str(path), mode=ctypes.RTLD_GLOBAL)
    except OSError as error:
        raise UsageError(f"{path} cannot be loaded: {error}. Delete it, and it is built again.") from error


def calculator_path() -> Path:
    digest = hashlib.sha256(repr((torch.__version__, _arguments())).encode()).hexdigest()
    return cache_folder().absolute() / f"pypto-calculator-{digest[:16]}.so"


def _arguments() -> list[str]:
    ours, torchs = Path(pypto.__file__).parent / "lib", Path(torch.__file__).parent
    includes = (torchs / "include", torchs / "include/torch/csrc/api/include", ours / "calculator/include")
    return [
        # The work is done in torch's library, so optimising would only lengthen the build.
        *("-O0", "-std=c++17", "-shared", "-fPIC", "-w", "-D__DEVICE__"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(f"-I{folder}" for folder in includes),
        *sorted(map(str, ours.glob("calculator/src/*.cpp"))),
        *(f"-L{folder}" for folder in (ours, torchs / "lib")),
        *("-Wl,--no-as-needed", "-lc_sec", "-ltorch", "-ltorch_cpu", "-lc10"),
    ]


def _build(path: Path) -> None:
    compiler = shutil.which(os.environ.get("CXX") or "g++")
    if compiler is None:
        raise UsageError(
            "With no NPU, PyPTO's interpreter must be built once, and there is no g++. Install it or set CXX."
        )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Of several commands, one builds and the others wait.
            if path.is_file():
                return
            draft = path.with_suffix(".draft")
            built = subprocess.run([compiler, *_arguments(), "-o", draft], capture_output=True, check=False)
            if built.returncode:
                said = "\n".join(built.stderr.decode(errors="replace").splitlines()[-_SHOWN_LINES:])
                raise UsageError(f"{compiler} could not build PyPTO's interpreter:\n{said}")
            draft.replace(path)
    except OSError as error:
        raise UsageError(f"Cannot build {path}: {error.strerror}. KASSAY_CACHE_DIR chooses the folder.") from error
