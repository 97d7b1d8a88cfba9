"""Turn printed TTIR into the engine's IR: inline calls, make branches structured and merge repeated ops."""

import os
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import triton

from kassay.engine import ir
from kassay.engine.frontend import syntax
from kassay.engine.frontend.literals import Unknown, read_constant, read_type
from kassay.engine.frontend.liveness import has_effect, remove_dead
from kassay.engine.frontend.sessions import unsupported
from kassay.results import SourceLine

EXACT = "kassay.exact:"
"""Starts the symbol of an extern call that only marks a float constant. The source's value follows, in hexadecimal."""

_LIBRARY = os.path.dirname(triton.__file__) + os.sep
_BARRIERS = {
    "gpu.barrier",
    "ttg.barrier",
    "ttg.local_barrier",
    "tt.grid_dependency_wait",
    "tt.grid_dependency_launch_dependents",
}
"""They order a program's threads, or a launch with its neighbours. The engine does both anyway."""
_CACHE_VOLATILE = 7


def translate(
    text: str,
    constants: Mapping[str, int | float],
    adapt: Callable[[ir.Kernel], ir.Kernel] | None = None,
    *,
    prune: bool = True,
) -> ir.Kernel:
    """The kernel of a module in generic form. `adapt` spells the ops of another build of Triton with the engine's."""
    module = syntax.Module(text)
    name, function = next(
        (name, op) for name, op in module.functions.items() if op.attributes.get("sym_visibility") != '"private"'
    )
    line = SourceLine(*next(iter(module.locate(function.location).lines), (name, 0)))
    body = _Scope(module, line).region(function.regions[0], isolated=True)
    if adapt is not None:
        body = adapt(ir.Kernel(name, line, body, "")).body
    if prune:
        remove_dead(body)
    unpruned = cache(partial(translate, text, constants, adapt, prune=False)) if prune else None
    return ir.Kernel(name, line, body, ir.digest(body), constants=constants, unpruned=unpruned)


@dataclass(frozen=True)
class _Scope:
    """One call of a function, and the block that its ops go to."""

    module: syntax.Module
    line: SourceLine
    """Stands in where an op has no line of the user's."""
    callers: tuple[SourceLine, ...] = ()
    values: dict[str, ir.Value] = field(default_factory=dict)
    ops: list[ir.Op] = field(default_factory=list)
    known: ChainMap[object, list[ir.Value]] = field(default_factory=ChainMap)
    """The results of the pure ops that this block can see."""

    def nested(self, *, isolated: bool = False) -> "_Scope":
        return replace(self, ops=[], known=ChainMap() if isolated else self.known.new_child())

    def region(self, region: syntax.Region, *, isolated: bool) -> ir.Block:
        if not region:
            return ir.Block([], [], [])
        first = syntax.entry(region)
        arguments = [
            ir.Value(self.type_of(each.type, self.line), self.module.locate(each.location).name)
            for each in first.arguments
        ]
        inner = self.nested(isolated=isolated)
        return ir.Block(arguments, inner.ops, inner.follow(region, first, arguments))

    def follow(self, region: syntax.Region, block: syntax.TextBlock, arguments: list[ir.Value]) -> list[ir.Value]:
        """Translate from a block to the end of its region, and give what the region yields."""
        self.values.update(zip((each.name for each in block.arguments), arguments, strict=True))
        *body, last = block.ops
        for op in body:
            if op.name not in _BARRIERS:
                self.values.update(zip(op.results, self.translate(op), strict=True))
        operands = [self.values[name] for name in last.operands]
        if last.name == "cf.br":
            return self.follow(region, region[last.successors[0]], operands)
        if last.name == "cf.cond_br":
            return self.branch(region, last, operands)
        return operands

    def branch(self, region: syntax.Region, op: syntax.TextOp, operands: list[ir.Value]) -> list[ir.Value]:
        """Triton branches only for early returns, so there are no cycles. Each arm gets a copy of all that follows."""
        middle = 1 + syntax.attribute(op.attributes["operandSegmentSizes"])[1]
        arms = []
        for label, arguments in zip(op.successors, (operands[1:middle], operands[middle:]), strict=True):
            inner = self.nested()
            arms.append(ir.Block([], inner.ops, inner.follow(region, region[label], arguments)))
        results = [ir.Value(value.type, value.name) for value in arms[0].results]
        return self.add(ir.Op("scf.if", operands[:1], results, self.source_of(op)[0], {}, arms))

    def translate(self, op: syntax.TextOp) -> list[ir.Value]:
        line, variable = self.source_of(op)
        operands = [self.values[name] for name in op.operands]
        if op.name == "tt.call":
            callee = self.module.functions[syntax.attribute(op.attributes["callee"])].regions[0]
            callers = tuple(dict.fromkeys((line, *self.callers)))
            return replace(self, line=line, callers=callers, values={}).follow(callee, syntax.entry(callee), operands)
        results = [ir.Value(self.type_of(each, line), variable) for each in op.types]
        if op.name == "arith.bitcast" and operands[0].type == results[0].type:
            return operands
        try:
            constant = _constant(op, operands, results)
        except Unknown as error:
            raise unsupported(line, str(error)) from None
        if constant:
            return self.add(ir.Op("arith.constant", [], results, line, constant))
        # A combiner is lowered apart from the code around it, so it shares no op with that code.
        isolated = not op.name.startswith("scf.")
        regions = [replace(self, line=line).region(each, isolated=isolated) for each in op.regions]
        return self.add(ir.Op(op.name, operands, results, line, _attributes(op), regions))

    def add(self, op: ir.Op) -> list[ir.Value]:
        if not (op.regions or op.name == "tt.load" or has_effect(op)):
            key = (op.name, op.line, repr(op.attributes), *op.operands, *(value.type for value in op.results))
            if (earlier := self.known.setdefault(key, op.results)) is not op.results:
                return earlier
        for value in op.results:
            value.producer = op
        op.callers = tuple(line for line in self.callers if line != op.line)
        self.ops.append(op)
        return op.results

    def source_of(self, op: syntax.TextOp) -> tuple[SourceLine, str]:
        """An op's line, and the variable that the line assigns."""
        location = self.module.locate(op.location)
        for file, line in location.lines:
            if not file.startswith(_LIBRARY):
                return SourceLine(file, line), location.name
        return self.line, ""

    @staticmethod
    def type_of(text: str, line: SourceLine) -> ir.Type:
        try:
            return read_type(text)
        except Unknown as error:
            raise unsupported(line, str(error)) from None


def _constant(op: syntax.TextOp, operands: list[ir.Value], results: list[ir.Value]) -> dict[str, Any] | None:
    """The attributes of the `arith.constant` that an op amounts to, if it amounts to one."""
    if op.name in ("arith.constant", "ub.poison"):
        return read_constant(op.attributes["value"] if op.name == "arith.constant" else "0", results[0].type.element)
    source = operands[0].producer if operands else None
    if source is None or source.name != "arith.constant":
        return None
    if op.name == "tt.splat":
        return dict(source.attributes)
    if (symbol := syntax.attribute(op.attributes.get("symbol", '""'))).startswith(EXACT):
        return source.attributes | {"exact": float.fromhex(symbol.removeprefix(EXACT))}
    return None


def _attributes(op: syntax.TextOp) -> dict[str, Any]:
    # A name with a dialect's prefix is a hint to Triton's optimiser.
    attributes = {name: syntax.attribute(text) for name, text in op.attributes.items() if "." not in name}
    # Triton 3.9 prints the cache modifier as part of a policy.
    if "cache_modifier = cv" in attributes.get("cachePolicy", ""):
        attributes["cache"] = _CACHE_VOLATILE
    return attributes
