"""Make a kernel hand over its values as it runs, and turn what it hands over into steps."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from kassay.engine.abi import untagged
from kassay.engine.accesses import Accesses
from kassay.engine.ir import Block, Kernel, Op, Pointer, Value
from kassay.engine.rewriting import Rewriter
from kassay.locate.tape import Cells, Site, Step, Tape
from kassay.numerics.formats import FloatFormat

MEMORY_OPS = {"tt.load": "read", "tt.store": "write", "tt.atomic_rmw": "update", "tt.atomic_cas": "update"}
MASK_POSITIONS = {"tt.load": 1, "tt.store": 2, "tt.atomic_rmw": 2}
_RULES = {
    **dict.fromkeys(("tt.reduce",), "reduce"),
    **dict.fromkeys(("tt.scan",), "scan"),
    **dict.fromkeys(("tt.dot",), "dot"),
    **dict.fromkeys(("tt.histogram", "tt.dot_scaled", "tt.cat"), "all"),
    "tt.gather": "gather",
    "tt.trans": "transpose",
    "tt.join": "join",
    "tt.split": "split",
    "arith.select": "select",
}
_RESHAPING = re.compile(r"tt\.(splat|unsplat|broadcast|expand_dims|reshape|trans|join|split|cat)|arith\.(ext|trunc)f")
_CHOOSING = re.compile(
    r"arith\.(max|min|neg|select|cmp|bitcast|[su]itofp|andi|ori)|math\.abs|tt\.(clampf|gather|fp_to)"
)


def is_float(value: Value) -> bool:
    return isinstance(value.type.element, FloatFormat)


def computes(op: Op) -> bool:
    """Whether an op makes floats that are not among its operands'."""
    if op.name.startswith("scf.") or op.name in MEMORY_OPS or not any(map(is_float, op.results)):
        return False
    if op.regions:
        return any(map(computes, op.regions[0].walk()))
    return bool(op.operands) and not (_RESHAPING.fullmatch(op.name) or _CHOOSING.match(op.name))


def data_values(kernel: Kernel) -> set[Value]:
    """The values that come from the contents of a tensor. Addresses never count."""
    users = defaultdict(list)
    for value, sources in Accesses(kernel).sources.items():
        for source in sources:
            users[source].append(value)
    found = [value for op in kernel.body.walk() if op.name in MEMORY_OPS for value in op.results]
    seen = set(found)
    for value in found:
        fresh = [each for each in users[value] if each not in seen and not isinstance(each.type.element, Pointer)]
        seen.update(fresh)
        found += fresh
    return seen


@dataclass
class _Program:
    """What one running program holds."""

    steps: dict[Value, Step | None] = field(default_factory=dict)
    carried: dict[Op, list[Step | None]] = field(default_factory=dict)
    handed: list[Any] = field(default_factory=list)


Action = Callable[[_Program], None]


class Tap(Rewriter):
    """`build` gives the kernel to launch, and `receive` is the engine's recorder for it."""

    def __init__(self, kernel: Kernel, tape: Tape, values_of: Callable[[Any], Any]) -> None:
        """`values_of` reads the words of a float tile."""
        self._values_of = values_of
        super().__init__(kernel)
        self._tape = tape
        self._data = data_values(kernel)
        self._actions: list[Action | None] = []
        self._programs: dict[int, _Program] = defaultdict(_Program)
        self._bases: Sequence[int] = ()

    def receive(self, point: int, number: int, words: Any, bases: Sequence[int]) -> None:
        if number % self._tape.every or self._tape.is_full:
            return
        program, self._bases = self._programs[number], bases
        if words is not None:
            program.handed.append(words.copy())
        if (action := self._actions[point]) is not None:
            action(program)
            program.handed = []

    def visit(self, op: Op) -> None:
        site = Site((op.line,), op.name, computes(op), op, self.kernel)
        if op.name.startswith("scf."):
            self._hand_over(partial(_carry, op, op.operands[3:] if op.name == "scf.for" else op.operands))
            self.copy(op)
            self._hand_over(partial(self._close, site))
            return
        if op.regions:  # A combiner runs on lanes, where nothing can be handed over.
            inside, self._data = self._data, set()
            self.copy(op)
            self._data = inside
        else:
            self.copy(op)
        if op.name in MEMORY_OPS and self._data:
            mask = op.operands[MASK_POSITIONS.get(op.name, 3) :][:1]
            self._hand_over(partial(self._access, site), op.operands[0], *mask, *filter(is_float, op.results))
        elif any(value in self._data for value in op.results):
            shown = [] if _RESHAPING.fullmatch(op.name) else list(filter(is_float, op.results))
            choosers = {"arith.select": op.operands[:1], "tt.gather": op.operands[1:]}.get(op.name, [])
            self._hand_over(partial(self._compute, site), *choosers, *shown)

    def enter(self, block: Block, owner: Op | None) -> None:
        if owner is not None and owner.name in ("scf.for", "scf.while"):
            self._hand_over(partial(_resume, owner, block.arguments[owner.name == "scf.for" :]))

    def leave(self, block: Block, owner: Op | None) -> list[Value]:
        if owner is not None and owner.name.startswith("scf."):
            is_test = owner.name == "scf.while" and block is owner.regions[0]
            self._hand_over(partial(_carry, owner, block.results[is_test:]))
        return super().leave(block, owner)

    def _hand_over(self, action: Action, *values: Value) -> None:
        if not self._data:
            return
        for value in values or (None,):
            self.record(len(self._actions), *([] if value is None else [self.copies[value]]))
            self._actions.append(None)
        self._actions[-1] = action

    def _close(self, site: Site, program: _Program) -> None:
        assert site.op is not None
        for value, last in zip(site.op.results, program.carried[site.op], strict=False):
            program.steps[value] = last and self._tape.add(Step(site, "each", value.type.shape, [last]))

    def _compute(self, site: Site, program: _Program) -> None:
        op, handed = site.op, iter(program.handed)
        assert op is not None
        rule, inputs = _RULES.get(op.name, "each"), [program.steps.get(value) for value in op.operands]
        if rule == "select":
            detail = next(handed).reshape(op.operands[0].type.shape) != 0
        elif rule == "gather":
            detail = op.attributes["axis"], next(handed).reshape(op.operands[1].type.shape)
        else:
            detail = op.attributes["order"] if rule == "transpose" else (op.attributes.get("axis"),)
        for value in op.results:
            words = next(handed, None) if is_float(value) else None
            step = Step(site, rule, value.type.shape, inputs, detail, self._floats(words, value))
            program.steps[value] = self._tape.add(step)

    def _access(self, site: Site, program: _Program) -> None:
        op = site.op
        assert op is not None
        target = op.operands[0].type.element
        assert isinstance(target, Pointer)
        shape, size = op.operands[0].type.shape, max(target.pointee.bits // 8, 1)
        loaded = program.handed.pop() if any(map(is_float, op.results)) else None
        regions, offsets = untagged(program.handed[0].reshape(shape))
        active = program.handed[1].reshape(shape) != 0 if program.handed[1:] else np.ones(shape, dtype=bool)
        region = int(np.asarray(regions)[active].flat[0]) if active.any() else 0
        cells = Cells(
            (self._bases[region], size), np.asarray(offsets // size), np.asarray(active & (regions == region))
        )
        given = op.operands[2:3] if op.name == "tt.load" else op.operands[1:2]
        step = Step(site, MEMORY_OPS[op.name], shape, [program.steps.get(value) for value in given], cells)
        self._tape.add(step)
        for value in op.results:
            program.steps[value], step.values = step, self._floats(loaded, value)

    def _floats(self, words: Any, value: Value) -> Any:
        return None if words is None else self._values_of(words).reshape(value.type.shape)


def _carry(op: Op, values: Sequence[Value], program: _Program) -> None:
    program.carried[op] = [program.steps.get(value) for value in values]


def _resume(op: Op, arguments: Sequence[Value], program: _Program) -> None:
    program.steps.update(zip(arguments, program.carried[op], strict=True))
