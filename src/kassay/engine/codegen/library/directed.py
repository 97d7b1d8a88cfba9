"""Arithmetic and conversions under IEEE 754's four rounding modes, named as CUDA names them."""

import operator

from llvmlite import ir

from kassay.engine.codegen.emit import I32, PTR, Kind, Vec, bytes_of, vector_type
from kassay.engine.codegen.library.functions import FUNCTIONS, Function

MODES = {"rz": 0, "rn": 1, "ru": 2, "rd": 3}
"""With the numbers that llvm.set.rounding takes."""
TO_WHOLE = {"rz": FUNCTIONS["trunc"], "rn": FUNCTIONS["rint"], "ru": FUNCTIONS["ceil"], "rd": FUNCTIONS["floor"]}
ROUNDED_ONCE: dict[str, Function] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "rcp": lambda x: 1.0 / x,
    "sqrt": FUNCTIONS["sqrt"],
    "fma": FUNCTIONS["fma"],
}


def _pinned(value: Vec) -> Vec:
    """LLVM takes arithmetic to be free of the mode, and would fold it or move it across a change of mode."""
    code = value.code
    slot = code.entry.alloca(vector_type(value.kind, value.lanes))
    slot.type, slot.align = PTR, bytes_of(value.kind)
    place = Vec(code, slot, PTR)
    place.store(value)
    code.builder.asm(ir.FunctionType(ir.VoidType(), [PTR]), "", "r,~{memory}", [slot], side_effect=True)
    return place.load(value.kind, value.lanes)


def rounded(mode: str, function: Function, *operands: Vec) -> Vec:
    """Run `function` with the processor in that mode."""
    if mode == "rn":
        return function(*operands)
    code = operands[0].code
    code.call("llvm.set.rounding", ir.VoidType(), code.constant(I32, MODES[mode]))
    result = _pinned(function(*map(_pinned, operands)))
    code.call("llvm.set.rounding", ir.VoidType(), code.constant(I32, MODES["rn"]))
    return result


def integer_to_real(mode: str, integer: Vec, kind: Kind, *, signed: bool) -> Vec:
    real = rounded(mode, lambda value: value.to(kind, signed=signed), integer)
    # Some processors convert by a subtraction, which gives -0 when it rounds down.
    return integer.eq(0).select(0.0, real)
