"""Count exactly what Triton kernels load, store and compute, by running copies of them that report it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy

from kassay.engine.abi import untagged
from kassay.engine.codegen.arithmetic import IEEE
from kassay.engine.codegen.elementwise import FLOAT_OPS
from kassay.engine.codegen.steps import pointee_bytes
from kassay.engine.ir import Block, Kernel, Op
from kassay.engine.rewriting import Rewriter
from kassay.numerics.formats import FLOAT32, FloatFormat
from kassay.pretend import streams
from kassay.timing.figures import Work
from kassay.timing.footprint import Footprint

_MASK_OPERANDS = {"tt.load": 1, "tt.store": 2, "tt.atomic_rmw": 2, "tt.atomic_cas": None}
_FLOAT_WORK = ("arith.cmpf", "tt.clampf", "tt.extern_elementwise", "tt.elementwise_inline_asm", "tt.atomic_rmw")
_FOLDS = ("tt.reduce", "tt.scan", "tt.map_elementwise")
_VECTOR = ""
_E2M1 = 4


@dataclass(frozen=True)
class _Access:
    size: int
    loads: bool
    stores: bool


class _Reporting(Rewriter):
    """Reports each entry to a block, whose arithmetic is known beforehand, and the pointers of each access."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.points: list[_Access | Counter[str]] = []
        folds = (op for op in kernel.body.walk() if op.name in _FOLDS)
        self._folded = {inner for op in folds for inner in (op, *op.regions[0].walk())}

    def enter(self, block: Block, owner: Op | None) -> None:
        if owner not in self._folded and (operations := sum(map(_operations, block.ops), Counter[str]())):
            self.record(len(self.points))
            self.points.append(operations)

    def visit(self, op: Op) -> None:
        self.copy(op)
        if op.name in _MASK_OPERANDS:
            pointers, position = self.copies[op.operands[0]], _MASK_OPERANDS[op.name]
            if position is not None and position < len(op.operands):
                pointers = self.select(self.copies[op.operands[position]], pointers, self.constant(0, pointers.type))
            self.record(len(self.points), pointers)
            self.points.append(_Access(pointee_bytes(pointers.type), op.name != "tt.store", op.name != "tt.load"))


def _operations(op: Op) -> Counter[str]:
    """Of floats, and of matrix products. Every lane counts, masked or not, since a GPU computes them all."""
    if op.name in ("tt.dot", "tt.dot_scaled"):
        packed = op.attributes.get("a_elem_type") == _E2M1 and op.attributes.get("lhs_k_pack", True)
        return Counter({_factors(op): 2 * op.results[0].type.count * op.operands[0].type.shape[-1] * (1 + packed)})
    if op.name in _FOLDS:
        count, shape = op.operands[0].type.count, op.operands[0].type.shape
        steps = count - count // shape[op.attributes["axis"]] if "axis" in op.attributes else count
        return Counter({_VECTOR: steps * sum(_operations(inner)[_VECTOR] for inner in op.regions[0].walk())})
    on_floats = any(isinstance(value.type.element, FloatFormat) for value in (*op.operands, *op.results))
    if on_floats and (op.name in FLOAT_OPS or op.name in _FLOAT_WORK):
        return Counter({_VECTOR: op.results[0].type.count * (2 if op.name == "math.fma" else 1)})
    return Counter()


def _factors(op: Op) -> str:
    element = max((operand.type.element for operand in op.operands[:2]), key=lambda each: each.bits)
    if op.name == "tt.dot_scaled" and element.bits == 8:
        return "float4" if op.attributes["a_elem_type"] == op.attributes["b_elem_type"] == _E2M1 else "float8"
    if element is FLOAT32 and op.attributes.get("inputPrecision", IEEE) != IEEE:
        return "tf32"
    return element.name.partition("_")[0] if isinstance(element, FloatFormat) else f"int{element.bits}"


class KernelCounter:
    """Give `rewrite_launch` and `receive` to the engine. Launches count while `into` is set."""

    def __init__(self) -> None:
        self.into: tuple[Work, Footprint] | None = None
        self._copies: dict[Kernel, tuple[Kernel, list[_Access | Counter[str]]]] = {}

    def rewrite_launch(self, kernel: Kernel, arguments: Sequence[Any]) -> tuple[Kernel, Sequence[Any]]:
        if self.into is None:
            return kernel, arguments
        if kernel not in self._copies:
            self._copies[kernel] = (reporting := _Reporting(kernel)).build(), reporting.points
        self.into[0].launches += 1
        streams.note_work()
        copy, self._points = self._copies[kernel]
        return copy, arguments

    def receive(self, point: int, program: int, words: Any, bases: Sequence[int]) -> None:
        assert self.into is not None
        (work, footprint), event = self.into, self._points[point]
        if isinstance(event, Counter):
            for name, count in event.items():
                if name == _VECTOR:
                    work.vector_operations += count
                else:
                    work.matrix_operations[name] = work.matrix_operations.get(name, 0) + count
            return
        regions, offsets = untagged(words[words != 0])
        work.loaded_bytes += event.size * event.loads * len(offsets)
        work.stored_bytes += event.size * event.stores * len(offsets)
        if not len(regions):
            return
        is_one = regions.min() == regions.max()
        for region in regions[:1] if is_one else numpy.unique(regions):
            if bases[region] in footprint.sizes:
                for written in [False] * event.loads + [True] * event.stores:
                    footprint.mark(
                        bases[region], offsets if is_one else offsets[regions == region], event.size, written=written
                    )
