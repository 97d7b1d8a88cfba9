"""What `bisect` needs from a kernel language: the ops that a run has, and the values of chosen ones."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kassay.results import SourceLine


class Role(Enum):
    COMPUTES = auto()
    PICKS = auto()
    """Takes a part of a tensor, as a view or a slice does."""
    COPIES = auto()
    """Puts a value into a variable of the kernel."""
    INPUT = auto()
    """A tensor as the host passes it."""
    RESULT = auto()
    """A tensor as the kernel leaves it."""


@dataclass(frozen=True, kw_only=True)
class Site:
    """One op whose value can be copied to a checkpoint tensor."""

    position: int
    """In the order of the ops, from 0."""
    name: str
    """Its variable, or else its text."""
    line: SourceLine
    operands: frozenset[int]
    """The positions of the ops whose values it reads, in this pass of a loop or in an earlier one."""
    role: Role = Role.COMPUTES
    scope: int | None = None
    """If it stores to a variable: how many leading numbers of a tile's index stay the same while that lives."""
    leaves_loop: bool = False
    """Whether its value is read after its innermost loop has ended."""
    related: tuple[SourceLine, ...] = ()
    """Other lines that decide its value, such as its loops' and its callers'."""


@dataclass(frozen=True)
class Tile:
    """An op's value in one pass of its loops, without the part that was not written."""

    index: tuple[int, ...]
    """The pass of each loop, the outermost first. All tiles of an op have as many."""
    values: NDArray[np.float64]


class Probe(ABC):
    """Instruments the kernels that one case launches. Each `with` block holds one call of the op."""

    @abstractmethod
    def surveying(self) -> AbstractContextManager[Sequence[Site]]:
        """Gives a list that has the ops when the block ends. It comes first."""

    @abstractmethod
    def taking(self, positions: Collection[int], folder: Path) -> AbstractContextManager[dict[int, list[Tile]]]:
        """Run copies of the kernels, written to `folder`. The tiles are there when the block ends.

        An op that was never reached has no tiles, and one whose value cannot be taken has no entry.
        """
