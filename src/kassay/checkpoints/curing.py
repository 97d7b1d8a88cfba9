"""Settle between suspects by trying small edits, where a run is cheap. The user's files are never touched.

Values cannot tell a step that the golden lacks from a wrong one, nor a right tile from one in the wrong place.
"""

import ast
import linecache
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice, zip_longest
from unittest.mock import patch

from kassay.locate import source
from kassay.locate.edits import KINDRED, Change, edits
from kassay.locate.patching import Inapplicable, Patcher
from kassay.results import Edit, SourceLine

_MOST_LINES = 16
_WORDS = tuple(dict.fromkeys(word for group in KINDRED for word in group))
_FUNCTIONS = (("add", "sub", "mul", "div"), ("gt", "lt", "ge", "le"), ("eq", "ne"))
"""Operators that a language may spell as functions."""
_WAITING = 3
"""On a busy machine, how many times the processor's seconds may pass on the clock."""


class Curing:
    def __init__(self, numbers: Sequence[float], tensors: Collection[str]) -> None:
        """`numbers` are the golden's, and `tensors` the kernel's variables that hold one."""
        self._numbers, self._tensors, self._patcher = numbers, tensors, Patcher()

    @contextmanager
    def applied(self, edit: Edit) -> Iterator[None]:
        """A front end may read a kernel's text instead of running its code."""
        file, lines = edit.line.file, linecache.getlines(edit.line.file).copy()
        lines[edit.line.line - 1] = edit.new + "\n"
        with self._patcher.applied(edit), patch.dict(linecache.cache, {file: (0, None, lines, file)}):
            yield

    def find(
        self, lines: Sequence[SourceLine], later: Collection[SourceLine], passes: Callable[[], bool], seconds: float
    ) -> Edit | None:
        """The `later` lines follow the fault, so adding a number there would only make up for it."""
        deadline, spent = time.monotonic() + _WAITING * seconds, _processor_seconds()
        lines = lines[:_MOST_LINES]
        plain = [self._edits(line, shifts=line == lines[0] or line not in later) for line in lines]
        indices = [self._indices(line) for line in lines]
        factors = [self._factors(line) for line in lines]
        for pending, count in (
            (plain[:1], 12),
            (indices, 8),
            (factors, 4),
            (plain, 8),
            (factors, 16),
            (indices, 16),
            (plain, 24),
        ):
            for edit in chain.from_iterable(islice(each, count) for each in pending):
                if time.monotonic() > deadline or _processor_seconds() - spent >= seconds:
                    return None
                try:
                    with self.applied(edit):
                        if passes():
                            return edit
                except Inapplicable:
                    continue
        return None

    def _indices(self, line: SourceLine) -> Iterator[Edit]:
        """One index or offset in place of another."""
        scalars = [name for name in _variables_before(line) if name not in self._tensors]
        for name in scalars:
            yield from (edit for edit in edits(line, Change("value", name)) if _dropped(edit) & set(scalars))

    def _factors(self, line: SourceLine) -> Iterator[Edit]:
        """Only where a loop carries a value does a kernel rescale it, and may forget to."""
        statement, names = source.statement_at(line), _variables_before(line)
        if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Subscript):
            carried = ast.unparse(statement.targets[0].value)
            for name in (each for each in names if each in self._tensors and each != carried):
                made = edits(line, Change("term", f"* {name}"))
                yield from (edit for edit in made if f"{carried} * {name}" in edit.new)

    def _edits(self, line: SourceLine, *, shifts: bool) -> Iterator[Edit]:
        """One of each kind in turn, since any kind may have dozens."""
        statement = source.statement_at(line)
        if statement is None:
            return
        names = _variables_before(line)
        tensors = [name for name in names if name in self._tensors]
        scalars = [name for name in names if name not in self._tensors]
        nodes = source.own_nodes(statement)
        is_placing = any(isinstance(node, ast.List | ast.Slice | ast.For) for node in nodes)
        target = source.names_in(ast.walk(statement.targets[0])) if isinstance(statement, ast.Assign) else set()

        def made(kind: str, *words: str) -> Iterator[Edit]:
            return chain.from_iterable(edits(line, Change(kind, word)) for word in words or [""])

        def replacing(old: Collection[str], new: Sequence[str]) -> Iterator[Edit]:
            return (edit for name in new for edit in made("value", name) if _dropped(edit) & set(old))

        kinds = [
            chain(made("flip"), _other_functions(line), made("operator", *_WORDS)),
            chain(made("term", *(f"+ {name}" for name in target)) if target else (), made("drop"), made("swap")),
            replacing(tensors, tensors),
            made("literal", "0", "1", "0.0", "1.0", *map(repr, map(float, self._numbers))),
            chain(made("shift", "+1", "-1") if shifts else (), made("scale", "2", "0.5")),
            replacing(["0"], scalars) if is_placing else iter(()),
        ]
        seen = set()
        for edit in filter(None, chain.from_iterable(zip_longest(*kinds))):
            if edit.new not in seen and _keeps_modules(edit, names):
                seen.add(edit.new)
                yield edit


def _other_functions(line: SourceLine) -> Iterator[Edit]:
    text = source.text_of(line)
    for group in _FUNCTIONS:
        for found in re.finditer(rf"(?<=\.)({'|'.join(group)})(?=\()", text):
            for word in (each for each in group if each != found[0]):
                yield Edit(line, text, text[: found.start()] + word + text[found.end() :])


def _dropped(edit: Edit) -> set[str]:
    old, new = (Counter(re.findall(r"\w+", text)) for text in (edit.old, edit.new))
    return set(old - new)


def _keeps_modules(edit: Edit, variables: Sequence[str]) -> bool:
    """An edit that takes a module for a number, or a variable for the module, would only raise."""
    old, new = (set(re.findall(r"\b([A-Za-z_]\w*)\.(\w+)", text)) for text in (edit.old, edit.new))
    modules = {owner for owner, _ in old if owner not in variables}
    members = {member for owner, member in old if owner in modules}
    is_bare = any(re.search(rf"\b{module}\b(?!\.)", edit.new) for module in modules)
    return not is_bare and not any(member in members and owner not in modules for owner, member in new - old)


def _processor_seconds() -> float:
    """An interpreter may run in a child."""
    return sum(os.times()[:4])


def _variables_before(line: SourceLine) -> list[str]:
    """Those that nothing reads come first, as one was most likely meant. Then loops' indices and the latest."""
    if (function := source.function_at(line)) is None:
        return []
    stored = (node for node in ast.walk(function) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    latest = sorted((node for node in stored if node.lineno < line.line), key=lambda node: -node.lineno)
    indices = (each.target for each in source.enclosing(line) if isinstance(each, ast.For))
    nodes = (*(node for each in indices for node in ast.walk(each) if isinstance(node, ast.Name)), *latest)
    names = dict.fromkeys((*(node.id for node in nodes), *(each.arg for each in function.args.args)))
    unused = source.unused_names(function)
    return sorted(names, key=lambda name: name not in unused)


def scalars_feeding(lines: Sequence[SourceLine], taken: Sequence[SourceLine]) -> list[SourceLine]:
    """The assignments that these lines read from and that are none of the ops on `taken`: offsets, bounds, factors."""
    found: list[SourceLine] = []
    for line in chain(lines, found):
        statement = source.statement_at(line)
        for name in sorted(source.names_in(source.own_nodes(statement))) if statement else ():
            earlier = [each for each in source.assignments(name, line)[-1:] if source.function_at(each) is not None]
            found += [each for each in earlier if each not in (*found, *taken, *lines)]
    return found
