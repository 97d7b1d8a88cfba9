"""Short ways to write ops on indices, for passes that spell one op with others."""

from collections.abc import Callable, Sequence
from typing import Any

from kassay.engine.ir import Block, Element, Integer, Kernel, Op, Type, Value
from kassay.engine.rewriting import Rewriter
from kassay.results import SourceLine

BOOL, INDEX = Integer(1), Integer(32)
Shape = tuple[int, ...]
_PREDICATES = ("==", "!=", "<", "<=", ">", ">=", "u<", "u<=", "u>", "u>=")


class Builder(Rewriter):
    """`rules` has a function for each op that is not just copied. It takes the op and the copies of its operands."""

    def __init__(self, kernel: Kernel, rules: dict[str, Callable[..., Any]]) -> None:
        super().__init__(kernel)
        self._rules = rules
        self._callers: tuple[SourceLine, ...] = ()

    def visit(self, op: Op) -> None:
        """A rule gives the value that stands for the op's result, or None if it has seen to that."""
        outer, self._callers = self._callers, op.callers
        if op.name not in self._rules:
            self.copy(op)
        elif (made := self._rules[op.name](self, op, *(self.copies[each] for each in op.operands))) is not None:
            self.copies[op.results[0]] = made
            made.name = op.results[0].name or made.name
        self._callers = outer

    def emit(self, name: str, operands: Sequence[Value], type: Type, *regions: Block, **attributes: Any) -> Value:
        value = super().emit(name, operands, type, *regions, **attributes)
        self._ops[-1].callers = self._callers
        return value

    def block(self, arguments: list[Value], make: Callable[..., Sequence[Value]]) -> Block:
        """A region that holds what `make` emits from its arguments, and yields what `make` gives."""
        outer, self._ops = self._ops, []
        made = Block(arguments, self._ops, [])
        made.results, self._ops = list(make(*arguments)), outer
        return made

    def apply(self, name: str, first: Value, *others: Value | float) -> Value:
        """An op whose operands and result have one type."""
        return self.emit(name, [first, *(self._like(first, each) for each in others)], first.type)

    def convert(self, name: str, value: Value, element: Element) -> Value:
        return self.emit(name, [value], Type(element, value.type.shape))

    def compare(self, first: Value, symbol: str, second: Value | int) -> Value:
        """Integers, as signed ones unless the symbol starts with u."""
        operands, type = [first, self._like(first, second)], Type(BOOL, first.type.shape)
        return self.emit("arith.cmpi", operands, type, predicate=_PREDICATES.index(symbol))

    def resized(self, value: Value, element: Integer) -> Value:
        if value.type.element == element:
            return value
        return self.convert("arith.extsi" if value.type.element.bits < element.bits else "arith.trunci", value, element)

    def reshaped(self, value: Value, shape: Shape) -> Value:
        if value.type.shape == shape:
            return value
        return self.emit("tt.reshape" if shape else "tt.unsplat", [value], Type(value.type.element, shape))

    def spread(self, value: Value, shape: Shape, axis: int = 0) -> Value:
        """A scalar everywhere, or a vector along one axis."""
        if value.type.shape == shape:
            return value
        if not value.type.shape:
            return self.emit("tt.splat", [value], Type(value.type.element, shape))
        thin = self.reshaped(value, tuple(size if each == axis else 1 for each, size in enumerate(shape)))
        return thin if thin.type.shape == shape else self.emit("tt.broadcast", [thin], Type(thin.type.element, shape))

    def count_to(self, size: int) -> Value:
        """It is marked as added, so as not to be taken for one of the kernel's block sizes."""
        return self.emit("tt.make_range", [], Type(INDEX, (size,)), start=0, end=size, added=True)

    def take(self, tile: Value, axis: int, indices: Value, **attributes: Any) -> Value:
        """The slices of a tile that a vector of indices picks along an axis."""
        shape = (*tile.type.shape[:axis], indices.type.count, *tile.type.shape[axis + 1 :])
        operands = [tile, self.spread(indices, shape, axis)]
        return self.emit("tt.gather", operands, Type(tile.type.element, shape), axis=axis, **attributes)

    def _like(self, model: Value, value: Value | float) -> Value:
        return self.spread(value, model.type.shape) if isinstance(value, Value) else self.constant(value, model.type)
