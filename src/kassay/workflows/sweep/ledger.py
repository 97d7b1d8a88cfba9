"""The results of a sweep as JSON Lines: one line for each file, on the disk before the next is taken."""

import fcntl
import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self

from kassay.errors import UsageError

Record = dict[str, Any]

_OPENING = b'{"key": '
_FIELDS = {"key", "file", "verdict", "findings"}


def read_lines(stream: IO[bytes], path: Path, remedy: str, **options: Any) -> Iterator[tuple[bytes, Record | None]]:
    """All but a last line that a kill cut short. A blank one has no record. `options` are those of `json.loads`."""
    for number, line in enumerate(stream, 1):
        record = _record(line, **options)
        is_cut = not line.endswith(b"\n") and _OPENING.startswith(line.rstrip(b"\0")[: len(_OPENING)])
        if record is None and is_cut:
            return
        if line.strip() and not (isinstance(record, dict) and record.keys() >= _FIELDS):
            raise UsageError(
                f"Line {number} of {path} is not a result of a sweep, so the file was left as it is. {remedy}"
            )
        yield line, record


def is_ledger(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as stream:
                first = _record(next(filter(bytes.strip, stream), b""))
                return isinstance(first, dict) and first.keys() >= _FIELDS
    return False


def _record(line: bytes, **options: Any) -> Any:
    try:
        return json.loads(line, **options)
    except (ValueError, RecursionError):
        return None


class Ledger:
    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_file():
            raise UsageError(f"--output {path} is not a file. A sweep reads its results back to resume.")
        self.path = path.resolve()
        self.superseded = self.path.with_name(f"{self.path.name}.old")

    def __enter__(self) -> Self:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._stream = self._locked(self.path, "a+b")
        except OSError as error:
            raise UsageError(f"Cannot write {self.path}: {error.strerror}.") from error
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.close()

    def resume(self, stands: Callable[[Record], bool]) -> int:
        """Drop a last line that a kill cut short, and move those that no longer stand aside. Gives their number."""
        stale, end = set(), 0
        self._stream.seek(0)
        for line, record in read_lines(self._stream, self.path, "Remove that line, or give another --output."):
            if record is not None and not stands(record):
                stale.add(end)
            end += len(line)
        self._stream.truncate(end)
        if end and os.pread(self._stream.fileno(), 1, end - 1) != b"\n":
            self._write(self._stream, b"\n")
        if stale:
            self._set_aside(stale)
        return len(stale)

    def add(self, record: Record) -> None:
        """Its first field is `key`, by which a line that was cut short is known."""
        line = json.dumps(record, ensure_ascii=False, allow_nan=False).encode(errors="backslashreplace")
        self._write(self._stream, line + b"\n")

    def _set_aside(self, offsets: set[int]) -> None:
        draft = self.path.with_name(f".{self.path.name}.tmp")
        try:
            kept, offset = self._locked(draft, "a+b"), 0
            kept.truncate(0)
            with self.superseded.open("ab") as old:
                self._stream.seek(0)
                for line in self._stream:
                    (old if offset in offsets else kept).write(line)
                    offset += len(line)
                for stream in (old, kept):
                    self._write(stream, b"")
            draft.replace(self.path)
        except OSError as error:
            raise UsageError(f"Cannot write beside {self.path}: {error.strerror}.") from error
        self._stream.close()
        self._stream = kept

    def _write(self, stream: IO[bytes], data: bytes) -> None:
        try:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        except OSError as error:
            raise UsageError(f"Cannot write {self.path}: {error.strerror}. Run the command again to resume.") from error

    def _locked(self, path: Path, mode: str) -> IO[bytes]:
        stream = path.open(mode)
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            stream.close()
            raise UsageError(f"Another sweep is writing {self.path}. Wait for it, or give another --output.") from None
        return stream
