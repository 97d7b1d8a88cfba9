"""What an operator file hands to the launcher, as plain data."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

CONTRACT_CASE = "contract_case"
"""The label that names a contract's case. Such a case's inputs are made from its labels, and not from its shapes."""


@dataclass(frozen=True)
class OperatorCase:
    """The shapes of one call's inputs, and the labels that name it in reports."""

    input_shapes: Sequence[Sequence[int]] = ()
    labels: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class InputBundle:
    """The arguments of one call."""

    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class LaunchPlan:
    """A call that is ready to be made, and the tensors that will hold its result."""

    launch: Callable[[], object]
    outputs: Any
    before_golden: Callable[[], object] | None = None
    before_custom: Callable[[], object] | None = None
    cleanup: Callable[[], object] | None = None
    metadata: Any = None


class ShmemEngine(StrEnum):
    MTE = "mte"
    UDMA = "udma"


@dataclass(frozen=True)
class ShmemConfig:
    """The pool of symmetric memory that `context.shmem_tensor` draws on."""

    engine: ShmemEngine
    local_mem_size: int
    """Bytes. It must cover all that one case holds at once."""


@dataclass(frozen=True, kw_only=True)
class Domain:
    """The inputs that an operator is meant for. Generated cases stay inside it."""

    sizes: Mapping[str, Collection[int]] = field(default_factory=dict)
    """The values that a label may take, such as `{"D": (32, 64), "N": range(16, 4097, 16)}`."""
    accepts: Callable[[OperatorCase], bool] | None = None
    """A further condition on a generated case."""
    layouts: Collection[str] | None = None
    """The kinds of view that inputs may be. None is all of them, and `()` is contiguous tensors only."""
    values: Collection[str] | None = None
    """The kinds of values to try. None is all of them."""
    free_inputs: Collection[str | int] = ()
    """Inputs from `input_factory`, by name or position, that may hold any float."""
