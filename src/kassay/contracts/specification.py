"""What every contract has: checked options, named inputs, hard cases, and the way to its golden."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from importlib import import_module
from types import UnionType
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Union, get_args, get_origin

from kassay.errors import UsageError
from operator_api import OperatorCase
from operator_api.declarations import CONTRACT_CASE

if TYPE_CHECKING:
    from torch import Tensor

    from kassay.contracts.goldens.base import Golden

Sizes = Mapping[str, int]
HardCases = dict[str, tuple[int, ...]]
"""By the name of each case, its sizes in the order of `Contract.sizes`."""

OWN_CASE = "own"
LENGTHS = range(1, 521)
"""What a generated case may make of a length."""
_DTYPES = ("float16", "bfloat16", "float32")
_WORDS = {bool: "True or False", int: "a whole number", float: "a finite number", type(None): "None"}


@dataclass(frozen=True, kw_only=True, repr=False)
class Contract:
    """A specification. Its fields are the conventions on which implementations differ."""

    name: ClassVar[str]
    sizes: ClassVar[Mapping[str, Collection[int]]]
    """The labels of a case, and the values that generated cases may give them."""
    free_inputs: ClassVar[tuple[str, ...]] = ()
    """The inputs that may hold any float."""
    differentiable: ClassVar[tuple[str, ...]] = ()
    not_checked: ClassVar[tuple[str, ...]] = ()
    """What it specifies, and a pass does not show."""
    _golden: ClassVar[str]
    _may_be_zero: ClassVar[tuple[str, ...]] = ()

    dtype: Any = "float16"
    """Of the float inputs and outputs: a `torch.dtype` or its name."""
    backward: bool = False
    """Whether autograd's gradients are compared too."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", str(self.dtype).removeprefix("torch."))
        self._require(self.dtype in _DTYPES, f"dtype must be one of {', '.join(_DTYPES)}, not {self.dtype}")
        for option in fields(self):
            value = getattr(self, option.name)
            self._require(_fits(value, option.type), f"{option.name} must be {_words(option.type)}, not {value!r}")
            if type(value) is int and float not in (option.type, *get_args(option.type)):
                least = int(option.name not in self._may_be_zero)
                self._require(value >= least or option.name == "ignore_index", f"{option.name} must be {least} or more")
        self._require(not self.backward or bool(self.differentiable), "it has no gradients to compare")
        has_nan = getattr(self, "empty_rows", None) == "nan"
        self._require(not (self.backward and has_nan), "rows of NaN have no gradients, so choose another empty_rows")
        self._validate()

    def __repr__(self) -> str:
        chosen = (each.name for each in fields(self) if getattr(self, each.name) != each.default)
        return f"{self.name}({', '.join(f'{name}={getattr(self, name)!r}' for name in chosen)})"

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the op's arguments, in their order."""
        return tuple(name for name, is_present in self._inputs().items() if is_present)

    def hard_cases(self) -> list[OperatorCase]:
        cases = {name: dict(zip(self.sizes, sizes, strict=True)) for name, sizes in self._hard_cases().items()}
        return [OperatorCase((), {CONTRACT_CASE: name, **sizes}) for name, sizes in cases.items() if self.takes(sizes)]

    def case(self, **sizes: int) -> OperatorCase:
        """A case of your own. A size that is left out is that of the first hard case."""
        for name, size in sizes.items():
            self._require(name in self.sizes, f"{name} is not one of its sizes, which are {', '.join(self.sizes)}")
            self._require(type(size) is int and size > 0, f"the size {name} must be 1 or more, not {size!r}")
        labels = {**self.hard_cases()[0].labels, CONTRACT_CASE: OWN_CASE, **sizes}
        self._require(self.takes(labels), f"the sizes {sizes} do not fit the options of {self}")
        return OperatorCase((), labels)

    def takes(self, sizes: Sizes) -> bool:
        """Whether these options allow a case of these sizes."""
        return True

    def make_inputs(self, case: OperatorCase, device: Any = "cpu") -> tuple["Tensor", ...]:
        """Valid inputs, drawn with torch's generator."""
        return self.reference().make_inputs(case, device)

    def golden(self, *inputs: "Tensor") -> Any:
        """The right result."""
        return self.reference()(*inputs)

    def reference(self) -> "Golden[Any]":
        module, name = self._golden.split(":")
        return getattr(import_module(f"kassay.contracts.goldens.{module}"), name)(self)

    def _inputs(self) -> Mapping[str, object]:
        """Every input that it can have, and whether these options call for it."""
        raise NotImplementedError

    def _hard_cases(self) -> HardCases:
        raise NotImplementedError

    def _validate(self) -> None:
        """Refuse options that contradict each other."""

    def _require(self, condition: object, otherwise: str) -> None:
        if not condition:
            raise UsageError(f"In the contract {self.name}, {otherwise}.")


def _fits(value: object, kind: Any) -> bool:
    if get_origin(kind) in (Union, UnionType):
        return any(_fits(value, each) for each in get_args(kind))
    if get_origin(kind) is Literal:
        return any(type(value) is type(each) and value == each for each in get_args(kind))
    if kind is float:
        return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
    return kind is Any or type(value) is kind


def _words(kind: Any) -> str:
    if get_origin(kind) in (Union, UnionType):
        return " or ".join(map(_words, get_args(kind)))
    return " or ".join(map(repr, get_args(kind))) if get_origin(kind) is Literal else _WORDS.get(kind, "")
