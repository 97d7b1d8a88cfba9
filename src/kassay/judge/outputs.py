"""Nested outputs: their leaves, and whether two have the same structure."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kassay.tracing.shadows import has_shadow

ROOT = "output"
_NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


def leaves(nest: object, path: str = ROOT) -> Iterator[tuple[str, object]]:
    """Each leaf with its path, such as `output['range'][0]`."""
    children = _children(nest)
    if children is None:
        yield path, nest
        return
    for step, child in children.items():
        yield from leaves(child, path + step)


def float_tensors(nest: object) -> list[Tensor]:
    """The dense float tensors among the leaves, and the parameters of the modules among them."""
    found: list[object] = []
    for _, leaf in leaves(nest):
        found += leaf.parameters() if isinstance(leaf, torch.nn.Module) else [leaf]
    return [leaf for leaf in found if isinstance(leaf, Tensor) and has_shadow(leaf.dtype) and not leaf.is_sparse]


def as_tensor(leaf: object) -> Tensor | None:
    """The numbers in a leaf, or None if it has none."""
    if isinstance(leaf, Tensor):
        return (leaf if leaf.layout is torch.strided else leaf.to_dense()).detach().resolve_conj().resolve_neg()
    if isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "biufc":
        return torch.from_numpy(np.array(leaf))
    if type(leaf) in _NUMBERS and not (isinstance(leaf, int) and leaf.bit_length() > 63):
        return torch.tensor(leaf, dtype=_NUMBERS[type(leaf)])
    return None


@dataclasses.dataclass(frozen=True)
class Mismatch:
    """A difference that leaves no values to compare."""

    kind: str
    message: str
    subject: str = ""


def pair(given: object, expected: object, path: str = ROOT) -> Iterator[tuple[str, object] | Mismatch]:
    """The given leaves that are of the same kind as the expected ones, and what differs elsewhere."""
    ours, theirs = _children(expected), _children(given)
    if ours is None and theirs is None:
        yield _leaf_mismatch(given, expected, path) or (path, given)
    elif ours is None or theirs is None or isinstance(given, list | tuple) != isinstance(expected, list | tuple):
        yield Mismatch("structure", f"{path} is {_describe(given)}, but the golden's is {_describe(expected)}.")
    elif isinstance(expected, list | tuple) and len(ours) != len(theirs):
        yield Mismatch("structure", f"{path} has {len(theirs)} items, but the golden's has {len(ours)}.")
    else:
        if missing := [path + step for step in ours if step not in theirs]:
            yield Mismatch("structure", f"The golden returns {', '.join(missing)}, which the custom op does not.")
        if extra := [path + step for step in theirs if step not in ours]:
            yield Mismatch("structure", f"The custom op returns {', '.join(extra)}, which the golden does not.")
        for step in ours:
            if step in theirs:
                yield from pair(theirs[step], ours[step], path + step)


def _children(nest: object) -> dict[str, Any] | None:
    if isinstance(nest, Mapping):
        return {f"[{key!r}]": child for key, child in nest.items()}
    if isinstance(nest, list | tuple):
        return {f"[{index}]": child for index, child in enumerate(nest)}
    if dataclasses.is_dataclass(nest) and not isinstance(nest, type):
        return {f".{field.name}": getattr(nest, field.name) for field in dataclasses.fields(nest)}
    return None


def _leaf_mismatch(given: Any, expected: Any, path: str) -> Mismatch | None:
    plain = (Tensor, torch.nn.Parameter)
    if type(given) is not type(expected) and not (type(given) in plain and isinstance(expected, Tensor)):
        if isinstance(given, Tensor) and isinstance(expected, Tensor):
            return Mismatch(
                "tensor-type",
                f"{path} is a {type(given).__name__}, a subclass of Tensor, which could compute its values while "
                "they are compared. Return a plain tensor.",
            )
        return Mismatch("structure", f"{path} is {_describe(given)}, but the golden's is {_describe(expected)}.")
    if not isinstance(expected, Tensor | np.ndarray):
        return None
    if given.shape != expected.shape:
        shapes = f"{tuple(given.shape)}, but the golden's has shape {tuple(expected.shape)}"
        return Mismatch("shape", f"{path} has shape {shapes}.")
    if given.dtype != expected.dtype:
        message = f"{path} is {dtype_name(given.dtype)}, but the golden's is {dtype_name(expected.dtype)}."
        return Mismatch("dtype", message, path)
    if isinstance(given, Tensor) and given.is_meta:
        return Mismatch("tensor-type", f"{path} is on the meta device, so it has no values.")
    return None


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def _describe(value: object) -> str:
    if value is None:
        return "None"
    if isinstance(value, Tensor):
        return f"a tensor of shape {tuple(value.shape)}"
    name = type(value).__name__
    size = f" of {len(value)}" if isinstance(value, list | tuple | Mapping) else ""
    return f"{'an' if name[0] in 'aeiou' else 'a'} {name}{size}"
