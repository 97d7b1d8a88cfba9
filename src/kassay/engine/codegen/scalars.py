"""An observer that computes a kernel's scalar arguments with each other in float64, as Python would have."""

from kassay.engine.codegen.arithmetic import ARITHMETICS
from kassay.engine.codegen.emit import F64, I64
from kassay.engine.codegen.lowering import RULES, Lowering, scalar
from kassay.engine.codegen.tiles import Tile, Uniform
from kassay.engine.ir import Kernel, Op, Value
from kassay.numerics.formats import FLOAT32, FloatFormat

_COMPUTING = ("arith.", "math.", "tt.extern_elementwise", "tt.precise_")


def host_like_ops(kernel: Kernel) -> list[Op]:
    """The ops that make a float32 scalar from no other floats than arguments and constants."""
    known, found = set(kernel.body.arguments), []
    for op in kernel.body.walk():
        computes = op.name.startswith(_COMPUTING) and op.name != "arith.bitcast"
        if computes and op.results[0].type.element is FLOAT32 and not op.results[0].type.shape:
            floats = [value for value in op.operands if isinstance(value.type.element, FloatFormat)]
            if all(value in known and value.type.element is FLOAT32 for value in floats):
                known.add(op.results[0])
                found.append(op)
    return found


class ExactScalars:
    def __init__(self, kernel: Kernel) -> None:
        self._ops, self._arguments = set(host_like_ops(kernel)), kernel.body.arguments
        self._exact: dict[Value, Tile] = {}

    def __call__(self, lowering: Lowering, op: Op, results: list[Tile]) -> list[Tile]:
        if op not in self._ops:
            return results
        native, lowering.arithmetic = lowering.arithmetic, ARITHMETICS["wide"]
        exact = RULES[op.name](lowering, op, *(self._operand(lowering, value) for value in op.operands))
        lowering.arithmetic = native
        assert isinstance(exact, Tile)
        self._exact[op.results[0]] = exact
        return [Uniform(native.from_real(scalar(exact), FLOAT32))] if op.operands else results

    def _operand(self, lowering: Lowering, value: Value) -> Tile:
        if value in self._arguments and value.type.element is FLOAT32:
            return Uniform(lowering.thread.launch.pointer("arguments").at(self._arguments.index(value), I64).load(F64))
        return self._exact.get(value, lowering.tiles[value])
