"""The edits worth trying on a faulty op, each with its odds."""

import ast
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

from torch import Tensor

from kassay.engine.ir import Kernel, Op
from kassay.locate import source
from kassay.locate.edits import KINDRED, Change, edits
from kassay.locate.probes import probes_of
from kassay.locate.scores import Scores
from kassay.locate.switchboard import Probe
from kassay.locate.tapping import is_float
from kassay.results import Edit, SourceLine

_COMMON_NUMBERS = (math.log2(math.e), math.log(2))
_SILENT_CHANGES = (
    (Change("swap"), 0.5), (Change("accumulate", "+"), 2.0), (Change("accumulate", "*"), 1.5), (Change("flip"), 0.5),
)  # fmt: skip
_TRUST = 0.6
"""The power of a line's score in its edits' odds. Under 1, so that likely edits are tried on unlikely lines too."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """It has an edit to the source, or else a probe for each copy of the line: inlined, unrolled or compiled again."""

    odds: float
    line: SourceLine
    edit: Edit | None = None
    probes: tuple[tuple[Kernel, Probe], ...] = ()

    @property
    def may_dodge(self) -> bool:
        """Whether it spoils a maximum. In float64 any constant serves as a softmax's shift, and needs no rescaling."""
        if not self.probes or self.probes[0][1].change.word in ("maximum", "max"):
            return False
        kernel, probe = self.probes[0]
        return any(
            op.name.startswith("arith.max") and is_float(op.results[0])
            for op in kernel.body.walk()
            if op.line == probe.op.line
        )


def kernel_candidates(scores: Scores, numbers: Collection[float]) -> Iterator[Candidate]:
    """`numbers` are the golden's constants."""
    lines = {source.start_of(line): score for line, score in scores.lines().items()}
    copies: dict[object, list[tuple[float, Kernel, Probe]]] = defaultdict(list)
    for kernel in scores.tape.launches:
        places, seen = _places(kernel), Counter[object]()
        for probe in probes_of(kernel, _worth_trying(numbers)):
            op = probe.literal or probe.op
            line = source.start_of(op.line)
            score = 0.6 * max(scores.ops[op], scores.ops[probe.op]) + 0.4 * lines.get(line, 0.0)
            seen[kind := (probe.op, probe.position, probe.change)] += 1
            copies[line, places[probe.op], *kind[1:], seen[kind]].append((score**_TRUST * probe.odds, kernel, probe))
    for each in copies.values():
        probe = each[0][2]
        line = source.start_of((probe.literal or probe.op).line)
        yield Candidate(max(odds for odds, _, _ in each), line, probes=tuple(copy[1:] for copy in each))


def _places(kernel: Kernel) -> dict[Op, object]:
    """Equal for the ops that come from one place in the source."""
    places: dict[Op, object] = {}
    for line, ops in groupby(kernel.body.walk(), key=lambda op: op.line):
        counts = Counter[str]()
        for op in ops:
            counts[op.name] += 1
            places[op] = line, op.name, counts[op.name]
    return places


def source_candidates(scores: Scores, numbers: Collection[float], on_host: bool) -> Iterator[Candidate]:
    for line, score in scores.silent.items():  # They leave no op for a probe to change.
        for change, odds in _SILENT_CHANGES:
            for edit in edits(line, change) if change.kind != "accumulate" or score > 1 else ():
                yield Candidate(score**3 * odds, source.start_of(line), edit=edit)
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
    strangers = variables.keys() - unused - source.names_in(ast.walk(function))
    yield from ((Change("operator", word), 0.8) for word in dict.fromkeys(sum(KINDRED, ())))
    yield from ((Change("cdiv", "triton"), 1.5), (Change("swap"), 1.3), (Change("flip"), 0.5), (Change("drop"), 0.3))
    yield from ((Change("scale", factor), 0.8) for factor in ("2", "0.5"))
    yield from ((Change("shift", step), 0.25) for step in ("+1", "-1"))
    yield from ((Change("accumulate", "+"), 1.5 if score > 1 else 0.1), (Change("negate"), 0.03))
    yield from ((Change("literal", repr(number)), 1.0) for number in (*numbers, 0.5, 1.0))
    yield from ((Change("literal", repr(number)), 0.5) for number in (0, 1))
    for name in variables if score > 0.2 else unused & variables.keys():
        yield Change("value", name), 2.0 if name in unused else 0.5 if name in strangers else 0.3
        if name in unused or (name not in strangers and score > 0.7 and variables[name] is not Tensor):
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
