"""The softmax at the heart of several goldens."""

import math

import torch
from torch import Tensor

from kassay.contracts.goldens.base import Golden, Spec

Weights = tuple[Tensor, Tensor]
"""The weights, and each row's LSE in an axis of one."""


class Weighing(Golden[Spec]):
    def weigh(self, scores: Tensor, sink: Tensor | None = None) -> Weights:
        """Hidden scores are -inf. `sink` is one more logit in each row, which takes weight and has no value."""
        if scores.shape[-1]:
            return self.softmax(scores, sink)
        weights, lse = self.softmax(torch.nn.functional.pad(scores, (0, 1), value=-math.inf), sink)
        return weights[..., :0], lse

    def softmax(self, scores: Tensor, sink: Tensor | None) -> Weights:
        """A row that sees nothing gets weights of 0 and an LSE of -inf."""
        logits = with_sink(scores, sink)
        empty = logits.isneginf().all(-1, keepdim=True)
        logits = logits.masked_fill(empty, 0.0)
        weights = logits.softmax(-1)[..., : scores.shape[-1]].masked_fill(empty, 0.0)
        return weights, logits.logsumexp(-1, keepdim=True).masked_fill(empty, -math.inf)

    def settle(self, out: Tensor, lse: Tensor) -> Weights:
        """Apply the conventions for rows that see nothing, and for the LSE."""
        empty = lse.isneginf()
        if getattr(self.spec, "empty_rows", None) == "nan":
            out = out.masked_fill(empty, math.nan)
        if getattr(self.spec, "lse_base", None) == "2":
            lse = lse / math.log(2)
        fill = {"-inf": -math.inf, "inf": math.inf, "zero": 0.0}[getattr(self.spec, "empty_lse", "-inf")]
        return out, lse.masked_fill(empty, fill)

    @property
    def scale(self) -> float:
        return getattr(self.spec, "score_scale", 1.0)


def with_sink(scores: Tensor, sink: Tensor | None) -> Tensor:
    return scores if sink is None else torch.cat([scores, sink.expand(*scores.shape[:-1], 1)], -1)


def ramp(count: int) -> Tensor:
    """From 0 to 1, so that every tile of a row raises its running maximum."""
    return torch.arange(count) / max(count - 1, 1)
