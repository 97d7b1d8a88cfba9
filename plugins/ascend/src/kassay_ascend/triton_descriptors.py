"""Tensor descriptors as masked loads and stores. Triton 3.2 has no pass that does it."""

import re
from functools import partial, reduce

from kassay.plugin.frontend import Builder, ir, unsupported

_TYPE = re.compile(r"!tt\.tensordesc<tensor<(?:\d+x)+(\w+)>>")
_WIDE = ir.Integer(64)


def with_pointer_types(text: str) -> str:
    """A descriptor is read as its base pointer. Its shape and strides are taken from the op that makes it."""
    return _TYPE.sub(r"!tt.ptr<\1>", text)


def _addressed(
    into: Builder, op: ir.Op, shape: tuple[int, ...], offsets: tuple[ir.Value, ...]
) -> tuple[ir.Value, ir.Value]:
    """The pointers of a block, and the mask of those inside the tensor."""
    maker = op.operands[0].producer
    if maker is None or maker.name != "tt.make_tensor_descriptor":
        raise unsupported(op.line, "a tensor descriptor that a loop or a branch chooses")
    base, *layout = (into.copies[value] for value in maker.operands)
    pointers, masks = into.spread(base, shape), []
    for axis, (offset, size, stride) in enumerate(zip(offsets, layout, layout[len(shape) :], strict=False)):
        places = into.apply("arith.addi", into.count_to(shape[axis]), offset)
        steps = into.apply("arith.muli", into.resized(places, _WIDE), stride)
        pointers = into.emit("tt.addptr", [pointers, into.spread(steps, shape, axis)], pointers.type)
        masks.append(into.spread(into.compare(places, "u<", size), shape, axis))
    return pointers, reduce(partial(into.apply, "arith.andi"), masks)


def _load(into: Builder, op: ir.Op, base: ir.Value, *offsets: ir.Value) -> ir.Value:
    type = op.results[0].type
    return into.emit("tt.load", [*_addressed(into, op, type.shape, offsets), into.constant(0, type)], type)


def _store(into: Builder, op: ir.Op, base: ir.Value, values: ir.Value, *offsets: ir.Value) -> None:
    pointers, mask = _addressed(into, op, values.type.shape, offsets)
    store = into.copy(op, [pointers, values, mask])
    store.name, store.attributes = "tt.store", {}


DESCRIPTOR_RULES = {
    "tt.make_tensor_descriptor": lambda into, op, base, *layout: into.emit("tt.bitcast", [base], base.type),
    "tt.descriptor_load": _load,
    "tt.descriptor_store": _store,
}
