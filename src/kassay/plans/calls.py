"""What every call into a plan needs: the user's line, checked arguments, and findings that point at that line."""

import operator
import reprlib
import sys
from collections.abc import Callable, Container
from functools import cache
from typing import Any, TypeVar

from kassay.errors import CaseFailed, UsageError
from kassay.frames import describe, is_ours, raised_at
from kassay.results import Finding, SourceLine, Verdict

_Kind = TypeVar("_Kind")
_source_line = cache(SourceLine)


def here() -> SourceLine:
    """The nearest calling line that is not kassay's. A plan may call this a million times."""
    frame = sys._getframe(1)
    while frame.f_back is not None and is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    return _source_line(frame.f_code.co_filename, frame.f_lineno)


def misuse(problem: str) -> UsageError:
    return UsageError(f"{here()}: {problem}")


def whole(value: Any, what: str, least: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        hint = " Divide with //." * isinstance(value, float)
        raise misuse(f"{what} must be an integer, not {reprlib.repr(value)}.{hint}") from None
    if least is not None and not least <= number < 2**63:
        raise misuse(f"{what} must be {f'{least} or more' if number < least else 'under 2**63'}, not {number}.")
    return number


def given(value: object, kind: type[_Kind], wanted: str) -> _Kind:
    if not isinstance(value, kind):
        raise misuse(f"this needs {wanted}, not {reprlib.repr(value)}.")
    return value


def new_name(name: object, taken: Container[str], noun: str) -> str:
    text = given(name, str, f"the {noun}'s name first")
    if text in taken:
        raise misuse(f"another {noun} has the name {text!r}.")
    return text


def finding(kind: str, verdict: Verdict, message: str, *lines: SourceLine) -> Finding:
    return Finding(kind=kind, verdict=verdict, message=message, suspects=tuple(dict.fromkeys(lines)))


def too_large(excess: str, line: SourceLine) -> CaseFailed:
    return CaseFailed(finding("too-large", Verdict.UNCHECKED, f"{excess} Check a smaller case.", line), "plan")


def stop_of(function: Callable[..., object], *arguments: object) -> Finding | None:
    """Call the user's code, and say what stopped it."""
    try:
        function(*arguments)
    except CaseFailed as failure:
        return failure.finding
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        return finding("exception", Verdict.ERROR, f"The plan raised {describe(error)}", *raised_at(error))
    return None


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
