"""A library's entry point with its golden and its inputs, and the operator file that they make."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from operator_api import Domain, OperatorCase

Sizes = Mapping[str, int]

MASKED_LANES = ("masked-lanes",)
"""The result takes the masked-off lanes of a load with no `other` to be zero."""


@dataclass(frozen=True)
class Input:
    """A tensor, made from normal values of the shape that `dimensions` spells, such as "B T 3"."""

    dimensions: str
    make: Callable[[Tensor, Sizes], Tensor] | None = None
    differentiable: bool = True
    dtype: torch.dtype | None = None

    def shape(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(int(name) if name.isdigit() else sizes[name] for name in self.dimensions.split())


def shaped(dimensions: str, function: Callable[[Tensor], Tensor], dtype: torch.dtype | None = None) -> Input:
    return Input(dimensions, lambda x, _: function(x), dtype=dtype)


def scaled(dimensions: str, factor: float = 0.2) -> Input:
    return shaped(dimensions, lambda x: x * factor)


def unit(dimensions: str) -> Input:
    return shaped(dimensions, lambda x: F.normalize(x, dim=-1))


def log_decay(dimensions: str) -> Input:
    return shaped(dimensions, lambda x: F.logsigmoid(x) / 8, torch.float32)


def probabilities(dimensions: str) -> Input:
    return shaped(dimensions, lambda x: x.softmax(-1))


def log_probabilities(dimensions: str) -> Input:
    return shaped(dimensions, lambda x: x.log_softmax(-1))


def indices(dimensions: str, below: str) -> Input:
    return Input(dimensions, lambda x, sizes: torch.randint_like(x, sizes[below], dtype=torch.int64))


def constant(given: Input | str) -> Input:
    """An input for which the library gives no gradient."""
    return replace(Input(given) if isinstance(given, str) else given, differentiable=False)


@dataclass(frozen=True)
class Entry:
    """The golden is given float32 inputs, and its float results are rounded to `result_dtype` or `dtype`."""

    name: str
    op: Callable[..., Any]
    golden: Callable[..., Any]
    inputs: Sequence[Input | str]
    sizes: Sequence[Sizes]
    dtype: torch.dtype = torch.bfloat16
    result_dtype: torch.dtype | None = None
    gradients: bool = True
    overwrites: tuple[int, ...] = ()
    domain: Domain = field(default_factory=Domain)
    confirmed: tuple[str, ...] = ()
    """The library's own faults, as kinds of finding or as verdicts. confirm.py shows each without kassay's engine."""


def cases(names: str, *values: tuple[int, ...]) -> list[Sizes]:
    return [dict(zip(names.split(), sizes, strict=True)) for sizes in values]


def lose_last_column(op: Callable[..., Any]) -> Callable[..., Any]:
    """A planted fault: the last column of the first output is never written, as if a mask were one short."""

    def faulty(*inputs: Tensor) -> Any:
        (first, *others), structure = tree_flatten(op(*inputs))
        first = first.clone()
        torch.atleast_1d(first)[..., -1] = 0
        return tree_unflatten([first, *others], structure)

    return faulty


def shrink_gradient(op: Callable[..., Any]) -> Callable[..., Any]:
    """A planted fault: the outputs are right, but the gradient of the first input is a tenth too small."""

    def faulty(first: Tensor, *others: Tensor) -> Any:
        first = first.clone()
        if first.requires_grad:
            first.register_hook(lambda gradient: gradient * 0.9)
        return op(first, *others)

    return faulty


FAULTS = {"column": lose_last_column, "gradient": shrink_gradient}


def entries_of(library: str) -> dict[str, Entry]:
    """This imports the library, so a GPU must be there or be pretended."""
    return {entry.name: entry for entry in importlib.import_module(f"{library}_entries").ENTRIES}


def operator_file(library: str, name: str, fault: str | None = None) -> dict[str, object]:
    """The names that an operator file defines."""
    entry = entries_of(library)[name]
    inputs = [Input(given) if isinstance(given, str) else given for given in entry.inputs]

    def make_cases(runtime: Any) -> list[OperatorCase]:
        return [OperatorCase([given.shape(sizes) for given in inputs], sizes) for sizes in entry.sizes]

    def input_factory(case: OperatorCase, runtime: Any) -> tuple[Tensor, ...]:
        tensors = []
        for given, shape in zip(inputs, case.input_shapes, strict=True):
            x = torch.randn(shape, device=runtime.device)
            x = given.make(x, case.labels) if given.make else x
            tensors.append(x.to(given.dtype or entry.dtype) if x.is_floating_point() else x)
        return tuple(tensors)

    def golden(*tensors: Tensor) -> Any:
        held = [x if given.differentiable else x.detach() for given, x in zip(inputs, tensors, strict=True)]
        result = entry.golden(*(x.float() if x.is_floating_point() else x for x in held))
        dtype = entry.result_dtype or entry.dtype
        return tree_map_only(Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, result)

    def custom_op(*tensors: Tensor) -> Any:
        return entry.op(*(x if given.differentiable else x.detach() for given, x in zip(inputs, tensors, strict=True)))

    return {
        "OPERATOR_NAME": f"{library}.{name}" + (f" with a planted {fault} fault" if fault else ""),
        "DTYPE": entry.dtype,
        "GRADIENTS": entry.gradients,
        "OVERWRITES": entry.overwrites,
        "DOMAIN": entry.domain,
        "make_cases": make_cases,
        # With no factory, kassay makes the values, and is free to vary them.
        "input_factory": input_factory if any(given.make for given in inputs) else None,
        "golden": golden,
        "custom_op": FAULTS[fault](custom_op) if fault else custom_op,
    }
