"""What all goldens share: their calling convention, their random inputs, and work in blocks."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from kassay.contracts.specification import OWN_CASE, Contract, Sizes
from operator_api import OperatorCase
from operator_api.declarations import CONTRACT_CASE

Spec = TypeVar("Spec", bound=Contract)
Inputs = dict[str, Tensor]

BLOCK_ELEMENTS = 2**22
"""The most scores that a golden holds at once, unless one row has more."""


@dataclass(frozen=True, kw_only=True)
class Setting:
    """What a mistake's result depends on, besides the inputs."""

    tile: int = 0
    splits: int = 0
    form: int = 0
    """Which of its few forms it takes."""


class Golden(Generic[Spec]):
    """A subclass has `draw`, and `compute`, which takes the inputs by name."""

    compute: Callable[..., Any]

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.contract: Any = spec
        """The user's, where `spec` is a more general one that it is put in terms of."""
        self.setting = Setting()
        self.dtype: torch.dtype = getattr(torch, spec.dtype)

    def __call__(self, *inputs: Tensor) -> Any:
        names = self.contract.inputs
        if len(inputs) != len(names):
            raise TypeError(f"{self.contract} takes ({', '.join(names)}), and was given {len(inputs)} inputs.")
        return self.compute(**dict(zip(names, inputs, strict=True)))

    def make_inputs(self, case: OperatorCase, device: Any) -> tuple[Tensor, ...]:
        drawn = self.draw(case.labels.get(CONTRACT_CASE, OWN_CASE), case.labels)
        wanted = self.contract.differentiable if self.contract.backward else ()
        inputs = ((name, drawn[name].contiguous().to(device)) for name in self.contract.inputs)
        return tuple(tensor.requires_grad_(name in wanted and tensor.is_floating_point()) for name, tensor in inputs)

    def draw(self, case: str, n: Sizes) -> Inputs:
        """On the CPU. It may hold more than the options call for."""
        raise NotImplementedError

    def normal(self, *shape: int, deviation: float = 1.0, mean: float = 0.0) -> Tensor:
        return (torch.randn(shape) * deviation + mean).to(self.dtype)


def real(tensor: Tensor) -> Tensor:
    """In float32, unless it is wider."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def uniform(low: float, high: float, *shape: int) -> Tensor:
    return torch.rand(shape) * (high - low) + low


def int32(values: object) -> Tensor:
    return torch.as_tensor(values, dtype=torch.int32)


def spans(count: int, elements_each: int) -> Iterator[slice]:
    """Runs of `count` items, each within the bound on a block. No items make one empty run."""
    step = max(BLOCK_ELEMENTS // max(elements_each, 1), 1)
    return (slice(start, min(start + step, count)) for start in range(0, max(count, 1), step))


def recomputed(function: Callable[..., Any], *arguments: object, elements: int) -> Any:
    """Call it on one block of so many `elements` in all. Autograd would keep every block, so it makes them again."""
    if elements > BLOCK_ELEMENTS and torch.is_grad_enabled():
        return checkpoint(function, *arguments, use_reentrant=False, preserve_rng_state=False)
    return function(*arguments)


def joined(parts: list[Tensor], dim: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)


def key_heads(heads: int, shared: int, mapping: str) -> list[int]:
    """The key head that each head reads."""
    if shared < 1 or heads % shared:
        raise ValueError(f"{heads} heads cannot share {shared} key heads evenly.")
    return [head // (heads // shared) if mapping == "grouped" else head % shared for head in range(heads)]


def tiled(x: Tensor, tile: int, fill: float = 0.0) -> Tensor:
    """With the last axis padded and cut into tiles."""
    padded = torch.nn.functional.pad(x, (0, -x.shape[-1] % tile), value=fill)
    return padded.unflatten(-1, (math.ceil(x.shape[-1] / tile), tile))


def spread(of_tiles: Tensor, tile: int, width: int) -> Tensor:
    """One value for each tile becomes one for each column."""
    return of_tiles[..., torch.arange(width, device=of_tiles.device) // tile]
