"""Mistakes in matrix products."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise, product
from typing import Any

import torch
from torch import Tensor

from kassay.contracts.goldens.base import Setting, real
from kassay.contracts.goldens.products import GroupedGolden, MatmulGolden, Multiplying
from kassay.contracts.slips.register import slip, tiles

_SPLITS = (2, 4, 3, 8, 16)


def _ways_to_split(sizes: Sequence[int]) -> Iterator[Setting]:
    """Each tile is a split, or splits are runs of whole tiles, or they take the tiles in turn."""
    yield from tiles(sizes)
    for splits, tile in product(_SPLITS, (1, *sizes)):
        yield from (Setting(tile=tile, splits=splits, form=form) for form in range(1 + (tile > 1)))


@slip("tail-dropped", tiles)
class DepthTailDropped(Multiplying[Any]):
    def product(self, a: Tensor, b: Tensor) -> Tensor:
        kept = len(b) // self.setting.tile * self.setting.tile
        return super().product(a[:, :kept], b[:kept])


@slip("accumulator-overwritten", tiles)
class AccumulatorOverwritten(Multiplying[Any]):
    def product(self, a: Tensor, b: Tensor) -> Tensor:
        last = (len(b) - 1) // self.setting.tile * self.setting.tile
        return super().product(a[:, last:], b[last:])


@slip("bias-ignored", needs="bias")
class ProductBiasIgnored(Multiplying[Any]):
    def biased(self, product: Tensor, bias: Tensor | None) -> Tensor:
        return product


@slip("bias-after-activation", needs="bias")
class BiasAfterActivation(Multiplying[Any]):
    def activated(self, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
        return self.biased(super().activated(a, b, None), bias)


@slip("bias-per-split", lambda sizes: [*(Setting(splits=count) for count in range(2, 17)), *tiles(sizes)], needs="bias")
class BiasPerSplit(Multiplying[Any]):
    def activated(self, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
        times = self.setting.splits or -(-len(b) // self.setting.tile)
        return super().activated(a, b, None if bias is None else real(bias) * times)


@slip("activation-per-split", _ways_to_split, needs="activation")
class ActivationPerSplit(Multiplying[Any]):
    """The first split adds the bias."""

    def activated(self, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
        splits, count = self.setting.splits, -(-len(b) // self.setting.tile)
        owners = torch.arange(len(b), device=b.device) // self.setting.tile
        if splits:
            owners = owners % splits if self.setting.form else owners // -(-count // splits)
        owned = owners == torch.arange(splits or count, device=b.device)[:, None]
        parts = self.product(a * owned[:, None], b)
        return self.activate(self.biased(parts[0], bias)) + self.activate(parts[1:]).sum(0)


@slip("offset-after-scale", needs="offset")
class OffsetAfterScale(MatmulGolden):
    def dequantised(self, codes: Tensor, scale: Tensor, offset: Tensor) -> Tensor:
        return codes * scale + offset


@slip("scale-inverted", needs="dequant")
class WeightScaleInverted(MatmulGolden):
    def dequantised(self, codes: Tensor, scale: Tensor, offset: Tensor) -> Tensor:
        return (codes + offset) / scale


@slip("first-group-scale", needs="dequant")
class FirstGroupScale(MatmulGolden):
    def by_depth(self, values: Tensor, depth: int) -> Tensor:
        return real(values[0] if self.spec.dequant == "group" else values)


@slip("empty-groups-skipped")
class EmptyGroupsSkipped(GroupedGolden):
    def assignment(self, counts: list[int]) -> tuple[list[int], list[int]]:
        return super().assignment([count for count in counts if count])


@slip("first-weight-only")
class FirstWeightOnly(GroupedGolden):
    def assignment(self, counts: list[int]) -> tuple[list[int], list[int]]:
        return counts, [0] * len(counts)


@slip("tile-crosses-groups", tiles)
class TileCrossesGroups(GroupedGolden):
    def assignment(self, counts: list[int]) -> tuple[list[int], list[int]]:
        tile = self.setting.tile
        bounds = [min(end + -end % tile, sum(counts)) for end in accumulate(counts, initial=0)]
        return super().assignment([end - start for start, end in pairwise(bounds)])
