"""Latent attention and Sage attention, each of which is plain attention on inputs that it prepares."""

from dataclasses import fields
from typing import Any

import torch
from torch import Tensor

from kassay.contracts.attention_family import Attention, Mla, SageAttention
from kassay.contracts.goldens.attention import AttentionGolden
from kassay.contracts.goldens.base import Inputs, real, spread, tiled
from kassay.contracts.specification import Contract, Sizes


def _as_attention(spec: Contract, **options: Any) -> Attention:
    own = {each.name: getattr(spec, each.name) for each in fields(spec)}
    return Attention(**{each.name: own[each.name] for each in fields(Attention) if each.name in own} | options)


class MlaGolden(AttentionGolden):
    contract: Mla

    def __init__(self, spec: Mla) -> None:
        super().__init__(_as_attention(spec, layout="BSND", head_dim=spec.score_width, value_dim=spec.latent_dim))
        self.contract = spec

    def draw(self, case: str, n: Sizes) -> Inputs:
        drawn = super().draw(case, {**n, "HKV": 1, "G": n["H"]})
        widths = [self.contract.latent_dim, self.contract.rope_dim]
        # Column 0 bears the hard scores, and in the latent part it would be a value too.
        (q, q_rope), (latent, k_rope) = (each.flip(-1).split(widths, -1) for each in (drawn["q"], drawn["k"][:, :, 0]))
        return drawn | {"q": q, "q_rope": q_rope, "latent": latent, "k_rope": k_rope}

    def compute(self, **inputs: Tensor) -> Any:
        q, latent = torch.cat([inputs["q"], self.rotary(inputs["q_rope"])], -1), inputs["latent"]
        k = torch.cat([latent, inputs["k_rope"]], -1)
        return super().compute(**inputs | {"q": q, "k": k[:, :, None], "v": latent[:, :, None]})

    def rotary(self, q_rope: Tensor) -> Tensor:
        return q_rope


class SageGolden(AttentionGolden):
    """Codes over their scale, plus the keys' mean, give the same scores as an int8 product and its compensation."""

    contract: SageAttention

    def __init__(self, spec: SageAttention) -> None:
        super().__init__(_as_attention(spec))
        self.contract = spec

    def draw(self, case: str, n: Sizes) -> Inputs:
        drawn, spec = super().draw(case, n), self.contract
        # Real keys have large means, which drift along the sequence.
        means = torch.randn(n["B"], n["HKV"], spec.head_dim, -(-n["SK"] // spec.k_block))
        means[:, :, 0] = 6.0
        drawn["k"] = (drawn["k"] + spread(means, spec.k_block, n["SK"]).mT).to(self.dtype)
        if case == "zero-blocks":
            drawn["q"][:, :, spec.q_block :], drawn["k"][:, :, spec.k_block : 2 * spec.k_block] = 0, 0
        return drawn

    def compute(self, **inputs: Tensor) -> Any:
        spec, q, k = self.contract, real(inputs["q"]), real(inputs["k"])
        mean = self.mean(k)
        centred = k - mean
        reach = torch.maximum(centred.abs(), mean.abs()) if spec.scale_covers_mean else centred.abs()
        q, k = self.rounded(q, q.abs(), spec.q_block), self.restored(self.rounded(centred, reach, spec.k_block), mean)
        result = super().compute(q=q, k=k, v=inputs["v"])
        return (result[0].to(inputs["q"].dtype), result[1]) if spec.lse else result.to(inputs["q"].dtype)

    def mean(self, k: Tensor) -> Tensor:
        """For each key, that of its block or sequence."""
        if self.contract.smoothing is None:
            return torch.zeros_like(k)
        block = self.contract.k_block if self.contract.smoothing == "block" else k.shape[2]
        return spread(tiled(k.mT, block).sum(-1) / self.keys_in_blocks(k, block), block, k.shape[2]).mT

    def keys_in_blocks(self, k: Tensor, block: int) -> Tensor:
        return (k.shape[2] - torch.arange(0, k.shape[2], block, device=k.device)).clamp(max=block)

    def rounded(self, x: Tensor, magnitudes: Tensor, block: int) -> Tensor:
        largest = tiled(magnitudes.amax(-1), block).amax(-1)
        factor = spread(127 / largest.masked_fill(~largest.bool(), 1.0), block, x.shape[2])[..., None]
        return self.codes(x * factor) / factor

    def codes(self, scaled: Tensor) -> Tensor:
        return scaled.round()

    def restored(self, centred: Tensor, mean: Tensor) -> Tensor:
        return centred + mean
