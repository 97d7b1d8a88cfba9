"""`tl.device_print`, in the format of a GPU's."""

import numpy as np
import torch

from kassay.engine.ir import Op, Pointer
from kassay.engine.runtime.faults import array_at
from kassay.numerics.formats import FloatFormat


def print_operand(op: Op, program: tuple[int, int, int], number: int, address: int) -> None:
    head, prefix = f"pid {program}", op.attributes["prefix"]
    if not op.operands:
        print(f"{head}{prefix}")
        return
    shape, element = op.operand_types[number].shape, op.operands[number].type.element
    bits = array_at(address, op.operand_types[number].count)
    if op.attributes.get("hex") or isinstance(element, Pointer):
        texts = [f"0x{int(word) % 2**64:0{max(1, element.bits // 4)}x}" for word in bits]
    elif isinstance(element, FloatFormat):
        numbers = torch.from_numpy(bits.astype(f"i{element.bits // 8}")).view(getattr(torch, element.name))
        texts = [f"{number:f}" for number in numbers.double().tolist()]
    else:
        signed = op.attributes["isSigned"][number] and element.bits > 1
        texts = [str(word) for word in bits.astype(f"{'i' if signed else 'u'}{max(1, element.bits // 8)}")]
    operand = f"(operand {number}) " if len(op.operands) > 1 else ""
    for index, text in zip(np.ndindex(*shape), texts, strict=True):
        places = ", ".join(f"{place:{len(str(size - 1))}}" for place, size in zip(index, shape, strict=True))
        print(f"{head} idx ({places}){prefix}{operand}{text}")
