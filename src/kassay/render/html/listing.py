"""A finding's source, with its suspects ranked and its remarks beside their lines."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from pygments.lexers.python import PythonLexer  # type: ignore[import-untyped]
from pygments.token import Token  # type: ignore[import-untyped]

from kassay.render.excerpts import adjacent, excerpt_at, named_lines, text_at
from kassay.results import Excerpt, Finding, SourceLine, Verdict

_CLASSES = {Token.Comment: "c", Token.String: "s", Token.Number: "n", Token.Keyword: "k", Token.Operator.Word: "k"}
_REACH = 12
"""The lines shown on each side of a fault's. A note has its own alone."""


@dataclass(frozen=True, kw_only=True)
class Line:
    number: int
    tokens: Sequence[tuple[str, str]] | None
    """Each with its class. None if the line was not saved."""
    rank: int
    """Among the suspects, from 1, or 0."""
    remark: str
    follows_gap: bool


@dataclass(frozen=True)
class Listing:
    file: str
    lines: Sequence[Line]

    @property
    def name(self) -> str:
        return Path(self.file).name


def listings(finding: Finding, excerpts: Sequence[Excerpt] | None) -> Iterator[Listing]:
    named, excerpts = named_lines(finding), excerpts or ()
    remarks = {each.line: each.text for each in finding.remarks}
    reach = 0 if finding.verdict is Verdict.PASSED else _REACH
    shown = set(named)
    for line in named:
        if (excerpt := excerpt_at(line, excerpts)) is not None:
            near = (x for x, _ in enumerate(excerpt.lines, excerpt.first) if abs(x - line.line) <= reach)
            shown.update(SourceLine(line.file, number) for number in near)
    for file in dict.fromkeys(line.file for line in named):
        here = sorted(line for line in shown if line.file == file)
        here = _trimmed(here, lambda line: line in named or bool(text_at(line, excerpts)))
        lines = [
            Line(
                number=line.line,
                tokens=_tokens(text_at(line, excerpts)) if excerpt_at(line, excerpts) else None,
                rank=finding.suspects.index(line) + 1 if line in finding.suspects and reach else 0,
                remark=remarks.get(line, ""),
                follows_gap=line > here[0] and SourceLine(file, line.line - 1) not in here,
            )
            for line in here
        ]
        yield Listing(file, lines)


def _trimmed(lines: Sequence[SourceLine], matters: Callable[[SourceLine], bool]) -> list[SourceLine]:
    """Without the blank lines at the ends of each run."""
    kept: list[SourceLine] = []
    for run in adjacent(line.line for line in lines):
        written = [number for number in run if matters(SourceLine(lines[0].file, number))]
        kept += [line for line in lines if written and written[0] <= line.line <= written[-1]]
    return kept


def _tokens(text: str) -> list[tuple[str, str]]:
    classed = (
        (next((name for group, name in _CLASSES.items() if kind in group), ""), word)
        for _, kind, word in PythonLexer().get_tokens_unprocessed(text)
    )
    return [(name, "".join(word for _, word in run)) for name, run in groupby(classed, lambda pair: pair[0])]
