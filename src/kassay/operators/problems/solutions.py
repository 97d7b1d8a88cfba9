"""Put the code that a definition and a solution hold into files, which Triton and the reports need, and import it."""

import hashlib
import inspect
import os
import sys
import tempfile
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kassay.cases.reading import read_json, validated
from kassay.engine.runtime.machine import cache_folder
from kassay.errors import UsageError
from kassay.operators.importing import import_file, make_importable
from kassay.operators.problems.constants import Source, literals_of, mentions
from kassay.operators.problems.files import INVALID
from kassay.operators.problems.languages import require_runnable
from kassay.operators.problems.problem import Setting, refuse
from kassay.operators.problems.schema import Definition, Solution
from kassay.operators.problems.shrinking import Literals

_PACKAGE = "kassay_solution"
_PLAIN = {"python", "pytorch"}
_NEVER_BUILT = {"cpp", "cuda", "cuda_cpp", "cutlass", "cudnn", "cublas"}


@dataclass(frozen=True, kw_only=True)
class Entry:
    function: Callable[..., Any]
    takes_outputs: bool
    literals: Literals
    promises_kernel: bool
    defines_kernel: bool
    languages: list[str]


def load_entry(path: Path, definition: Definition, setting: Setting) -> Entry:
    """`path` is a solution, or a Python file with a function `run`."""
    solution, declared = None, set[str]()
    root, file, function, sources = path.parent, path.name, "run", [path]
    if path.suffix != ".py":
        solution = validated(Solution, read_json(path, INVALID), path.name, INVALID)
        if solution.definition != definition.name:
            raise UsageError(f"{path.name} is a solution of {solution.definition}, not of {definition.name}.")
        declared = {each.lower() for each in (solution.spec.language, *solution.spec.languages) if each}
        file, function = solution.entry
        _require_language(declared, file, setting)
        root = place({each.path: _content(path, each.path, each.content) for each in solution.sources}, path.parent)
        sources = [root / each.path for each in solution.sources if each.path.endswith(".py")]
    trees = [Source(source).tree for source in sources]
    languages = require_runnable(trees, setting) or sorted(declared - _PLAIN - {"triton"})
    package = sys.modules[_PACKAGE] = types.ModuleType(_PACKAGE)
    package.__path__ = [str(root)]
    make_importable(root)
    run = vars(import_file(root / file, ".".join((_PACKAGE, *Path(file).with_suffix("").parts)))).get(function)
    if not callable(run):
        raise UsageError(f"{file} defines no function {function}, which is the entry point of {path.name}.")
    counts = {False: len(definition.inputs), True: len(definition.inputs) + len(definition.outputs)}
    takes_outputs = not _takes(run, counts[False]) if solution is None else solution.spec.destination_passing_style
    if not _takes(run, counts[takes_outputs]):
        wanted = ", ".join((*definition.inputs, *(definition.outputs if takes_outputs else ())))
        hint = f" Set destination_passing_style to {str(not takes_outputs).lower()}."
        raise UsageError(f"{function} in {file} must take ({wanted})." + hint * _takes(run, counts[not takes_outputs]))
    return Entry(
        function=run,
        takes_outputs=takes_outputs,
        literals=literals_of(trees),
        promises_kernel=not (declared and declared <= _PLAIN),
        defines_kernel=mentions(trees, "jit"),
        languages=languages,
    )


def _require_language(declared: set[str], entry: str, setting: Setting) -> None:
    foreign = " and ".join(sorted(declared - _PLAIN - {"triton"}))
    if declared & _NEVER_BUILT or not entry.endswith(".py"):
        refuse(
            "unsupported", f"The solution is in {foreign or entry}, and kassay does not build C++ or CUDA solutions."
        )
    if foreign and setting.emulated:
        refuse("unsupported", f"The solution is in {foreign}, and the CPU engine runs only Triton. Check it on a GPU.")


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


def _content(solution: Path, name: str, content: str | None) -> bytes:
    if content is not None:
        return content.encode(errors="replace")
    file = solution.parent / name
    if not (file.is_file() and file.resolve().is_relative_to(solution.parent.resolve())):
        raise UsageError(f"{solution.name} gives no content for {name}, and there is no such file in its folder.")
    return file.read_bytes()


def place(files: Mapping[str, bytes], beside: Path) -> Path:
    """A folder that holds `files`: `beside` if they are there already, or else one in the cache, named by a hash."""

    def differing(folder: Path) -> list[str]:
        return [
            name
            for name, data in files.items()
            if not (folder / name).is_file() or (folder / name).read_bytes() != data
        ]

    folder = cache_folder() / "sources" / hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:24]
    try:
        if not differing(beside):
            return beside
        for name in differing(folder):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
                draft.write(files[name])
            os.replace(draft.name, folder / name)
    except OSError as error:
        raise UsageError(f"Cannot write the sources to {folder}: {error.strerror}. Set KASSAY_CACHE_DIR.") from error
    return folder
