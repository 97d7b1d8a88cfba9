"""The source that a result points to, kept with it so that it reads the same anywhere and after any edit."""

import linecache
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TypeVar

from kassay.locate.source import function_at
from kassay.results import Excerpt, Finding, Result, SourceLine, Verdict

R = TypeVar("R", bound=Result)

_WIDEST = 300
_REACH, _LEAST_REACH = 30, 1
"""The lines kept on each side of a fault, as far as its function goes, and on each side of any line."""


def with_sources(result: R, may_read: Callable[[str], bool] = os.path.isfile) -> R:
    """A result that has its sources stays as it is."""
    if result.sources is not None:
        return result
    named = [(x, each.verdict is not Verdict.PASSED) for each in result.findings for x in named_lines(each)]
    named += [(each.line, False) for finding in result.findings for each in finding.op_errors]
    named += [(each.line, False) for each in result.checkpoints if each.line is not None]
    files = {line.file for line, _ in named if may_read(line.file)}
    for file in files:
        linecache.checkcache(file)
    wanted: dict[str, set[int]] = defaultdict(set)
    for line, is_fault in named:
        if line.file in files:
            wanted[line.file].update(_around(line, is_fault))
    return replace(result, sources=tuple(each for file in wanted for each in _excerpts(file, wanted[file])))


def named_lines(finding: Finding) -> list[SourceLine]:
    """The likeliest first."""
    edited = [finding.edit.line] if finding.edit else []
    return list(dict.fromkeys((*finding.suspects, *edited, *(each.line for each in finding.remarks))))


def _around(line: SourceLine, is_fault: bool) -> range:
    first, last = line.line - _LEAST_REACH, line.line + _LEAST_REACH
    if is_fault and (function := function_at(line)) is not None:
        first = min(first, max(function.lineno, line.line - _REACH))
        last = max(last, min(function.end_lineno or 0, line.line + _REACH))
    return range(first, last + 1)


def text_at(line: SourceLine, excerpts: Sequence[Excerpt] | None) -> str:
    """With None it is read from its file. A line that is not there is empty."""
    if excerpts is None:
        return linecache.getline(line.file, line.line).rstrip()[:_WIDEST]
    excerpt = excerpt_at(line, excerpts)
    return "" if excerpt is None else excerpt.lines[line.line - excerpt.first]


def excerpt_at(line: SourceLine, excerpts: Sequence[Excerpt]) -> Excerpt | None:
    return next((x for x in excerpts if x.file == line.file and 0 <= line.line - x.first < len(x.lines)), None)


def adjacent(numbers: Iterable[int]) -> Iterator[list[int]]:
    """The runs of numbers that follow each other."""
    for _, pairs in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
        yield [number for _, number in pairs]


def _excerpts(file: str, numbers: set[int]) -> Iterator[Excerpt]:
    for run in adjacent(number for number in numbers if linecache.getline(file, number)):
        yield Excerpt(file, run[0], tuple(text_at(SourceLine(file, number), None) for number in run))
