"""Calls to libdevice, and inline assembly."""

from functools import reduce

from kassay.engine.codegen.elementwise import elementwise, from_bits, to_bits
from kassay.engine.codegen.emit import INTEGERS, Vec, aligned
from kassay.engine.codegen.folds import packed
from kassay.engine.codegen.library.libdevice import find_extern
from kassay.engine.codegen.library.ptx import find_assembly
from kassay.engine.codegen.lowering import Lowering, lowers
from kassay.engine.codegen.tiles import Tile, mapped
from kassay.engine.ir import Op, Pointer
from kassay.errors import KernelError
from kassay.numerics.formats import FloatFormat

_REGISTER_BITS = {"b": 1, "c": 8, "h": 16, "r": 32, "f": 32, "l": 64, "d": 64}


@lowers("tt.extern_elementwise", "tt.elementwise_inline_asm")
def _foreign(lowering: Lowering, op: Op, *tiles: Tile) -> Tile | list[Tile]:
    if functions := lowering.arithmetic.stand_ins(op):
        tiles, kinds = tuple(map(lowering.scratch.straight, tiles)), (lowering.kind(x.type.element) for x in op.results)
        return [mapped(function, kind, *tiles, cost=16) for function, kind in zip(functions, kinds, strict=True)]
    return (_extern if op.name == "tt.extern_elementwise" else _assembly)(lowering, op, *tiles)


def _extern(lowering: Lowering, op: Op, *tiles: Tile) -> Tile:
    function, arithmetic = find_extern(op.attributes["symbol"]), lowering.arithmetic
    if function is None:
        raise KernelError.unsupported(op.line, f"the external function {op.attributes['symbol']}")
    sources, target = [value.type.element for value in op.operands], op.results[0].type.element

    def call(*operands: Vec) -> Vec:
        pairs = zip(aligned(*operands), sources, strict=True)
        result = function(*(arithmetic.real(x, of) if isinstance(of, FloatFormat) else x for x, of in pairs))
        return (
            arithmetic.from_real(result, target)
            if isinstance(target, FloatFormat)
            else result.to(INTEGERS[target.bits])
        )

    return elementwise(lowering, op, call, *tiles, cost=20)


def _assembly(lowering: Lowering, op: Op, *tiles: Tile) -> list[Tile]:
    text, constraints, pack = (op.attributes[name] for name in ("asm_string", "constraints", "packed_element"))
    function = find_assembly(text, constraints)
    if function is None or any(isinstance(value.type.element, Pointer) for value in op.operands):
        raise KernelError.unsupported(op.line, f"the inline assembly {' '.join(text.split())[:120]!r}")
    widths = [_REGISTER_BITS[name.strip()] for name in constraints.split(",") if name.strip()[:1] not in "=~"]

    def call(elements: list[Vec]) -> list[Vec]:
        # Elements narrower than 32 bits share a register, the first in its low bits.
        registers: list[Vec] = []
        for number, value in enumerate(op.operands):
            element = value.type.element
            share = _sharing(element.bits, pack)
            group = [to_bits(lowering, lanes, element) for lanes in elements[number * pack :][:pack]]
            for start in range(0, pack, share):
                kind = INTEGERS[widths[len(registers)]]
                parts = [lanes.to(kind, signed=False) for lanes in group[start : start + share]]
                registers.append(reduce(Vec.__or__, (part << place * element.bits for place, part in enumerate(parts))))
        outputs, results = iter(function(registers or [lowering.code.index(0)])), []
        for value in op.results:
            element = value.type.element
            share = _sharing(element.bits, pack)
            for register in (next(outputs) for _ in range(0, pack, share)):
                parts = [(register >> place * element.bits).to(INTEGERS[element.bits]) for place in range(share)]
                results += [from_bits(lowering, part, element) for part in parts]
        return results

    return packed(lowering, op, tiles, pack, call, True)


def _sharing(bits: int, pack: int) -> int:
    return min(pack, max(1, 32 // max(bits, 8)))
