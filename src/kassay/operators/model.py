"""The one form that every input format is turned into."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from kassay.errors import UsageError
from operator_api import Domain, LaunchPlan, OperatorCase, PrepareContext, RuntimeContext, ShmemConfig

ArgumentKey = int | str
"""An argument's position, or its keyword."""


@dataclass(frozen=True, kw_only=True)
class Operator:
    """A golden, the op that should match it, and the cases to try. It has `custom_op` or `build_plan`, not both."""

    name: str
    make_cases: Callable[[RuntimeContext], Sequence[OperatorCase]]
    golden: Callable[..., Any]
    custom_op: Callable[..., Any] | None = None
    build_plan: Callable[[PrepareContext], LaunchPlan] | None = None
    input_factory: Callable[[OperatorCase, RuntimeContext], Any] | None = None
    dtype: torch.dtype = torch.bfloat16
    shmem: ShmemConfig | None = None
    gradients: bool = False
    overwrites: Collection[ArgumentKey] = ()
    approximate: bool = False
    domain: Domain = field(default_factory=Domain)
    contract: Any = None
    """The `kassay.contracts.Contract` that gave it its golden, if one did."""
    has_own_inputs: bool = False
    """Whether the file's `input_factory` stands in for the contract's."""
    not_checked: tuple[str, ...] = ()
    reweighted: "Callable[[], Operator] | None" = None
    """For a model: the same, with other values for the weights that start as constants."""

    def __post_init__(self) -> None:
        parameters = [each for function in self._functions for each in _parameters(function)]
        if any(each.kind is each.VAR_KEYWORD for each in parameters):
            return
        names = list(dict.fromkeys(each.name for each in parameters))
        for setting, keys in (("OVERWRITES", self.overwrites), ("DOMAIN.free_inputs", self.domain.free_inputs)):
            for key in keys:
                if isinstance(key, str) and key not in names:
                    raise UsageError(f"{setting} names {key!r}, which is not an input. The inputs are {names}.")

    def name_of(self, key: ArgumentKey) -> str:
        """What the user calls an argument."""
        return next((alias for alias in self._aliases(key) if isinstance(alias, str)), f"args[{key}]")

    def is_among(self, key: ArgumentKey, chosen: Collection[ArgumentKey]) -> bool:
        """Whether `chosen` holds an argument, by any of its names or by its position."""
        return any(alias in chosen for alias in self._aliases(key))

    @property
    def _functions(self) -> list[Callable[..., Any]]:
        return [function for function in (self.custom_op, self.golden) if function is not None]

    def _aliases(self, key: ArgumentKey) -> list[ArgumentKey]:
        aliases = [key]
        for function in self._functions:
            names = [each.name for each in _parameters(function) if each.kind <= each.POSITIONAL_OR_KEYWORD]
            if isinstance(key, int):
                aliases += names[key : key + 1]
            elif key in names:
                aliases.append(names.index(key))
        return aliases


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    if isinstance(function, torch.nn.Module):
        function = function.forward
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # Most of torch's built-in functions have no signature.
        return []
