"""The engine's IR: TTIR with calls inlined, only structured control flow, and a line of the user's on every op.

Ops keep TTIR's names, operands, regions and attributes, as its generic form prints them, with these exceptions:

- `arith.constant` has `value`: a bool, an int, or the float that the declared format holds. A float also has `exact`,
  the Python double that the source gave. A constant tensor holds that one value everywhere.
- There is no `tt.call`, `tt.return` or `cf` op, no block pointer and no descriptor. Every region is one block.
- A block has no terminator: what it yields is `Block.results`. The first region of `scf.while` yields the condition
  and then the forwarded values. `scf.if` always has two regions.
- Ops with no effect whose results are unused are gone, as on a GPU, and so are barriers.
- `kassay.record` hands its operand, if it has one, to the session's recorder under the number `point`.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any

from kassay.numerics.formats import FloatFormat
from kassay.numerics.fpsan.releases import Rules
from kassay.results import SourceLine


@dataclass(frozen=True)
class Integer:
    """Signless, as in LLVM: ops say how they read it."""

    bits: int


@dataclass(frozen=True)
class Pointer:
    pointee: "Element"
    bits = 64


Element = Integer | FloatFormat | Pointer


@dataclass(frozen=True)
class Type:
    """A scalar has the shape (). By the lowering, `padding` has made every dimension a power of two."""

    element: Element
    shape: tuple[int, ...] = ()

    @property
    def count(self) -> int:
        return prod(self.shape)


@dataclass(eq=False)
class Value:
    type: Type
    name: str = ""
    """The variable's name in the source, if it has one."""
    producer: "Op | None" = field(default=None, repr=False)
    """None for the argument of a block."""


@dataclass(eq=False)
class Block:
    arguments: list[Value]
    ops: list["Op"]
    results: list[Value]

    def walk(self) -> Iterator["Op"]:
        """Every op in source order, each before the ops of its regions."""
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()


@dataclass(eq=False)
class Op:
    name: str
    operands: list[Value]
    results: list[Value]
    line: SourceLine
    """The innermost line outside Triton's own library."""
    attributes: dict[str, Any] = field(default_factory=dict)
    regions: list[Block] = field(default_factory=list)
    callers: tuple[SourceLine, ...] = ()
    """The lines that called the function which holds `line`, the innermost first."""

    @property
    def operand_types(self) -> tuple[Type, ...]:
        """As the source has them, before `padding` rounded shapes up and added masks. For what is said of the op."""
        return self.attributes.get("written") or tuple(value.type for value in self.operands)


@dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    line: SourceLine
    body: Block
    """Its arguments are the launch's scalars and pointers, flattened, without the constexprs."""
    digest: str
    """A hash of all that decides the machine code. Files, lines and names do not."""
    fpsan: Rules | None = None
    """If set, it computes on payloads."""
    constants: Mapping[str, int | float] = field(default_factory=dict)
    """The numbers that it was compiled for, by the names of their parameters."""
    unpruned: "Callable[[], Kernel] | None" = None
    """Gives the kernel with its unused values still in place."""

    @property
    def whole(self) -> "Kernel":
        return self if self.unpruned is None else self.unpruned()


def digest(body: Block, fpsan: Rules | None = None) -> str:
    numbers: dict[Value, int] = {}

    def define(values: list[Value]) -> list[Type]:
        for value in values:
            numbers[value] = len(numbers)
        return [value.type for value in values]

    def use(values: list[Value]) -> list[int]:
        return [numbers[value] for value in values]

    def describe(block: Block) -> object:
        arguments = define(block.arguments)
        ops = [
            (op.name, use(op.operands), op.attributes, [describe(each) for each in op.regions], define(op.results))
            for op in block.ops
        ]
        return arguments, ops, use(block.results)

    return hashlib.sha256(repr((describe(body), fpsan)).encode()).hexdigest()
