"""Rotary position embedding."""

import torch
from torch import Tensor

from kassay.contracts.goldens.base import Golden, Inputs, real
from kassay.contracts.row_family import Rope
from kassay.contracts.specification import Sizes

_CACHED_TOKENS = 100


class RopeGolden(Golden[Rope]):
    def draw(self, case: str, n: Sizes) -> Inputs:
        spec, pairs = self.spec, (self.spec.rotary_dim or self.spec.head_dim) // 2
        x = self.normal(n["B"], n["S"], n["H"], spec.head_dim)
        rows = n["S"] + _CACHED_TOKENS * spec.positions
        angles = torch.arange(rows)[:, None] * 10000 ** (-torch.arange(pairs, dtype=torch.float64) / pairs)
        return {
            "x": x.transpose(1, 2) if spec.layout == "BNSD" else x,
            "cos": angles.cos().float(),
            "sin": angles.sin().float(),
            "positions": torch.randint(1, rows + (rows == 1), (n["B"], n["S"]), dtype=torch.int32),
        }

    def compute(self, x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None = None) -> Tensor:
        spec, pairs = self.spec, cos.shape[-1]
        rows = self.positions(torch.arange(x.shape[spec.layout.index("S")], device=x.device)[None], positions)
        cos, sin = (real(table)[rows].unsqueeze(spec.layout.index("N")) for table in (cos, sin))
        sin = -sin if spec.inverse else sin
        axis, shape = (-2, (2, pairs)) if spec.pairing == "halves" else (-1, (pairs, 2))
        first, second = real(x[..., : 2 * pairs]).unflatten(-1, shape).unbind(axis)
        turned = torch.stack([first * cos - second * sin, second * cos + first * sin], axis).flatten(-2)
        return torch.cat([turned.to(x.dtype), x[..., 2 * pairs :]], -1)

    def positions(self, rows: Tensor, given: Tensor | None) -> Tensor:
        return rows if given is None else given.long()
