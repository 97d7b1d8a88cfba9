"""Make a step's module: its codegen script, then the JIT."""

import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from kassay.plugin.cases import Assignment, ContractError, Step, Task
from kassay_ascend import cann
from kassay_ascend.jit import SOURCES
from kassay_ascend.processes import run_logged
from kassay_ascend.request import V2, Abi
from kassay_ascend.settings import Code
from kassay_ascend.signatures import bind_shape, module_abi

JIT = "AUTOFUSE_DEVICE_JIT"
MODULE = "kernel_module.so"
_CODEGEN_SECONDS, _JIT_SECONDS, _IMPORT_SECONDS = 120.0, 300.0, 60.0
_WHICH_BUILD = "import pathlib, autofuse.pyautofuse as m; pathlib.Path('origin').write_text(m.__file__, 'utf-8')"


def program_in(variable: str) -> list[str] | None:
    """The command that an environment variable names, or None if it is not set. It is empty if that cannot run."""
    if not (text := os.environ.get(variable)):
        return None
    try:
        name, *words = [text] if os.path.exists(text) else shlex.split(text)
    except ValueError:
        return []
    words = [os.path.abspath(word) if os.path.exists(word) else word for word in words]
    if (found := shutil.which(name)) is not None:
        return [os.path.abspath(found), *words]
    return [sys.executable, os.path.abspath(name), *words] if name.endswith(".py") and os.path.isfile(name) else []


def autofuse_build(environment: Mapping[str, str]) -> dict[str, str | None]:
    """Which Autofuse a codegen script imports: CANN's own, one built from source, or none."""
    with tempfile.TemporaryDirectory(prefix="kassay-") as scratch:
        command = [sys.executable, "-c", _WHICH_BUILD]
        if trouble := run_logged(command, Path(scratch, "log"), _IMPORT_SECONDS, environment):
            return {"origin": "absent", "path": None, "reason": trouble.splitlines()[-1].strip()}
        path = Path(Path(scratch, "origin").read_text("utf-8")).resolve()
    in_cann = cann.HOME in environment and path.is_relative_to(Path(environment[cann.HOME]).resolve())
    return {"origin": "cann" if in_cann else "source", "path": str(path)}


def build(assignment: Assignment, task: Task, step: Step, code: Code, environment: Mapping[str, str]) -> Abi:
    """It leaves the module in the step's folder."""
    if len(shape := task.data.shape) != 2:
        message = f"A codegen script takes --rows and --cols, so the shape cannot be {list(shape)}."
        raise ContractError("selected_shape", message, "codegen")
    case, chip, folder = assignment.options.case, assignment.chip, step.folder
    shared = ["--rows", shape[0], "--cols", shape[1], "--profile", chip.path]
    command = [sys.executable, case / str(code.script), *shared, "--output-dir", folder]
    limit = assignment.options.timeout
    trouble = run_logged(command, folder / "codegen.log", min(_CODEGEN_SECONDS, limit), environment)
    if not trouble and (absent := [name for name in SOURCES if not (folder / name).is_file()]):
        trouble = f"did not write {', '.join(absent)}."
    if trouble:
        raise ContractError("codegen_failed", f"{code.script} {trouble}", "codegen")
    own = program_in(JIT)
    abi = module_abi(folder, step, task.abi or V2, chip.profile.abis, adapts_tiling=own is not None)
    if abi.tiling_arguments == 4:
        bind_shape(folder, shape)
    command = [*(own or [sys.executable, "-m", "kassay_ascend.jit"]), *shared]
    command += ["--codegen-dir", folder, "--output", folder / MODULE, "--graph-name", code.graph]
    trouble = run_logged(command, folder / "jit.log", min(_JIT_SECONDS, limit), environment)
    if trouble or not (folder / MODULE).is_file():
        raise ContractError("jit_failed", f"The JIT for {step.where} {trouble or f'made no {MODULE}.'}", "jit")
    return abi
