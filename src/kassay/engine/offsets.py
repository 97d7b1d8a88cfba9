"""Finds the 32-bit products in a kernel's offsets that grow with the size of its tensors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from kassay.engine.ir import Kernel, Op, Value
from kassay.results import SourceLine

GROWING_OPS = frozenset(("arith.addi", "arith.subi", "arith.muli", "arith.shli"))
PASSING_OPS = frozenset(("tt.splat", "tt.broadcast", "tt.expand_dims", "tt.reshape", "tt.trans", "arith.extsi"))


@dataclass(frozen=True)
class NarrowOffset:
    pointer: Value
    product: SourceLine
    indices: tuple[SourceLine, ...]
    """Where the product's index is made, which is the place to widen it."""


def _behind(value: Value, passes: Callable[[Op], bool]) -> Iterator[Value]:
    """A value and those it is made from, through the ops that pass."""
    seen, pending = {value}, [value]
    while pending:
        yield (value := pending.pop())
        if value.producer and passes(value.producer):
            fresh = [operand for operand in value.producer.operands if operand not in seen]
            seen.update(fresh)
            pending += fresh


def _grows(op: Op) -> bool:
    return op.name in GROWING_OPS or op.name in PASSING_OPS


def _is_plain(op: Op) -> bool:
    return op.name.startswith("arith.") or op.name in PASSING_OPS


def narrow_products(offset: Value) -> Iterator[Op]:
    for value in _behind(offset, _grows):
        if value.producer and value.producer.name == "arith.muli" and value.type.element.bits == 32:
            yield value.producer


def narrow_offsets(kernel: Kernel) -> Iterator[NarrowOffset]:
    arguments = set(kernel.body.arguments)
    loops = [op for op in kernel.body.walk() if op.name == "scf.for"]
    carried = {
        argument: (initial, result)
        for loop in loops
        for argument, initial, result in zip(
            loop.regions[0].arguments[1:], loop.operands[3:], loop.regions[0].results, strict=True
        )
    }
    for op in kernel.body.walk():
        if op.name != "tt.addptr":
            continue
        products = list(narrow_products(op.operands[1]))
        for value in _behind(op.operands[1], _grows):
            if value in carried and value.type.element.bits == 32:
                initial, result = carried[value]
                products += narrow_products(initial)
                # A sum of strides is a product in all but name.
                if result.producer and arguments.intersection(_behind(result, _grows)):
                    yield NarrowOffset(op.operands[0], result.producer.line, ())
        for product in products:
            roots = list(_behind(product.results[0], _is_plain))
            makers = [root.producer for root in roots if root.producer]
            indices = [maker.line for maker in makers if maker.name in ("tt.get_program_id", "tt.load")]
            counts = any(root.producer is None and root not in arguments for root in roots)
            strided = arguments.intersection(roots) and (counts or product.results[0].type.shape)
            if indices or strided:
                yield NarrowOffset(op.operands[0], product.line, tuple(indices))
