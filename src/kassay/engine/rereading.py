"""A kernel with other values for the float constants that `wide` sees."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from weakref import WeakKeyDictionary

from kassay.engine.ir import Block, Kernel, Op, Value

_COPIES: WeakKeyDictionary[Kernel, dict[str, Kernel]] = WeakKeyDictionary()


def reread(kernel: Kernel, read: Callable[[float], float]) -> Kernel:
    """The kernel itself if `read` changes none of its constants, so that nothing is compiled again."""
    numbers = [op.attributes["exact"] for op in kernel.body.walk() if "exact" in op.attributes]
    text = repr([read(number) for number in numbers])
    if text == repr(numbers):
        return kernel
    copies = _COPIES.setdefault(kernel, {})
    if text not in copies:
        digest = hashlib.sha256(f"{kernel.digest} {text}".encode()).hexdigest()
        copies[text] = replace(kernel, body=_copy(kernel.body, read, {}), digest=digest)
    return copies[text]


def _copy(block: Block, read: Callable[[float], float], values: dict[Value, Value]) -> Block:
    def define(old: list[Value], producer: Op | None) -> list[Value]:
        return [values.setdefault(value, replace(value, producer=producer)) for value in old]

    arguments, ops = define(block.arguments, None), []
    for op in block.ops:
        exact = {"exact": read(op.attributes["exact"])} if "exact" in op.attributes else {}
        regions = [_copy(region, read, values) for region in op.regions]
        new = replace(op, operands=[values[x] for x in op.operands], attributes=op.attributes | exact, regions=regions)
        new.results = define(op.results, new)
        ops.append(new)
    return Block(arguments, ops, [values[value] for value in block.results])
