"""Changed copies of a kernel, for runs that read its constants anew, record its values or try edits to it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from kassay.engine.ir import Block, Integer, Kernel, Op, Type, Value, digest
from kassay.numerics.formats import FloatFormat

_REREAD: WeakKeyDictionary[Kernel, dict[str, Kernel]] = WeakKeyDictionary()


class Rewriter:
    """Copies a kernel op by op. Subclasses add and change ops through `visit`, `enter` and `leave`."""

    def __init__(self, kernel: Kernel, read: Callable[[float], float] = float) -> None:
        """`read` gives the value that `wide` is to see for each float constant."""
        self.kernel, self._read = kernel, read
        self.copies: dict[Value, Value] = {}
        """What stands for each of the original's values."""
        self._added: list[Value] = []
        self._ops: list[Op] = []
        self._line = kernel.line

    def build(self) -> Kernel:
        body = self._block(self.kernel.body, None)
        body.arguments += self._added
        return replace(self.kernel, body=body, digest=digest(body, self.kernel.fpsan), unpruned=None)

    def add_argument(self) -> Value:
        """A 64-bit integer that a launch passes after the kernel's own arguments."""
        self._added.append(Value(Type(Integer(64))))
        return self._added[-1]

    def visit(self, op: Op) -> None:
        self.copy(op)

    def enter(self, block: Block, owner: Op | None) -> None:
        """Add ops to the start of a block. The kernel's body has no owner."""

    def leave(self, block: Block, owner: Op | None) -> list[Value]:
        """Add ops to the end of a block, and give what it yields."""
        return [self.copies[value] for value in block.results]

    def copy(self, op: Op, operands: Sequence[Value] | None = None) -> Op:
        new = replace(
            op,
            operands=[self.copies[value] for value in op.operands] if operands is None else list(operands),
            attributes=op.attributes
            | ({"exact": self._read(op.attributes["exact"])} if "exact" in op.attributes else {}),
            regions=[self._block(region, op) for region in op.regions],
        )
        new.results = self._define(op.results, new)
        self._ops.append(new)
        return new

    def emit(self, name: str, operands: Sequence[Value], type: Type, *regions: Block, **attributes: Any) -> Value:
        op = Op(name, list(operands), [Value(type)], self._line, attributes, list(regions))
        op.results[0].producer = op
        self._ops.append(op)
        return op.results[0]

    def record(self, point: int, *value: Value) -> None:
        self._ops.append(Op("kassay.record", list(value), [], self._line, {"point": point}))

    def constant(self, number: float, type: Type) -> Value:
        if isinstance(type.element, FloatFormat):
            return self.emit("arith.constant", [], type, value=float(number), exact=self._read(float(number)))
        return self.emit("arith.constant", [], type, value=int(number))

    def select(self, condition: Value, yes: Value, no: Value) -> Value:
        return self.emit("arith.select", [condition, yes, no], yes.type)

    def when(self, condition: Value, make: Callable[[], Value], otherwise: Value) -> Value:
        """Like `select`, but what `make` adds runs only if the scalar `condition` holds."""
        outer, self._ops = self._ops, []
        result = make()
        branch, self._ops = Block([], self._ops, [result]), outer
        return self.emit("scf.if", [condition], otherwise.type, branch, Block([], [], [otherwise]))

    def equals(self, value: Value, number: int) -> Value:
        return self.emit("arith.cmpi", [value, self.constant(number, value.type)], Type(Integer(1)), predicate=0)

    def _block(self, block: Block, owner: Op | None) -> Block:
        outer, line, self._ops = self._ops, self._line, []
        arguments = self._define(block.arguments, None)
        self.enter(block, owner)
        for op in block.ops:
            self._line = op.line
            self.visit(op)
        results = self.leave(block, owner)
        made, self._ops, self._line = Block(arguments, self._ops, results), outer, line
        return made

    def _define(self, values: Sequence[Value], producer: Op | None) -> list[Value]:
        self.copies.update((value, replace(value, producer=producer)) for value in values)
        return [self.copies[value] for value in values]


def reread(kernel: Kernel, read: Callable[[float], float]) -> Kernel:
    """The kernel itself if `read` changes none of its constants, so that nothing is compiled again."""
    numbers = [op.attributes["exact"] for op in kernel.body.walk() if "exact" in op.attributes]
    text = repr([read(number) for number in numbers])
    if text == repr(numbers):
        return kernel
    copies = _REREAD.setdefault(kernel, {})
    if text not in copies:
        copies[text] = Rewriter(kernel, read).build()
    return copies[text]
