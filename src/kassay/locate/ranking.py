"""From the evidence on each site to a score for each line, with the offsets, masks and host lines that feed it."""

import ast
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from kassay.engine.accesses import Accesses
from kassay.engine.ir import Kernel, Op, Value
from kassay.locate import source
from kassay.locate.flow import SUSPECT, WRONG, Evidence, Flow
from kassay.locate.tape import Site, Stack, Tape
from kassay.locate.tapping import MEMORY_OPS, data_values, is_float
from kassay.results import SourceLine

_LATER = 0.6
"""Each strange value that comes before a site makes it this much less likely to be the cause."""
_FURTHER = 0.9
"""And so does each line between an offset, a mask or a constant and its use."""
_BEHIND_A_MATCH = 0.15
_RARELY = 0.03
"""A site that agrees with the golden less often than this does so by chance."""


class Scores:
    """How likely each op and line is to be at fault. Only their order means anything."""

    def __init__(self, tape: Tape) -> None:
        self.ops: dict[Op, float] = defaultdict(float)
        self.host: dict[SourceLine, float] = defaultdict(float)
        self._tape = tape
        self._structures = {kernel: _Structure(kernel) for kernel in tape.launches}
        self._judged = {step.site.stack[0] for step in tape.steps if step.site.computes and step.site.stack}

    def lines(self) -> dict[SourceLine, float]:
        """The likeliest first, and one for each statement."""
        best: dict[SourceLine, tuple[float, SourceLine]] = {}
        for line, score in (*((op.line, score) for op, score in self.ops.items()), *self.host.items()):
            start = source.start_of(line)
            best[start] = max(best.get(start, (0.0, line)), (score, line))
        return {line: score for score, line in sorted(best.values(), reverse=True) if score}

    def blame(self, site: Site, own: float, feeding: float) -> None:
        """Score a site, and the offsets, masks and constants that feed it."""
        if site.op is not None and site.kernel is not None:
            self.blame_op(site.kernel, site.op, own, feeding)
        elif site.stack:
            self.host[site.stack[0]] = max(self.host[site.stack[0]], own)
            self._blame_names(source.statement_at(site.stack[0]), site.stack, feeding * _FURTHER)

    def blame_op(self, kernel: Kernel, op: Op, own: float, feeding: float) -> None:
        structure = self._structures[kernel]
        self.ops[op] = max(self.ops[op], own)
        pending = [(value, op.line, feeding) for value in structure.deciding(op)]
        reached: dict[Value, float] = {}
        while pending:
            value, line, score = pending.pop()
            maker = structure.makers.get(value)
            score *= _FURTHER if maker is None or maker.line != line else 1.0
            if score <= reached.get(value, 0.0) or (value in structure.data and is_float(value)):
                continue
            reached[value] = score
            if maker is None:
                self._blame_launch(kernel, value.name, score * (0.8 if value.type.element.bits < 64 else 0.5))
                continue
            self.ops[maker] = max(self.ops[maker], score * _plainness(maker))
            if maker.name == "tt.get_program_id":
                self._blame_launch(kernel, None, score * 0.6)
            pending += [(each, maker.line, score) for each in structure.behind(value)]

    def blame_grid(self, kernel: Kernel, score: float) -> None:
        self._blame_launch(kernel, None, score)

    def _blame_launch(self, kernel: Kernel, parameter: str | None, score: float) -> None:
        for stack in filter(None, self._tape.launches[kernel]):
            part = source.launch_part(stack[0], kernel.line, parameter)
            line = stack[0] if part is None else SourceLine(stack[0].file, part.lineno)
            self.host[line] = max(self.host[line], score * (0.7 if isinstance(part, ast.Name) else 1.0))
            self._blame_names(part, stack, score)

    def _blame_names(self, node: ast.AST | None, stack: Stack, score: float) -> None:
        for name in source.names_in(source.own_nodes(node)) if node else ():
            lines = source.assignments(name, stack[0])
            found = [(line, *stack[1:]) for line in lines if line not in self._judged]
            if not lines and stack[1:] and source.is_parameter(name, stack[0]):
                found = [stack[1:]]
            for each in found:
                statement = source.statement_at(each[0])
                if (own := score * (1.0 if _calculates(statement) else 0.5)) > self.host[each[0]]:
                    self.host[each[0]] = own
                    self._blame_names(statement, each, score * _FURTHER)


def _plainness(op: Op) -> float:
    """A line that only takes a program's id or a range is seldom wrong."""
    return 0.5 if op.name in ("tt.get_program_id", "tt.make_range", "arith.extsi") else 1.0


def _calculates(statement: ast.AST | None) -> bool:
    kinds = (ast.BinOp, ast.Compare, ast.AugAssign, ast.For)
    nodes = list(source.own_nodes(statement)) if statement else []
    return any(isinstance(each, kinds) or getattr(each, "attr", "") == "cdiv" for each in nodes)


class _Structure:
    """What decides a kernel's values, besides the data that flows through it."""

    def __init__(self, kernel: Kernel) -> None:
        self.data, self._sources = data_values(kernel), Accesses(kernel).sources
        self.makers: dict[Value, Op] = {}
        self._guards: dict[Op, list[Value]] = defaultdict(list)
        for op in kernel.body.walk():
            self.makers.update(dict.fromkeys((*op.results, *(x for each in op.regions for x in each.arguments)), op))
            for inner in (inner for region in op.regions for inner in region.ops):
                self._guards[inner] = [*self._guards[op], *_bounds(op)]

    def deciding(self, op: Op) -> list[Value]:
        if op.name.startswith("scf."):
            return [*_bounds(op), *op.operands]
        return [*op.operands, *(self._guards[op] if MEMORY_OPS.get(op.name, "read") != "read" else ())]

    def behind(self, value: Value) -> list[Value]:
        return [*self._sources[value], *_bounds(self.makers[value])]


def _bounds(op: Op) -> list[Value]:
    if op.name == "scf.while":
        return op.regions[0].results[:1]
    return op.operands[: {"scf.for": 3, "scf.if": 1}.get(op.name, 0)]


def is_strange(site: Site, evidence: Evidence) -> bool:
    return site.computes and evidence.strange > 0 and not evidence.is_scaled


def depths(evidence: Mapping[Site, Evidence]) -> dict[Site, int]:
    """For each site, the most lines with strange values that come before it."""
    before: dict[Site, frozenset[SourceLine]] = {}
    for site, seen in evidence.items():
        chains = (
            before[each] | set(each.stack[:1] if is_strange(each, evidence[each]) else ())
            for each in seen.sources
            if each in before
        )
        before[site] = max(chains, key=len, default=frozenset())
    return {site: len(lines - set(site.stack[:1])) for site, lines in before.items()}


def rank_values(tape: Tape, flow: Flow) -> Scores:
    """The first strange values are the likeliest causes, and then what chose their operands."""
    scores, evidence, depth = Scores(tape), flow.evidence, depths(flow.evidence)
    handed: dict[Site, float] = defaultdict(float)
    *_, end = evidence
    for site in reversed(evidence):
        seen, weight = evidence[site], _LATER ** depth[site]
        if site is end:
            passing = weight
        elif is_strange(site, seen):
            # A wrong op is wrong nearly everywhere. One that is often right was given the wrong operands.
            is_always = seen.agreed <= _RARELY * seen.live
            scores.blame(site, weight * (1.0 if is_always else 0.6), weight * 0.9)
            passing = weight * (0.7 if is_always else 1.0)
        elif seen.marks & SUSPECT:
            passing = handed[site]
            is_plain = not site.computes and site.op is not None and site.op.name.startswith(("tt.", "arith.ext"))
            is_plain = is_plain and site.op is not None and site.op.name not in (*MEMORY_OPS, "tt.reduce")
            scores.blame(site, passing * (0.4 if is_plain or site.allocates else 0.9), passing * 0.9)
        else:
            passing = 0.0
        if seen.marks & WRONG:
            behind = _BEHIND_A_MATCH * (0.3 if seen.matched else 1.0)
            scores.blame(site, behind, behind)
        for each in seen.sources:
            handed[each] = max(handed[each], passing * (_FURTHER if each.stack[:1] != site.stack[:1] else 1.0))
    for site in flow.unwritten:
        scores.blame(site, 1.2, 1.2)
        if site.kernel is not None:
            scores.blame_grid(site.kernel, 1.1)
    return scores


def rank_accesses(tape: Tape, lines: Collection[SourceLine]) -> Scores:
    """For a fault in the memory ops on some lines: those, and all that makes their addresses and masks."""
    scores = Scores(tape)
    for kernel, op in _ops(tape.launches):
        if op.name in MEMORY_OPS and op.line in lines:
            scores.blame_op(kernel, op, 1.0, 1.0)
            scores.blame_grid(kernel, 0.5)
    return scores


def _ops(kernels: Iterable[Kernel]) -> Iterable[tuple[Kernel, Op]]:
    return ((kernel, op) for kernel in kernels for op in kernel.body.walk())
