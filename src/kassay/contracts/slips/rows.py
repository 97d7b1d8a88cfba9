"""Mistakes in norms, quantisers and rotations."""

import torch
from torch import Tensor

from kassay.contracts.goldens.base import spread, tiled
from kassay.contracts.goldens.rope import RopeGolden
from kassay.contracts.goldens.rows import NormGolden, RowQuantGolden
from kassay.contracts.slips.register import ANYTHING, forms, slip, tiles


@slip("other-centring")
class OtherCentring(NormGolden):
    @property
    def centres(self) -> bool:
        return not super().centres


@slip("other-variance")
class OneDegreeLess(NormGolden):
    def variance(self, centred: Tensor) -> Tensor:
        return super().variance(centred) * (centred.shape[-1] / (centred.shape[-1] - 1))


@slip("padding-in-variance", tiles)
class PaddingInVariance(NormGolden):
    def compute(self, x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        self._mean = self.mean(x.float()) * self.centres
        return super().compute(x, weight, bias)

    def variance(self, centred: Tensor) -> Tensor:
        width = centred.shape[-1]
        return super().variance(centred) + self._mean**2 * (-width % self.setting.tile / width)


@slip("mean-over-padding", forms(2, tiles))
class NormMeanOverPadding(NormGolden):
    """The first form has it in the mean and the variance, and the second in the mean alone."""

    def mean(self, x: Tensor) -> Tensor:
        return tiled(x, self.setting.tile).flatten(-2).mean(-1, keepdim=True)

    def variance(self, centred: Tensor) -> Tensor:
        return centred.square().mean(-1, keepdim=True) if self.setting.form else super().variance(centred)


@slip("statistics-per-tile", tiles)
class StatisticsPerTile(NormGolden):
    def mean(self, x: Tensor) -> Tensor:
        tile = self.setting.tile
        return spread(tiled(x, tile).sum(-1) / tiled(torch.ones_like(x), tile).sum(-1), tile, x.shape[-1])


@slip("bias-ignored", needs="bias")
class NormBiasIgnored(NormGolden):
    def compute(self, x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        return super().compute(x, weight)


@slip("max-without-abs")
class MaxWithoutAbs(RowQuantGolden):
    """Codes past the range may saturate or wrap, so the scales alone decide."""

    def largest(self, x: Tensor) -> Tensor:
        return x.amax(-1, keepdim=True)

    def compute(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return _with_codes_in_range(self, x, *super().compute(x))


def _with_codes_in_range(golden: RowQuantGolden, x: Tensor, codes: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    if codes.dtype != torch.int8:
        return codes, scale
    return codes.float().masked_fill(x.abs() > golden.largest(x.float()), ANYTHING), scale


@slip("scale-from-one-tile", forms(2, tiles))
class ScaleFromOneTile(RowQuantGolden):
    def largest(self, x: Tensor) -> Tensor:
        return super().largest(tiled(x, self.setting.tile)[..., -self.setting.form, :])

    def compute(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return _with_codes_in_range(self, x, *super().compute(x))


@slip("scale-per-tile", forms(2, tiles))
class ScalePerTile(RowQuantGolden):
    """The second form uses the largest value so far. Any tile's scale may be the one that is stored."""

    def largest(self, x: Tensor) -> Tensor:
        of_tiles = super().largest(tiled(x, self.setting.tile))[..., 0]
        return spread(of_tiles.cummax(-1).values if self.setting.form else of_tiles, self.setting.tile, x.shape[-1])

    def stored(self, scale: Tensor) -> Tensor:
        first = super().stored(scale)
        return first if scale.shape[-1] <= self.setting.tile else torch.full_like(first, ANYTHING)


@slip("truncating-quantiser", forms(3))
class TruncatingQuantiser(RowQuantGolden):
    """Towards zero, downwards, and towards zero after adding a half."""

    def rounded(self, scaled: Tensor) -> Tensor:
        return (scaled.trunc(), scaled.floor(), (scaled + 0.5).trunc())[self.setting.form]

    def compute(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """A row's largest value lies right on a step."""
        codes, scale = super().compute(x)
        return codes.float().masked_fill(x.abs() == self.largest(x), ANYTHING), scale


@slip("positions-ignored", needs="positions")
class PositionsIgnored(RopeGolden):
    def positions(self, rows: Tensor, given: Tensor | None) -> Tensor:
        return rows


@slip("position-within-tile", tiles)
class RotationWithinTile(RopeGolden):
    def positions(self, rows: Tensor, given: Tensor | None) -> Tensor:
        return super().positions(rows % self.setting.tile, given)
