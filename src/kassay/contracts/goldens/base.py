"""What all goldens share: their calling convention, their random inputs, and work in blocks."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from kassay.contracts.specification import OWN_CASE, Contract, Sizes
from operator_api import OperatorCase
from operator_api.declarations import CONTRACT_CASE

Spec = TypeVar("Spec", bound=Contract)
Inputs = dict[str, Tensor]
Block = Callable[[slice, slice], Sequence[Tensor]]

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


def blockwise(
    block: Block, planes: int, rows: int, *, reads: Iterable[Tensor | None], per_row: int, per_plane: int = 0
) -> Sequence[Tensor]:
    """The results of `block(planes, rows)`, whose first two axes those are, made within the bound on a block.

    Each row takes `per_row` elements, and each plane at least `per_plane`. `reads` are the tensors that it uses, of
    which none may come from another.
    """
    blocks = list(product(_spans(planes, max(rows * per_row, per_plane)), _spans(rows, per_row)))
    if len(blocks) == 1:
        return block(*blocks[0])
    return _Blockwise.apply(block, blocks, *(each for each in reads if each is not None and each.requires_grad))


class _Blockwise(torch.autograd.Function):
    """Nothing outlives its block. Even a checkpoint's few bytes would pin the freed scores in the heap."""

    @staticmethod
    def forward(ctx: Any, block: Block, blocks: list[tuple[slice, slice]], *reads: Tensor) -> tuple[Tensor, ...]:
        ctx.block, ctx.blocks, ctx.reads = block, blocks, reads
        wholes: list[Tensor] = []
        for where in blocks:
            parts = block(*where)
            wholes = wholes or [part.new_zeros(*(span.stop for span in blocks[-1]), *part.shape[2:]) for part in parts]
            for whole, part in zip(wholes, parts, strict=True):
                whole[where] = part
        return tuple(wholes)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        totals = [torch.zeros_like(each) for each in ctx.reads]
        for where in ctx.blocks:
            with torch.enable_grad():
                parts = ctx.block(*where)
            shares = torch.autograd.grad(parts, ctx.reads, [each[where] for each in upstream], materialize_grads=True)
            for total, share in zip(totals, shares, strict=True):
                total += share
        return None, None, *totals


def _spans(count: int, elements_each: int) -> list[slice]:
    """No items make one empty span."""
    step = max(BLOCK_ELEMENTS // max(elements_each, 1), 1)
    return [slice(start, min(start + step, count)) for start in range(0, max(count, 1), step)]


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
