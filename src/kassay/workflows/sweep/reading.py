"""Read the lines of a sweep back as results, one at a time."""

import os
from collections.abc import Container, Iterator
from dataclasses import replace
from pathlib import Path

from kassay.errors import UsageError
from kassay.results import Result
from kassay.timing.tally import Tally
from kassay.workflows.saved.reopening import finite, revive
from kassay.workflows.sweep.ledger import Record, read_lines


def results_in(path: Path, files: Container[str] | None = None) -> Iterator[tuple[Path, Result]]:
    """Each file, or each of `files`, with its result. That is named for the file, since answers share a problem."""
    for record, result in _revived(path, files):
        file = record["file"]
        yield Path(file), replace(result, operator=min(file, os.path.relpath(file), key=len))


def tally_of(path: Path) -> Tally:
    tally = Tally()
    for record, result in _revived(path, None):
        tally.add({**record, "exit_code": result.exit_code})
    return tally


def _revived(path: Path, files: Container[str] | None) -> Iterator[tuple[Record, Result]]:
    try:
        with path.open("rb") as stream:
            lines = read_lines(stream, path, "Remove that line.", parse_float=finite, parse_constant=finite)
            for number, (_, record) in enumerate(lines, 1):
                if record is None:
                    continue
                place = Path(f"{path}:{number}")
                if not (isinstance(record["file"], str) and record["file"]):
                    raise UsageError(f"{place} is damaged: it names no file.")
                if files is None or record["file"] in files:
                    yield record, revive(record, place)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
