"""Tell the user's frames from kassay's and the libraries', and put an exception in the user's terms."""

import linecache
import re
import sysconfig
import traceback
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pathlib import Path

from kassay.guests import guest_folders, triton_folder
from kassay.results import SourceLine

_OURS = tuple(Path(__file__).parent.with_name(package) for package in ("kassay", "operator_api"))
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_MESSAGE_LIMIT = 2000
_DUMPED = re.compile(rb'^  File "(.+)", line (\d+) in ', re.MULTILINE)


@cache
def is_ours(file: str) -> bool:
    return any(Path(file).is_relative_to(package) for package in (*_OURS, *guest_folders()))


@cache
def is_users(file: str) -> bool:
    """Whether a file is neither kassay's, Python's nor an installed library's."""
    path = Path(file)
    installed = {"site-packages", "dist-packages"} & set(path.parts) or triton_folder() in path.parents
    standard = file.startswith("<frozen") or path.is_relative_to(_STANDARD_LIBRARY)
    return not (is_ours(file) or installed or standard)


def users_lines(innermost_first: Iterable[SourceLine]) -> tuple[SourceLine, ...]:
    return tuple(dict.fromkeys(line for line in innermost_first if is_users(line.file)))[:3]


def calling_lines() -> tuple[SourceLine, ...]:
    """The user's lines that led here, the innermost first."""
    return users_lines(SourceLine(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None))


def raised_at(error: BaseException) -> tuple[SourceLine, ...]:
    """The user's lines that an exception passed through, the innermost first."""
    frames = reversed(traceback.extract_tb(error.__traceback__))
    lines = users_lines(SourceLine(frame.filename, frame.lineno or 0) for frame in frames)
    return users_lines((*_refused_lines(error, {line.file for line in lines}), *lines))


def _refused_lines(error: BaseException | None, files: Collection[str]) -> Iterator[SourceLine]:
    """A compiler's error holds the kernel's text and a line within it, but not where that text stands."""
    if error is None:
        return
    yield from _refused_lines(error.__cause__, files)
    text, number = getattr(error, "src", None), getattr(getattr(error, "node", None), "lineno", None)
    if isinstance(text, str) and number:
        wanted = [line.strip() for line in text.splitlines()]
        for file in files:
            lines = [line.strip() for line in linecache.getlines(file)]
            starts = (start for start in range(len(lines)) if lines[start : start + len(wanted)] == wanted)
            yield from (SourceLine(file, start + number) for start in starts)


def lines_in_dump(dump: bytes) -> tuple[SourceLine, ...]:
    """The user's lines in the stacks that `faulthandler` wrote."""
    return users_lines(SourceLine(file.decode("unicode_escape"), int(line)) for file, line in _DUMPED.findall(dump))


def waits_for_ranks(dump: bytes) -> bool:
    """Whether the main thread, which `faulthandler` writes last, is in a collective call."""
    for file, line in _DUMPED.findall(dump.rpartition(b"(most recent call first)")[2]):
        name = file.decode("unicode_escape")
        if "/torch/distributed/" in name or (is_ours(name) and name.endswith("team.py")):
            return True
        if ".wait(" in linecache.getline(name, int(line)) and (is_users(name) or is_ours(name)):
            return True
        if is_users(name):
            break
    return False


def describe(error: BaseException) -> str:
    """An exception's type and message, and those of its cause."""
    text = "".join(traceback.format_exception_only(error)).strip()
    if len(text) > _MESSAGE_LIMIT:
        text = f"{text[: _MESSAGE_LIMIT // 2]} … {text[-_MESSAGE_LIMIT // 2 :]}"
    if error.__cause__ is not None and str(error.__cause__) not in text:
        text += f"\nCaused by {describe(error.__cause__)}"
    return text
