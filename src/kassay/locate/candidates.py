"""The edits worth trying on a faulty op, each with its odds."""

import ast
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from kassay.engine.ir import Kernel
from kassay.locate import source
from kassay.locate.edits import KINDRED, Change, edits
from kassay.locate.probes import Probe, probes_of
from kassay.locate.scores import Scores
from kassay.results import Edit, SourceLine

_COMMON_NUMBERS = (math.log2(math.e), math.log(2))
_TRUST = 0.6
"""The power of a line's score in its edits' odds. Under 1, so that likely edits are tried on unlikely lines too."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """It has an edit to the source, or a probe and its kernel."""

    odds: float
    line: SourceLine
    edit: Edit | None = None
    probe: Probe | None = None
    kernel: Kernel | None = None


def kernel_candidates(scores: Scores, numbers: Collection[float]) -> Iterator[Candidate]:
    """`numbers` are the golden's constants."""
    lines = {source.start_of(line): score for line, score in scores.lines().items()}
    for kernel in scores.tape.launches:
        starts = {line: source.start_of(line) for line in {op.line for op in kernel.body.walk()}}
        for probe in probes_of(kernel, _worth_trying(numbers)):
            op = probe.literal or probe.op
            score = 0.6 * max(scores.ops[op], scores.ops[probe.op]) + 0.4 * lines.get(starts[op.line], 0.0)
            yield Candidate(score**_TRUST * probe.odds, starts[op.line], probe=probe, kernel=kernel)


def source_candidates(scores: Scores, numbers: Collection[float], on_host: bool) -> Iterator[Candidate]:
    for line, score in scores.calls.items():  # A call leaves no op for a probe to change.
        for edit in edits(line, Change("swap")):
            yield Candidate(score**_TRUST * 0.4, source.start_of(line), edit=edit)
    best: dict[SourceLine, float] = {}
    for line, score in scores.host.items() if on_host else ():
        best[source.start_of(line)] = max(best.get(source.start_of(line), 0.0), score)
    for line, score in best.items():
        function, statement = source.function_at(line), source.statement_at(line)
        if function and statement and _is_safe_to_edit(function):
            variables: dict[str, type] = {}
            for seen, kinds in scores.tape.variables.items():
                variables |= kinds if seen.file == line.file and source.function_at(seen) is function else {}
            present = source.names_in(source.own_nodes(statement))
            for change, odds in _host_changes(function, variables, _worth_trying(numbers), score):
                for edit in edits(line, change):
                    if _keeps_type(edit, change, statement, variables):
                        twice = 0.5 if change.kind == "value" and change.word in present else 1.0
                        yield Candidate(score**_TRUST * odds * twice, line, edit=edit)


def _is_safe_to_edit(function: source.Function) -> bool:
    """An edited `while` may never end, and no edit may redirect what a function does to files or processes."""
    outside = {"open", "os", "shutil", "subprocess", "Path", "pathlib", "socket", "torch.save", "np.save"}
    nodes = list(ast.walk(function))
    return not any(isinstance(each, ast.While) for each in nodes) and outside.isdisjoint(source.names_in(nodes))


def _host_changes(
    function: source.Function, variables: Mapping[str, type], numbers: Collection[float], score: float
) -> Iterator[tuple[Change, float]]:
    unused = source.unused_names(function)
    yield from ((Change("operator", word), 0.8) for word in dict.fromkeys(sum(KINDRED, ())))
    yield from ((Change("cdiv", "triton"), 1.5), (Change("swap"), 0.9), (Change("drop"), 0.3))
    yield from ((Change("scale", factor), 0.8) for factor in ("2", "0.5"))
    yield from ((Change("shift", step), 0.25) for step in ("+1", "-1"))
    yield from ((Change("accumulate", "+"), 0.1), (Change("negate"), 0.03))
    yield from ((Change("literal", repr(number)), 1.0) for number in (*numbers, 0.5, 1.0))
    yield from ((Change("literal", repr(number)), 0.5) for number in (0, 1))
    for name in variables if score > 0.1 else unused & variables.keys():
        yield Change("value", name), 2.0 if name in unused else 0.3
        yield from ((Change("term", f"{symbol} {name}"), 0.4 if name in unused else 0.03) for symbol in "*+-/")


def _keeps_type(edit: Edit, change: Change, statement: ast.stmt, variables: Mapping[str, type]) -> bool:
    """Whether it changes a number or a tensor, and gives its like."""
    if change.kind not in ("value", "shift", "term", "negate"):
        return True
    old, new = edit.old.encode(), edit.new.encode()
    start = next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), len(old))
    kinds = [
        variables.get(node.id) if isinstance(node, ast.Name) else type(node.value)
        for node in source.own_nodes(statement)
        if isinstance(node, ast.Name | ast.Constant)
        and node.lineno == edit.line.line
        and node.col_offset <= start <= (node.end_col_offset or 0)
    ]
    if change.kind == "value":
        return variables[change.word] in kinds
    wanted = int if change.kind == "shift" else variables.get(change.word[2:], float)
    return not kinds or wanted in kinds or (float in kinds and wanted is int)


def _worth_trying(numbers: Collection[float]) -> list[float]:
    fractions = {each for each in numbers if math.isfinite(each) and (not each.is_integer() or abs(each) > 8)}
    return sorted(fractions | set(_COMMON_NUMBERS))
