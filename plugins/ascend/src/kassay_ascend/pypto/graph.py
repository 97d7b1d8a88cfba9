"""What tracing a kernel gives, as plain data: its ops, and the checkpoint tensor that each would need."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from kassay.plugin.languages import Role, SourceLine


class Span(NamedTuple):
    """The text of an expression. Columns count bytes."""

    file: str
    line: int
    column: int
    end_line: int
    end_column: int

    @property
    def start(self) -> SourceLine:
        return SourceLine(self.file, self.line)


Key = tuple[object, ...]
"""Names an op: its span and those of the calls that led to it. An argument's is its role and its name."""


@dataclass(frozen=True)
class Slab:
    """A checkpoint tensor. It has a slot for each pass of an op's loops, one below the other.

    An op has several if Python's own loops repeat it, or if pypto unrolls its loop.
    """

    op: Key
    repeats: tuple[int, ...]
    """Which repeat by Python it is of each loop, and last of the op itself."""
    passes: tuple[int, ...]
    """The most that each loop makes."""
    tile: tuple[int, ...]
    dtype: str

    @property
    def shape(self) -> tuple[int, ...]:
        return math.prod(self.passes) * self.tile[0], *self.tile[1:]


@dataclass
class Node:
    role: Role
    span: Span | None
    """None for an argument that is only read."""
    name: str = ""
    operands: set[Key] = field(default_factory=set)
    related: list[SourceLine] = field(default_factory=list)
    leaves_loop: bool = False
    scope: int | None = None
    """For a store to a kernel's own tensor, how many loops are around the line that made that tensor."""
    slabs: dict[Slab, None] = field(default_factory=dict)
