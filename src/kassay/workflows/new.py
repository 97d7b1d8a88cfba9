"""The starters that `kassay new` hands out: an operator file for each contract, and a few more for attention."""

import ast
from difflib import get_close_matches
from importlib import resources
from pathlib import Path

from kassay.contracts import CONTRACTS
from kassay.errors import UsageError

_FOLDER = resources.files("kassay.contracts") / "starters"


def starters() -> dict[str, str]:
    """What each one is, by its name. Variants follow their contract."""
    files = sorted(each.name.removesuffix(".py") for each in _FOLDER.iterdir() if each.name.endswith(".py"))
    names = [name for contract in CONTRACTS for name in files if f"{name}_".startswith(f"{contract}_")]
    return {name: (ast.get_docstring(ast.parse(source_of(name))) or "").splitlines()[0] for name in names}


def source_of(name: str) -> str:
    return (_FOLDER / f"{name}.py").read_text(encoding="utf-8")


def write_starter(name: str, path: Path) -> None:
    if name not in (known := starters()):
        guess = "".join(f" Did you mean {each}?" for each in get_close_matches(name, known, n=1))
        raise UsageError(f"There is no contract {name!r}.{guess} `kassay new --list` names them.")
    try:
        if path.is_symlink() or path.exists():
            raise UsageError(f"{path} already exists, and is left as it is. Give another name.")
        path.parent.mkdir(parents=True, exist_ok=True)
        stream = path.open("xb")  # It fails if the file has appeared since.
        try:
            with stream:
                stream.write(source_of(name).encode())
        except BaseException:
            path.unlink()
            raise
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
