"""Edits to a kernel's IR, compiled together behind a switch, so that trying one costs only a launch."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

from kassay.engine.ir import Block, Integer, Kernel, Op, Type, Value
from kassay.engine.rewriting import Rewriter
from kassay.locate.edits import Change
from kassay.locate.tapping import is_float

Make = Callable[[Rewriter, Value, Sequence[Value]], Value]
"""Takes the value to replace and the op's operands."""


@dataclass(frozen=True, eq=False)
class Probe:
    op: Op
    position: int | None
    """Of the operand that it replaces. None is the result, and one past the last adds a mask."""
    make: Make
    change: Change
    """The edit to the source that it stands for."""
    odds: float
    literal: Op | None = None
    """The constant that it changes, which may stand on an earlier line."""


class Switchboard(Rewriter):
    """The kernel with one more argument: the number of the probes to apply."""

    def __init__(self, kernel: Kernel, probes: Sequence[tuple[int, Probe]]) -> None:
        super().__init__(kernel)
        self._switch = self.add_argument()
        self._probes: dict[Op, list[tuple[int, Probe]]] = defaultdict(list)
        for number, probe in probes:
            self._probes[probe.op].append((number, probe))

    def visit(self, op: Op) -> None:
        given = [self.copies[value] for value in op.operands]
        if any(probe.position == len(given) for _, probe in self._probes[op]):
            given.append(self.constant(1, Type(Integer(1), given[0].type.shape)))
        operands = [self._switched(op, position, value, given) for position, value in enumerate(given)]
        if op.name == "scf.for":  # With a step of 0 the loop would never end.
            operands[2] = self.emit("arith.maxsi", [operands[2], self.constant(1, given[2].type)], given[2].type)
        new = self.copy(op, operands)
        for old, result in zip(op.results[:1], new.results, strict=False):
            self.copies[old] = self._switched(op, None, result, given)

    def _switched(self, op: Op, position: int | None, value: Value, operands: Sequence[Value]) -> Value:
        probes = [(self.equals(self._switch, n), probe) for n, probe in self._probes[op] if probe.position == position]

        def choose() -> Value:
            chosen = value
            for is_on, probe in probes:
                chosen = self.select(is_on, probe.make(self, value, operands), chosen)
            return chosen

        if not probes or not value.type.shape:
            return choose()
        # Tiles are computed where they are used, so without a branch each use would compute every probe again.
        is_any = reduce(lambda a, b: self.emit("arith.ori", [a, b], a.type), (is_on for is_on, _ in probes))
        return self.when(is_any, choose, value)


@dataclass(frozen=True)
class Operand:
    """Something in scope that an edit could bring in."""

    word: str
    value: Value | float
    odds: float
    axis: int | None = None
    """For a vector in a matrix, the axis that it lacks."""

    def fitted(self, rewriter: Rewriter, type: Type) -> Value:
        if not isinstance(self.value, Value):
            return rewriter.constant(self.value, type)
        value = rewriter.copies[self.value]
        if (element := value.type.element) != type.element:
            widening = "arith.extsi" if element.bits < type.element.bits else "arith.trunci"
            name = (
                "arith.extf" if is_float(value) else widening if isinstance(type.element, Integer) else "arith.sitofp"
            )
            value = rewriter.emit(name, [value], Type(type.element, value.type.shape))
        if self.axis is not None:
            shape = (*value.type.shape[: self.axis], 1, *value.type.shape[self.axis :])
            value = rewriter.emit("tt.expand_dims", [value], Type(type.element, shape), axis=self.axis)
        if value.type != type:
            value = rewriter.emit("tt.broadcast" if value.type.shape else "tt.splat", [value], type)
        return value


def instead(name: str, *, swapped: bool = False, **attributes: object) -> Make:
    return lambda into, value, operands: into.emit(name, operands[:: -1 if swapped else 1], value.type, **attributes)


def calling(name: str, **attributes: object) -> Make:
    return lambda into, value, operands: into.emit(name, [value], value.type, **attributes)


def keeping(position: int) -> Make:
    return lambda into, value, operands: operands[position]


def combining(name: str, other: Operand, *, swapped: bool = False) -> Make:
    def make(into: Rewriter, value: Value, operands: Sequence[Value]) -> Value:
        return into.emit(name, [value, other.fitted(into, value.type)][:: -1 if swapped else 1], value.type)

    return make


def masking(mask: Operand, number: float) -> Make:
    def make(into: Rewriter, value: Value, operands: Sequence[Value]) -> Value:
        condition = mask.fitted(into, Type(Integer(1), value.type.shape))
        return into.select(condition, value, into.constant(number, value.type))

    return make


def reducing(combiner: str, axis: int) -> Make:
    def make(into: Rewriter, value: Value, operands: Sequence[Value]) -> Value:
        left, right, total = (Value(Type(value.type.element)) for _ in range(3))
        total.producer = Op(combiner, [left, right], [total], into.kernel.line)
        return into.emit("tt.reduce", operands, value.type, Block([left, right], [total.producer], [total]), axis=axis)

    return make


def rounding_up(into: Rewriter, value: Value, operands: Sequence[Value]) -> Value:
    top = into.emit("arith.addi", operands, value.type)
    top = into.emit("arith.subi", [top, into.constant(1, value.type)], value.type)
    return into.emit("arith.divsi", [top, operands[1]], value.type)
