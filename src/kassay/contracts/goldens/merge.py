"""The merge of split-KV partial results: a softmax over the splits' LSEs weighs their outputs."""

import math
from typing import Any

import torch
from torch import Tensor

from kassay.contracts.attention_family import SplitKvMerge
from kassay.contracts.goldens.base import Inputs, real, uniform
from kassay.contracts.goldens.weighing import Weighing, ramp
from kassay.contracts.specification import Sizes


class MergeGolden(Weighing[SplitKvMerge]):
    def draw(self, case: str, n: Sizes) -> Inputs:
        spec, splits, rows = self.spec, n["SPLITS"], n["ROWS"]
        out = torch.randn(splits, rows, spec.value_dim)
        maxima, sums = torch.randn(splits, rows) * 2, uniform(1, 9, splits, rows)
        counts = (splits - torch.arange(rows) % splits).int()
        if case == "rising-maximum":
            maxima = maxima / 8 + 6 * ramp(splits)[:, None]
        elif case == "extreme-scores":
            maxima[:, 0], maxima[:, -1] = maxima[:, 0] + 800, maxima[:, -1] - 800
        elif case == "empty-splits":
            empty = (torch.arange(splits)[:, None] + torch.arange(rows)) % 3 == 0
            if spec.empty_rows == "never":
                empty[(counts - 1).long() if spec.split_counts else -1, torch.arange(rows)] = False
            else:
                empty[:, -1] = True
            maxima[empty], sums[empty], out[empty] = -math.inf, 0.0, 0.0
        return {
            "partial": out * sums[..., None] if spec.partials == "unnormalised" else out,
            "lse": (maxima + sums.log()) / self.nats,
            "maxima": maxima / self.nats,
            "sums": sums,
            "counts": counts,
        }

    @property
    def nats(self) -> float:
        """In one unit of the maxima and LSEs."""
        return math.log(2) if self.spec.lse_base == "2" else 1.0

    def compute(self, **inputs: Tensor) -> Any:
        outs = real(inputs["partial"]).transpose(0, 1)
        if self.spec.partials == "lse":
            logits = real(inputs["lse"]).T * self.nats
        else:
            sums = real(inputs["sums"]).T
            sums = sums.masked_fill(~sums.bool(), 1.0)
            logits = self.maxima(real(inputs["maxima"]).T) * self.nats + sums.log()
            outs = outs / sums[..., None] if self.spec.partials == "unnormalised" else outs
        if self.spec.split_counts:
            logits = self.written(logits, inputs["counts"])
        weights, lse = self.weigh(logits)
        out, lse = self.settle((weights[..., None] * outs).sum(1), lse)
        return (out.to(self.dtype), lse[:, 0]) if self.spec.lse else out.to(self.dtype)

    def maxima(self, maxima: Tensor) -> Tensor:
        return maxima

    def written(self, logits: Tensor, counts: Tensor) -> Tensor:
        return logits.masked_fill(torch.arange(logits.shape[1], device=logits.device) >= counts[:, None], -math.inf)
