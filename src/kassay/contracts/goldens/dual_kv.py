"""Attention of a grid of queries, whose keys and values are each the sum of the row's and the column's."""

import math

import torch
from torch import Tensor

from kassay.contracts.attention_family import DualKvAttention
from kassay.contracts.goldens.base import Inputs, blockwise, real
from kassay.contracts.goldens.weighing import Weighing, ramp
from kassay.contracts.specification import Sizes


class DualKvGolden(Weighing[DualKvAttention]):
    def draw(self, case: str, n: Sizes) -> Inputs:
        spec, planes, width = self.spec, (n["B"], n["H"]), self.spec.head_dim
        unit = 1 / (spec.scale or 1.0)
        drawn = {"q": self.normal(*planes, n["N"], n["M"], width, deviation=unit * width**-0.5)}
        for name, axis in (("k1", "N"), ("v1", "N"), ("k2", "M"), ("v2", "M")):
            drawn[name] = self.normal(*planes, n[axis], n["K"], width)
        if case == "rising-maximum":
            drawn["q"][..., 0], drawn["k1"][..., 0] = unit, 4 * ramp(n["K"])
        kept = torch.rand(n["B"], n["N"], n["K"]) < 0.7
        kept[:, 0, : n["K"] * 3 // 4], kept[..., -1] = False, True
        if spec.empty_rows != "never":
            kept[:, 1::7] = False
        return drawn | {"mask": kept == (spec.mask == "keep")}

    def compute(self, q: Tensor, k1: Tensor, v1: Tensor, k2: Tensor, v2: Tensor, mask: Tensor | None = None) -> Tensor:
        batch, heads, rows, columns, _ = q.shape
        hidden = torch.zeros_like(k1[:, 0, :, :, 0], dtype=torch.bool) if mask is None else self.hidden(mask)
        by_row = [real(q), real(k1), real(v1), hidden[:, None].expand(-1, heads, -1, -1)]
        by_row, by_column = [each.flatten(0, 1) for each in by_row], [real(each).flatten(0, 1) for each in (k2, v2)]

        def block(planes: slice, some: slice) -> list[Tensor]:
            return [self.block(*(each[planes, some] for each in by_row), *(each[planes] for each in by_column))]

        [out] = blockwise(block, batch * heads, rows, reads=by_row + by_column, per_row=columns * k1.shape[3])
        return out.unflatten(0, (batch, heads)).to(q.dtype)

    def hidden(self, mask: Tensor) -> Tensor:
        return mask == (self.spec.mask == "drop")

    def block(self, q: Tensor, k1: Tensor, v1: Tensor, hidden: Tensor, k2: Tensor, v2: Tensor) -> Tensor:
        first, second = q @ k1.mT, (q.transpose(1, 2) @ k2.mT).transpose(1, 2)
        on_first, on_second, lse = self.weights(first, second, hidden[:, :, None])
        return self.settle(on_first @ v1 + (on_second.transpose(1, 2) @ v2).transpose(1, 2), lse)[0]

    def weights(self, first: Tensor, second: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Those of each set of values, and the LSE."""
        weights, lse = self.weigh(((first + second) * self.scale).masked_fill(hidden, -math.inf))
        return weights, weights, lse
