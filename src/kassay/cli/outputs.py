"""All that a command gives out: its text, its files, its annotations and its exit code.

with Outputs([file], seed=seed, json=json, html=html, junit=junit) as outputs:
    result = ...
    outputs.finish(result, render(result))
"""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any, NoReturn, Self

import typer
from rich.console import Console
from rich.text import Text

from kassay.errors import UsageError
from kassay.render import github
from kassay.render.excerpts import with_sources
from kassay.render.json_file import make_way, write_json, write_whole
from kassay.results import Finding, Result, Verdict

Writer = Callable[[Any, Path], object]
Words = Mapping[Verdict, str]
"""A command's own names for the verdicts."""


@dataclass(frozen=True)
class Outputs:
    """Entering it clears the way for each file. If the block raises `UsageError`, every file says so."""

    inputs: Sequence[Path]
    """What no file may overwrite. The first names the result of an invalid run."""
    seed: int = 0
    json: Path | None = None
    html: Path | None = None
    junit: Path | None = None
    own: Mapping[str, tuple[Path | None, Writer]] = field(default_factory=dict)
    """The command's further files, by their options."""
    kind: Callable[..., Result] = Result
    """Makes the result of an invalid run."""
    noun: str = "the operator file"
    """What an input is."""

    def __enter__(self) -> Self:
        reserve({option: path for option, (path, _) in self._files(None).items()}, self.inputs, self.noun)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, UsageError) and not isinstance(error, _Unwritten):
            finding = Finding(kind="invalid", verdict=Verdict.ERROR, message=str(error))
            name = self.inputs[0].stem if self.inputs else "kassay"
            result = self.kind(operator=name, platform=None, seed=self.seed, findings=(finding,))
            with suppress(_Unwritten):  # The first error is the one to report.
                self.deliver(result, None)

    def finish(self, result: Result, text: Text, words: Words | None = None) -> NoReturn:
        self.deliver(result, text, words)
        raise typer.Exit(result.exit_code)

    def deliver(self, result: Result, text: Text | None, words: Words | None = None) -> None:
        """A file that cannot be written costs neither the other files nor the text."""
        result, troubles = with_sources(result), []
        for path, write in self._files(words).values():
            try:
                if path is not None:
                    write(result, path)
            except UsageError as error:
                troubles.append(str(error))
        if text is not None:
            show(text)
        if github.is_running():
            for line in github.annotations(result, next(reversed(self.inputs), None), words):
                print(line)
        if troubles:
            raise _Unwritten(" ".join(troubles))

    def _files(self, words: Words | None) -> dict[str, tuple[Path | None, Writer]]:
        return {
            **self.own,
            "--json": (self.json, write_json),
            "--html": (self.html, lambda result, path: write_html([result], path, words)),
            "--junit": (self.junit, lambda result, path: write_junit([result], path, words)),
        }


class _Unwritten(UsageError):
    """A file could not be written. The others hold the real result, and must keep it."""


def reserve(given: Mapping[str, Path | None], inputs: Sequence[Path], noun: str) -> None:
    """Refuse paths that would destroy something, and only then remove the older results that are there."""
    paths = {option: path for option, path in given.items() if path is not None}
    for first, second in combinations(paths, 2):
        if _is_same(paths[first], paths[second]):
            raise UsageError(f"{first} and {second} name the same file.")
    for option, path in paths.items():
        if any(_is_same(path, each) for each in inputs):
            raise UsageError(f"{option} {path} would overwrite {noun}.")
        if path.suffix == ".py":  # As in `equiv --html a.py b.py`, where the option has taken an argument.
            raise UsageError(f"{option} {path} would overwrite Python source. Give {option} the name of a new file.")
    for option, path in paths.items():
        make_way(path, option)


def show(text: Text) -> None:
    before, after = github.guards(text.plain)
    print(before, end="")
    Console().print(text, soft_wrap=True)
    print(after, end="")


def write_html(results: Sequence[Result], path: Path, words: Words | None = None) -> None:
    from kassay.render.html.page import page  # It loads jinja2.

    write_whole(path, page(results, words).encode())


def write_junit(results: Sequence[Result], path: Path, words: Words | None = None) -> None:
    from kassay.render.junit import junit

    write_whole(path, junit(results, words))


def _is_same(first: Path, second: Path) -> bool:
    """Also by a link, or by another spelling on a disk that ignores case."""
    try:
        return first.samefile(second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)
