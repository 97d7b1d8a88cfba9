"""Confirm a suspect by trying small edits to it, the likeliest first."""

import ast
import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kassay.engine.ir import Kernel
from kassay.locate import source
from kassay.locate.edits import KINDRED, Change, edits, spelled
from kassay.locate.patching import Inapplicable, Patcher
from kassay.locate.probes import Probe, Switchboard, probes_of
from kassay.locate.ranking import Scores
from kassay.locate.reading import ReadingMode
from kassay.locate.tape import Tape
from kassay.numerics.constants import Reading
from kassay.results import Edit, SourceLine

_BATCHES = (100, 200, 400, 800)
"""Each is one compilation of each kernel that it touches."""
_AFTER_A_CURE = 0.25
"""The search goes on while the odds are this share of the cure's, since another line may cure it as well."""
_SPELLINGS = 8
_COMMON_NUMBERS = (math.log2(math.e), math.log(2))

Cures = Callable[[ReadingMode], bool]
"""Runs the op under a mode, and says whether it gives the golden's results."""


@dataclass(frozen=True, eq=False)
class Candidate:
    odds: float
    line: SourceLine
    edit: Edit | None = None
    """To a host line."""
    probe: Probe | None = None
    kernel: Kernel | None = None


class _Switched(ReadingMode):
    def __init__(self, kernel: Kernel, board: Kernel, number: int) -> None:
        super().__init__(Reading())
        self._kernel, self._board, self._chosen = kernel, board, number

    def rewrite_launch(self, kernel: Kernel, arguments: Sequence[Any]) -> tuple[Kernel, Sequence[Any]]:
        whole, numbers = super().rewrite_launch(kernel.whole, arguments)
        if whole is self._kernel:
            return self._board, [*numbers, self._chosen]
        return super().rewrite_launch(kernel, arguments)


class Repair:
    def __init__(self, cures: Cures, patcher: Patcher, seconds: float) -> None:
        self._cures, self._patcher, self._deadline = cures, patcher, time.monotonic() + seconds

    def search(self, candidates: list[Candidate]) -> list[Candidate]:
        """The best candidate that cures the case on each line that has one, the likeliest first."""
        waiting = sorted(candidates, key=lambda each: -each.odds)
        found: dict[SourceLine, Candidate] = {}
        for size in _BATCHES:
            batch, waiting = waiting[:size], waiting[size:]
            boards: dict[Kernel, tuple[Kernel, list[Probe]]] = {}
            for candidate in batch:
                least = _AFTER_A_CURE * max((each.odds for each in found.values()), default=0.0)
                if time.monotonic() > self._deadline or candidate.odds < least:
                    return list(found.values())
                if candidate.line not in found and self._try(candidate, batch, boards):
                    found[candidate.line] = candidate
            if found:
                break
        return list(found.values())

    def spell(self, cure: Candidate) -> Edit | None:
        """The edit to the source that does what a candidate does."""
        if cure.probe is None:
            return cure.edit
        spellings = zip(edits(cure.probe.op.line, cure.probe.change), range(_SPELLINGS), strict=False)
        return next(
            (edit for edit, _ in spellings if time.monotonic() < self._deadline + 1 and self._works(edit)), None
        )

    def _try(
        self, candidate: Candidate, batch: list[Candidate], boards: dict[Kernel, tuple[Kernel, list[Probe]]]
    ) -> bool:
        if candidate.edit is not None:
            return self._works(candidate.edit)
        assert candidate.kernel is not None and candidate.probe is not None
        if (kernel := candidate.kernel) not in boards:
            probes = [each.probe for each in batch if each.probe is not None and each.kernel is kernel]
            boards[kernel] = Switchboard(kernel, probes).build(), probes
        board, probes = boards[kernel]
        return self._cures(_Switched(kernel, board, probes.index(candidate.probe)))

    def _works(self, edit: Edit) -> bool:
        try:
            with self._patcher.applied(edit):
                return self._cures(ReadingMode(Reading()))
        except Inapplicable:
            return False


def kernel_candidates(tape: Tape, scores: Scores, numbers: Collection[float]) -> Iterator[Candidate]:
    lines = {source.start_of(line): score for line, score in scores.lines().items()}
    starts = {op.line: source.start_of(op.line) for kernel in tape.launches for op in kernel.body.walk()}
    for kernel in tape.launches:
        for probe in probes_of(kernel, _worth_trying(numbers)):
            line = starts[probe.op.line]
            if score := scores.ops.get(probe.op, 0.0) * 0.7 + lines.get(line, 0.0) * 0.3:
                yield Candidate(score * probe.odds, line, probe=probe, kernel=kernel)


def host_candidates(tape: Tape, scores: Scores, numbers: Collection[float]) -> Iterator[Candidate]:
    best: dict[SourceLine, float] = {}
    for line, score in scores.host.items():
        best[source.start_of(line)] = max(best.get(source.start_of(line), 0.0), score)
    for line, score in best.items():
        function, statement = source.function_at(line), source.statement_at(line)
        # An edited loop may never end, and nothing could stop it.
        if score and function and statement and not any(isinstance(each, ast.While) for each in ast.walk(function)):
            variables: dict[str, type] = {}
            for seen in (each for each in tape.variables if each.file == line.file):
                variables |= tape.variables[seen] if function.lineno <= seen.line <= (function.end_lineno or 0) else {}
            for change, odds in _host_changes(function, variables, _worth_trying(numbers)):
                for edit in edits(line, change):
                    if change.kind != "value" or _keeps_type(edit, change.word, statement, variables):
                        yield Candidate(score * odds, line, edit=edit)


def _host_changes(
    function: source.Function, variables: Mapping[str, type], numbers: Collection[float]
) -> Iterator[tuple[Change, float]]:
    unused = source.unused_names(function)
    yield from ((Change("operator", word), 0.6) for word in dict.fromkeys(sum(KINDRED, ())))
    yield from ((Change("cdiv", "triton"), 1.0), (Change("swap"), 0.3), (Change("drop"), 0.3))
    yield from ((Change("shift", step), 0.15) for step in ("+1", "-1"))
    yield from ((Change("accumulate", "+"), 0.1), (Change("negate"), 0.03))
    yield from ((Change("value", spelled(number)), 0.4) for number in (*numbers, 0.5, 1.0))
    for name in variables:
        yield Change("value", name), 1.5 if name in unused else 0.2
        yield from ((Change("term", f"{symbol} {name}"), 0.4 if name in unused else 0.02) for symbol in "*+-/")


def _keeps_type(edit: Edit, word: str, statement: ast.stmt, variables: Mapping[str, type]) -> bool:
    """Only a number or a tensor is replaced, and only by its like. No edit then redirects a path or a call."""
    start = next((i for i, (a, b) in enumerate(zip(edit.old.encode(), edit.new.encode(), strict=False)) if a != b), 0)
    kinds = [
        variables.get(node.id) if isinstance(node, ast.Name) else type(node.value)
        for node in source.own_nodes(statement)
        if isinstance(node, ast.Name | ast.Constant)
        and node.lineno == edit.line.line
        and node.col_offset <= start <= (node.end_col_offset or 0)
    ]
    return variables.get(word, float) in kinds


def _worth_trying(numbers: Collection[float]) -> list[float]:
    fractions = {each for each in numbers if math.isfinite(each) and (not each.is_integer() or abs(each) > 8)}
    return sorted(fractions | set(_COMMON_NUMBERS))
