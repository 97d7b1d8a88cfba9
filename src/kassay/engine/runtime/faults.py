"""What went wrong in a launch, in the user's terms: the line, the tensor, the elements and the program."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kassay.engine.abi import OFFSET_ORIGIN, OVERFLOW_REGION, OVERFLOW_SITE_SHIFT, untagged
from kassay.engine.codegen.steps import pointee_bytes
from kassay.engine.ir import Op
from kassay.engine.offsets import NarrowOffset, narrow_products
from kassay.engine.runtime.regions import Argument, Regions
from kassay.results import Finding, SourceLine, Verdict

_OFFSET_LIMIT = 2**31
_WIDEN = "Convert the index with .to(tl.int64) before the multiplication."


def array_at(address: int, count: int, element: Any = ctypes.c_int64) -> Any:
    return np.ctypeslib.as_array((element * count).from_address(address))


def _finding(kind: str, verdict: Verdict, message: str, *lines: SourceLine) -> Finding:
    return Finding(kind=kind, verdict=verdict, message=message, suspects=tuple(dict.fromkeys(lines)))


def _verb(op: Op) -> str:
    return {"tt.load": "loads", "tt.store": "stores to"}.get(op.name, "atomically updates")


def _elements(numbers: Any) -> str:
    numbers = np.unique(numbers)
    if len(numbers) == 1:
        return f"element {numbers[0]}"
    span = f"{numbers[0]}{'-' if numbers[0] >= 0 else ' to '}{numbers[-1]}"
    return f"elements {span}" if numbers[-1] - numbers[0] < len(numbers) else f"{len(numbers)} elements in {span}"


def _described(argument: Argument) -> str:
    tensor = argument.tensor
    if argument.span == tensor.numel():
        return f"{argument.name}, which has {tensor.numel()}"
    return f"{argument.name}, a view with shape {tuple(tensor.shape)} and strides {tensor.stride()}"


@dataclass(frozen=True)
class Faults:
    ops: Sequence[Op]
    regions: Regions
    grid: tuple[int, int, int]

    def place(self, program: int) -> tuple[int, int, int]:
        x, y, _ = self.grid
        return program % x, program // x % y, program // (x * y)

    def program(self, number: int) -> str:
        place, (_, y, z) = self.place(number), self.grid
        return f"program {place if z > 1 else place[:2] if y > 1 else place[0]}"

    def out_of_bounds(self, op: Op, program: int, rows: int, count: int, length: int, mask: int) -> Finding:
        size, writes = pointee_bytes(op.operands[0].type), op.name != "tt.load"
        pointers = (array_at(rows, count)[:, None] + np.arange(length) * size).ravel()
        numbers, offsets = untagged(pointers[array_at(mask, pointers.size, ctypes.c_bool)] if mask else pointers)
        table = np.ctypeslib.as_array(self.regions.table)
        records = table[np.where((numbers >= 0) & (numbers < len(table)), numbers, 0)]
        outside = (offsets < 0) | (offsets + size > records["size"])
        beside = (offsets < records["store_start"]) | (offsets + size > records["store_stop"]) if writes else outside
        first = int(np.argmax(outside if outside.any() else beside | (offsets % size != 0)))
        number, offset, who = int(numbers[first]), int(offsets[first]), self.program(program)
        if number == OVERFLOW_REGION:
            return self._overflow(op, self.ops[(offset + OFFSET_ORIGIN) >> OVERFLOW_SITE_SHIFT], who)
        if not 0 < number < len(table):
            message = f"{op.line} {_verb(op)} an address that belongs to no tensor ({who})."
            return _finding("out-of-bounds", Verdict.UNSAFE, message, op.line)
        argument = self.regions.arguments[number - 1]
        if not (outside[first] or beside[first]):
            message = (
                f"{op.line} {_verb(op)} {size} bytes at byte {offset} of {argument.name}, which is misaligned ({who})."
            )
            return _finding("misaligned", Verdict.UNSAFE, message, op.line)
        if not outside[first]:
            return self.outside_view(op, program, argument, offsets[beside & (numbers == number)])
        elements = (offsets[outside & (numbers == number)] - argument.offset) // argument.element_bytes
        noun = {"tt.load": "load", "tt.store": "store"}.get(op.name, "atomic")
        is_masked = mask and len(op.operand_types) == len(op.operands)
        advice = f"The {noun}'s mask lets them through." if is_masked else f"The {noun} has no mask."
        if elements.min() < -_OFFSET_LIMIT // 2:
            advice = f"A 32-bit offset has probably overflowed. {_WIDEN}"
        message = f"{op.line} {_verb(op)} {_elements(elements)} of {_described(argument)} ({who}). {advice}"
        return _finding("out-of-bounds", Verdict.UNSAFE, message, op.line)

    def _overflow(self, op: Op, addition: Op, who: str) -> Finding:
        lines = [product.line for product in narrow_products(addition.operands[1])] + [addition.line]
        message = (
            f"{op.line} {_verb(op)} memory through a 32-bit offset that overflowed at {lines[0]} ({who}). {_WIDEN}"
        )
        return _finding("offset-overflow", Verdict.UNSAFE, message, *lines, op.line)

    def outside_view(self, op: Op, program: int, argument: Argument, offsets: Any) -> Finding:
        elements = _elements((np.asarray(offsets) - argument.offset) // argument.element_bytes)
        message = (
            f"{op.line} {_verb(op)} {elements}, counted from the start of {_described(argument)} "
            f"({self.program(program)}). That is outside the view but inside its storage, so it overwrites other data. "
            "Check the mask and the strides."
        )
        return _finding("store-outside-view", Verdict.UNSAFE, message, op.line)

    def race(self, op: Op, program: int, pointer: int, other: Op, other_program: int) -> Finding:
        argument, offset = self.regions.find(pointer)
        assert argument is not None
        element = (offset - argument.offset) // argument.element_bytes
        rival = "another program" if other_program == program else self.program(other_program)
        message = (
            f"Programs race on element {element} of {argument.name}: {rival} {_verb(other)} it at {other.line}, and "
            f"{self.program(program)} {_verb(op)} it at {op.line}. A GPU may run them in either order. "
            "Use an atomic, or give each program its own elements."
        )
        return _finding("race", Verdict.UNSAFE, message, op.line, other.line)

    def assertion(self, op: Op, program: int) -> Finding:
        who = self.program(program)
        if op.name == "tt.gather":
            message = f"{op.line} gathers with an index outside the {op.operand_types[0].shape} tile ({who})."
            return _finding("out-of-bounds", Verdict.UNSAFE, message, op.line)
        if op.name == "tt.assert":
            message = f"{op.line} fails its assertion ({who}): {op.attributes['message']}".removesuffix(": ")
            return _finding("assertion", Verdict.ERROR, message, op.line)
        message = f"{op.line} lets the compiler assume something that is false ({who}), so a GPU may do anything."
        return _finding("false-assumption", Verdict.UNSAFE, message, op.line)

    def deadlock(self, op: Op, program: int, resident: int, unstarted: int) -> Finding:
        others = f"all {resident} programs that are running wait" if resident > 1 else "no other program is running"
        rest = f", and the other {unstarted} do not fit on the GPU beside them" if unstarted > 0 else ""
        message = f"{op.line} waits for ever ({self.program(program)}): {others}{rest}."
        return _finding("deadlock", Verdict.ERROR, message, op.line)


def narrow_offset_note(found: Sequence[tuple[NarrowOffset, Argument]]) -> Finding:
    """About the tensor that is nearest to the limit."""
    offset, argument = max(found, key=lambda pair: pair[1].span)
    tensor, limit = argument.tensor, f"{_OFFSET_LIMIT:,} elements"
    if tensor.dim() > 1 and max(tensor.stride()) > 1:
        stride, size, axis = max(zip(tensor.stride(), tensor.shape, range(tensor.dim()), strict=True))
        largest = (_OFFSET_LIMIT - (argument.span - (size - 1) * stride)) // stride + 1
        limit += f": up to {largest:,} along dimension {axis} at its stride of {stride} (now {size})"
    message = (
        f"{offset.product} computes an offset into {argument.name} in 32 bits, which can overflow at larger sizes or "
        f"strides. It is safe while {argument.name} spans at most {limit}. {_WIDEN}"
    )
    lines = [offset.product, *offset.indices, *(other.product for other, _ in found)]
    return _finding("offset-limit", Verdict.PASSED, message, *lines)
