"""Settle between suspects by trying small edits, where a run is cheap. The user's files are never touched.

Values cannot tell a step that the golden lacks from a wrong one, nor a right tile from one in the wrong place.
"""

import ast
import linecache
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice, zip_longest
from unittest.mock import patch

from kassay.locate import source
from kassay.locate.edits import KINDRED, Change, edits
from kassay.locate.patching import Inapplicable, Patcher
from kassay.results import Edit, SourceLine

_ROUNDS = (24, 12, 24, 60)
"""How many edits the first line gets alone, and then each line in turn."""
_MOST_LINES = 16
_WAITING = 4
"""On a busy machine, how many times the processor's seconds may pass on the clock."""


class Curing:
    def __init__(self, numbers: Sequence[float]) -> None:
        """`numbers` are the golden's."""
        self._numbers, self._patcher = numbers, Patcher()

    @contextmanager
    def applied(self, edit: Edit) -> Iterator[None]:
        """A front end may read a kernel's text instead of running its code."""
        file, lines = edit.line.file, linecache.getlines(edit.line.file).copy()
        lines[edit.line.line - 1] = edit.new + "\n"
        with self._patcher.applied(edit), patch.dict(linecache.cache, {file: (0, None, lines, file)}):
            yield

    def find(self, lines: Sequence[SourceLine], passes: Callable[[], bool], seconds: float) -> Edit | None:
        deadline, spent = time.monotonic() + _WAITING * seconds, _processor_seconds()
        pending = [self._edits(line) for line in lines[:_MOST_LINES]]
        for number, count in enumerate(_ROUNDS):
            for edit in chain.from_iterable(islice(each, count) for each in (pending if number else pending[:1])):
                if time.monotonic() > deadline or _processor_seconds() - spent >= seconds:
                    return None
                try:
                    with self.applied(edit):
                        if passes():
                            return edit
                except Inapplicable:
                    continue
        return None

    def _edits(self, line: SourceLine) -> Iterator[Edit]:
        """One of each kind in turn, since any kind may have dozens."""
        statement = source.statement_at(line)
        if statement is None:
            return
        words = dict.fromkeys(word for group in KINDRED for word in group)
        names = _variables_before(line)
        own = source.names_in(source.own_nodes(statement))
        names.sort(key=lambda name: name not in own - source.names_in(ast.walk(getattr(statement, "value", statement))))
        kinds = [
            [Change("flip"), Change("swap"), Change("accumulate", "+")],
            [Change("operator", word) for word in words],
            [Change("drop")],
            [Change("value", name) for name in names],
            [Change("literal", each) for each in ("0", "1", "0.0", "1.0", *map(repr, map(float, self._numbers)))],
            [Change("shift", "+1"), Change("shift", "-1"), Change("scale", "2"), Change("scale", "0.5")],
            [Change("term", f"{sign} {name}") for name in names for sign in ("*+" if name in own else "*")],
        ]
        made = [chain.from_iterable(edits(line, change) for change in kind) for kind in kinds]
        seen = set()
        for edit in filter(None, chain.from_iterable(zip_longest(*made))):
            if edit.new not in seen and _keeps_modules(edit, names):
                seen.add(edit.new)
                yield edit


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
    """Those that nothing reads come first, since one of them was most likely meant. Then the latest."""
    if (function := source.function_at(line)) is None:
        return []
    stored = (node for node in ast.walk(function) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    latest = sorted((node for node in stored if node.lineno < line.line), key=lambda node: -node.lineno)
    names = dict.fromkeys((*(node.id for node in latest), *(each.arg for each in function.args.args)))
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
