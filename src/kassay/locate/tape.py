"""The record of one run of a custom op: each step that moved or computed data, in kernels and in torch code."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from kassay.engine.ir import Kernel, Op
from kassay.results import SourceLine

MOST_BYTES = 2**27
"""Of each side's record."""
_STEP_BYTES = 2048
"""What a step is charged besides its arrays. It also bounds the time that the walk back takes."""

Stack = tuple[SourceLine, ...]
"""The user's lines that led to a torch op or a launch, the innermost first."""
Storage = tuple[int, int]
"""An address, and the bytes of an element."""


@dataclass(eq=False)
class Site:
    """One op of the program, which may run many times."""

    stack: Stack
    """For a kernel's op, its line alone. It is empty for an op of kassay's own."""
    name: str = ""
    computes: bool = False
    """Whether it makes new numbers. Other ops move, choose or compare them."""
    op: Op | None = None
    kernel: Kernel | None = None
    allocates: bool = False
    """Whether it gives fresh or constant memory, for later ops to write."""


@dataclass(frozen=True, slots=True)
class Cells:
    """The elements of a storage that a step reads or writes, in the step's shape."""

    storage: Storage
    indices: NDArray[np.int64]
    active: NDArray[np.bool_] | None = None

    @classmethod
    def of(cls, tensor: Tensor) -> "Cells":
        indices = np.full((), tensor.storage_offset(), dtype=np.int64)
        for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
            indices = np.add.outer(indices, np.arange(size) * stride)
        return cls((tensor.untyped_storage().data_ptr(), tensor.element_size()), indices)


@dataclass(eq=False, slots=True)
class Step:
    site: Site
    rule: str
    """How an element depends on the inputs' elements: a key of `flow.RULES`, or `read`, `write` or `update`."""
    shape: tuple[int, ...]
    inputs: list["Step | None"]
    """None stands for a value that depends on no tensor: an offset, a mask, a constant."""
    detail: Any = None
    """What the rule needs: axes, a condition, or `Cells`."""
    values: NDArray[np.float64] | None = None


@dataclass
class Tape:
    steps: list[Step] = field(default_factory=list)
    results: dict[str, Cells] = field(default_factory=dict)
    launches: dict[Kernel, set[Stack]] = field(default_factory=lambda: defaultdict(set))
    arguments: dict[Kernel, Sequence[Any]] = field(default_factory=dict)
    """Those of each kernel's last launch."""
    variables: dict[SourceLine, dict[str, type]] = field(default_factory=lambda: defaultdict(dict))
    """The local numbers and tensors at each host line that was passed."""
    numbers: set[float] = field(default_factory=set)
    """The Python floats that ops and launches were given."""
    tensors: list[Tensor] = field(default_factory=list)
    """Held, so that no two storages have one address."""
    size: int = 0
    every: int = 1
    """One program in this many of each launch is recorded."""

    @property
    def is_full(self) -> bool:
        return self.size > MOST_BYTES

    def add(self, step: Step) -> Step:
        arrays = (step.values, step.detail.indices if isinstance(step.detail, Cells) else step.detail)
        self.size += _STEP_BYTES + sum(getattr(array, "nbytes", 0) for array in arrays)
        self.steps.append(step)
        return step
