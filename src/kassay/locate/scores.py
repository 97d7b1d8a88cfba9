"""A score for each op and line. Blame spreads from an op to the offsets, masks and host lines that feed it."""

import ast
from collections import defaultdict
from typing import Any

from kassay.engine.accesses import Accesses
from kassay.engine.ir import Kernel, Op, Value
from kassay.locate import source
from kassay.locate.tape import Site, Stack, Tape
from kassay.locate.tapping import MEMORY_OPS, data_values, is_float
from kassay.results import SourceLine

_FURTHER = 0.9
"""Each line between an offset, a mask or a constant and its use makes it this much less likely to be the cause."""


class Scores:
    """How likely each op and line is to be at fault. Only their order means anything."""

    def __init__(self, tape: Tape) -> None:
        self.ops: dict[Op, float] = defaultdict(float)
        self.host: dict[SourceLine, float] = defaultdict(float)
        self.silent: dict[SourceLine, float] = defaultdict(float)
        """Lines of kernels that may leave no op of their own, such as a call of a function."""
        self.arguments: dict[tuple[Kernel, Value], float] = defaultdict(float)
        self.tape = tape
        self._cleared: set[Op] = set()
        self.structures = {kernel: Structure(kernel) for kernel in tape.launches}
        self._judged = {step.site.stack[0] for step in tape.steps if step.site.computes and step.site.stack}

    def lines(self) -> dict[SourceLine, float]:
        """The likeliest first, and one for each statement."""
        definitions = {kernel.line for kernel in self.tape.launches}  # Where ops with no line of their own stand.
        best: dict[SourceLine, tuple[float, SourceLine]] = {}
        for line, score in (
            *((op.line, score) for op, score in self.ops.items() if op.line not in definitions),
            *self.host.items(),
            *self.silent.items(),
        ):
            start = source.start_of(line)
            best[start] = max(best.get(start, (0.0, line)), (score, line))
        return {line: score for score, line in sorted(best.values(), key=lambda pair: (-pair[0], pair[1])) if score}

    def blame(self, site: Site, own: float, feeding: float) -> None:
        """Score a site, and the offsets, masks and constants that feed it."""
        if site.op is not None and site.kernel is not None:
            self.blame_op(site.kernel, site.op, own, feeding)
        elif site.stack:
            self.host[site.stack[0]] = max(self.host[site.stack[0]], own)
            self._blame_names(source.statement_at(site.stack[0]), site.stack, feeding * _FURTHER)

    def blame_op(self, kernel: Kernel, op: Op, own: float, feeding: float, *, with_bounds: bool = False) -> None:
        structure = self.structures[kernel]
        self._raise(op, own)
        for inner in op.regions[0].walk() if op.name in ("tt.reduce", "tt.scan") else ():
            self._raise(inner, own * 0.9)
        pending = [(value, op.line, feeding) for value in structure.deciding(op, with_bounds)]
        reached: dict[Value, float] = {}
        while pending:
            value, line, score = pending.pop()
            maker = structure.makers.get(value)
            score *= _FURTHER if maker is None or maker.line != line else 1.0
            if score <= reached.get(value, 0.0) or (value in structure.data and is_float(value)):
                continue
            reached[value] = score
            if maker is None:
                self.arguments[kernel, value] = max(self.arguments[kernel, value], score)
                self.blame_launch(kernel, value.name, score * (0.8 if value.type.element.bits < 64 else 0.5))
                continue
            self._raise(maker, score * _plainness(maker) * (0.6 if maker in self._cleared else 1.0))
            if maker.name == "tt.get_program_id":
                self.blame_launch(kernel, None, score * 0.6)
            pending += [(each, maker.line, score) for each in structure.behind(value)]

    def scale(self, factor: float) -> None:
        """Make all that has been blamed so far less likely."""
        tables: tuple[dict[Any, float], ...] = (self.ops, self.host, self.silent, self.arguments)
        for table in tables:
            table.update({key: score * factor for key, score in table.items()})

    def clear(self, kernel: Kernel, address: Value) -> None:
        """What also makes a right address is less likely to be wrong."""
        structure, reached = self.structures[kernel], [address]
        for value in reached:
            if (maker := structure.makers.get(value)) is not None and not maker.name.startswith("scf."):
                self._cleared.add(maker)
                reached += [each for each in structure.behind(value) if each not in reached]

    def _raise(self, op: Op, score: float) -> None:
        self.ops[op] = max(self.ops[op], score)
        for line in op.callers:
            self.silent[line] = max(self.silent[line], score * 0.85)

    def blame_launch(self, kernel: Kernel, parameter: str | None, score: float) -> None:
        """Score what launches pass for a parameter, or with None their grids."""
        for stack in filter(None, self.tape.launches[kernel]):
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
            if (default := source.default_of(name, stack[0])) is not None:
                self.host[default] = max(self.host[default], score * 0.95)
            for each in found:
                statement = source.statement_at(each[0])
                # A constant of the module most likely serves the golden too.
                plainness = 0.4 if source.function_at(each[0]) is None else 1.0 if _calculates(statement) else 0.5
                if (own := score * plainness) > self.host[each[0]]:
                    self.host[each[0]] = own
                    self._blame_names(statement, each, score * _FURTHER)


def _plainness(op: Op) -> float:
    """A line that only takes a program's id or a range is seldom wrong."""
    return 0.5 if op.name in ("tt.get_program_id", "tt.make_range", "arith.extsi") else 1.0


def _calculates(statement: ast.AST | None) -> bool:
    kinds = (ast.BinOp, ast.Compare, ast.AugAssign, ast.For, ast.Lambda)
    nodes = list(source.own_nodes(statement)) if statement else []
    has_number = any(isinstance(each, ast.Constant) and isinstance(each.value, float) for each in nodes)
    return has_number or any(isinstance(each, kinds) or getattr(each, "attr", "") == "cdiv" for each in nodes)


class Structure:
    """What decides a kernel's values, besides the data that flows through it."""

    def __init__(self, kernel: Kernel) -> None:
        accesses = Accesses(kernel)
        self.data, self._sources, self.used = data_values(kernel), accesses.sources, accesses.used
        self.makers: dict[Value, Op] = {}
        self._guards: dict[Op, list[Value]] = defaultdict(list)
        for op in kernel.body.walk():
            self.makers.update(dict.fromkeys((*op.results, *(x for each in op.regions for x in each.arguments)), op))
            for inner in (inner for region in op.regions for inner in region.ops):
                self._guards[inner] = [*self._guards[op], *_bounds(op)]

    def deciding(self, op: Op, with_bounds: bool) -> list[Value]:
        if op.name.startswith("scf."):
            return [*_bounds(op), *op.operands]
        return [*op.operands, *(self._guards[op] if with_bounds or MEMORY_OPS.get(op.name, "read") != "read" else ())]

    def behind(self, value: Value) -> list[Value]:
        return [*self._sources[value], *_bounds(self.makers[value])]


def _bounds(op: Op) -> list[Value]:
    if op.name == "scf.while":
        return op.regions[0].results[:1]
    return op.operands[: {"scf.for": 3, "scf.if": 1}.get(op.name, 0)]
