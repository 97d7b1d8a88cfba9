"""A result as JSON, for other programs."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from kassay.errors import UsageError
from kassay.render.excerpts import with_sources
from kassay.results import Result

SCHEMA_VERSION = 1


def as_json(result: Result) -> dict[str, Any]:
    fields = asdict(with_sources(result))
    platform = fields.pop("platform") or dict.fromkeys(("executed_on", "device", "target", "versions"))
    return {"schema_version": SCHEMA_VERSION, "verdict": result.verdict, **platform, **fields}


def make_way(path: Path, option: str = "--json") -> None:
    """Fail now if `path` cannot be written, and remove an older result, which a killed run must not leave standing."""
    try:
        if path.is_dir():
            raise UsageError(f"{option} {path} is a folder. Give the name of a file.")
        if _is_replaceable(path):
            path = path.resolve()
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            path.unlink()
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error


def write_json(result: Result, path: Path) -> None:
    write_document(as_json(result), path)


def write_document(document: dict[str, Any], path: Path) -> None:
    text = json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False) + "\n"
    write_whole(path, text.encode(errors="backslashreplace"))


def write_whole(path: Path, data: bytes) -> None:
    """A reader finds the whole file or none."""
    try:
        if not _is_replaceable(path):
            with path.open("ab") as stream:
                stream.write(data)
            return
        path = path.resolve()
        draft = path.with_name(f".{os.getpid()}.kassay.tmp")
        try:
            draft.write_bytes(data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error


def _is_replaceable(path: Path) -> bool:
    """Not a pipe or a device, such as /dev/stdout."""
    return not str(path).startswith(("/dev/std", "/dev/fd/")) and (path.is_file() or not path.exists())
