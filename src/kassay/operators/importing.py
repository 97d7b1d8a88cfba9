"""Import a user's Python file by its path. It needs no torch."""

import importlib.util
import sys
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kassay.errors import KassayError, UsageError
from kassay.frames import describe, raised_at


def import_file(path: Path, name: str) -> types.ModuleType:
    make_importable(path.parent)
    return run_module(compile_file(path), path, name, {})


def run_module(code: types.CodeType, path: Path, name: str, known: Mapping[str, object]) -> types.ModuleType:
    """`known` is what the module holds before its code runs."""
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(known, __file__=str(path))
    try:
        exec(code, vars(module))
    except (Exception, SystemExit) as error:
        # A dataclass's __init__ has no file.
        where = next((line for line in raised_at(error) if line.file != "<string>"), path.name)
        cause = str(error) if isinstance(error, KassayError) else describe(error)
        raise UsageError(f"{path.name} cannot be imported. {where} raised {cause}") from error
    return module


def compile_file(path: Path, flags: int = 0) -> Any:
    try:
        return compile(importlib.util.decode_source(path.read_bytes()), path, "exec", flags, dont_inherit=True)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except (SyntaxError, ValueError) as error:
        if isinstance(error, SyntaxError) and error.lineno:
            raise UsageError(f"{path.name}:{error.lineno} has a syntax error.\n{describe(error)}") from error
        raise UsageError(f"{path.name} is not Python source in UTF-8: {error}. Save it as UTF-8.") from error


def make_importable(folder: Path) -> None:
    """Let the file import its neighbours, though a select.py or copy.py among them must not hide Python's own."""
    installed = (index for index, entry in enumerate(sys.path) if entry.endswith(("site-packages", "dist-packages")))
    sys.path.insert(next(installed, len(sys.path)), str(folder))
    sys.path.append(str(Path.cwd()))  # For a package that the user is working on.
