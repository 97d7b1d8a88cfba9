"""Mistakes in a softmax, above all an online one. They can befall every golden that has one."""

import math
from typing import Any

import torch
from torch import Tensor

from kassay.contracts.goldens.base import spread, tiled
from kassay.contracts.goldens.weighing import Weighing, Weights, with_sink
from kassay.contracts.slips.register import ANYTHING, forms, slip, tiles

_EPSILONS = (1e-6, 1e-5, 1e-4, 1e-3)
_SMALLEST_TILE = 8


def _finite(maximum: Tensor) -> Tensor:
    return maximum.masked_fill(maximum.isneginf(), 0.0)


def _nonzero(total: Tensor) -> Tensor:
    return total.masked_fill(total == 0, 1.0)


class _Online(Weighing[Any]):
    """The state in which a right online softmax ends."""

    def state(self, scores: Tensor, sink: Tensor | None) -> tuple[Tensor, Tensor]:
        logits = with_sink(scores, sink)
        maximum = _finite(logits.amax(-1, keepdim=True))
        return maximum, (logits - maximum).exp().sum(-1, keepdim=True)

    def stale(self, scores: Tensor, sink: Tensor | None) -> Tensor:
        """Each exponential as its tile made it. The forms go forwards, backwards, and forwards from the sink."""
        maxima, form = tiled(scores, self.setting.tile, -math.inf).amax(-1), self.setting.form
        running = maxima.flip(-1).cummax(-1).values.flip(-1) if form == 1 else maxima.cummax(-1).values
        running = running if sink is None or form != 2 else torch.maximum(running, sink)
        return (scores - spread(_finite(running), self.setting.tile, scores.shape[-1])).exp()


def _result(exponentials: Tensor, maximum: Tensor, total: Tensor) -> Weights:
    return exponentials / _nonzero(total), maximum + total.log()


@slip("divided-twice")
class DividedTwice(_Online):
    def softmax(self, scores: Tensor, sink: Tensor | None) -> Weights:
        weights, lse = super().softmax(scores, sink)
        return weights / _nonzero(self.state(scores, sink)[1]), lse


@slip("never-divided")
class NeverDivided(_Online):
    def softmax(self, scores: Tensor, sink: Tensor | None) -> Weights:
        weights, lse = super().softmax(scores, sink)
        return weights * self.state(scores, sink)[1], lse


@slip("accumulator-not-rescaled", forms(3, tiles))
class AccumulatorNotRescaled(_Online):
    def softmax(self, scores: Tensor, sink: Tensor | None) -> Weights:
        weights, lse = _result(self.stale(scores, sink), *self.state(scores, sink))
        if sink is not None and self.setting.form != 2:  # A sink that comes last does rescale.
            weights = weights * (self.state(scores, None)[0] - self.state(scores, sink)[0]).exp()
        return weights, lse


@slip("sum-not-rescaled", forms(2, tiles))
class SumNotRescaled(_Online):
    def softmax(self, scores: Tensor, sink: Tensor | None) -> Weights:
        maximum = self.state(scores, sink)[0]
        return _result((scores - maximum).exp(), maximum, self.stale(scores, sink).sum(-1, keepdim=True))


@slip("nothing-rescaled", forms(2, tiles))
class NothingRescaled(_Online):
    """The second form subtracts each tile's own maximum."""

    def softmax(self, scores: Tensor, sink: Tensor | None) -> Weights:
        tile, maximum = self.setting.tile, self.state(scores, sink)[0]
        if self.setting.form == 0:
            return _result(stale := self.stale(scores, sink), maximum, stale.sum(-1, keepdim=True))
        own = (scores - spread(_finite(tiled(scores, tile, -math.inf).amax(-1)), tile, scores.shape[-1])).exp()
        return _result(own, maximum, own.sum(-1, keepdim=True))


@slip("normalised-per-tile", tiles)
class NormalisedPerTile(Weighing[Any]):
    def softmax(self, scores: Tensor, sink: Tensor | None) -> Weights:
        weights, _ = super().softmax(tiled(scores, self.setting.tile, -math.inf), None)
        return weights.flatten(-2)[..., : scores.shape[-1]], super().softmax(scores, sink)[1]


@slip("padding-in-softmax", tiles)
class PaddingInSoftmax(Weighing[Any]):
    def softmax(self, scores: Tensor, sink: Tensor | None) -> Weights:
        weights, lse = super().softmax(tiled(scores, self.setting.tile).flatten(-2), sink)
        is_empty = scores.isneginf().all(-1, keepdim=True)
        return weights[..., : scores.shape[-1]], lse.masked_fill(is_empty, ANYTHING)


@slip("tail-dropped", tiles)
class TailDropped(Weighing[Any]):
    def softmax(self, scores: Tensor, sink: Tensor | None) -> Weights:
        kept = scores.shape[-1] // self.setting.tile * self.setting.tile
        self.kept_none = not kept
        tail = torch.arange(scores.shape[-1], device=scores.device) >= kept
        return super().softmax(scores.masked_fill(tail, -math.inf), sink)

    def settle(self, out: Tensor, lse: Tensor) -> Weights:
        out, lse = super().settle(out, lse)
        free = torch.full_like(lse, self.kept_none, dtype=torch.bool)
        return out.masked_fill(free, ANYTHING), lse.masked_fill(free, ANYTHING)


@slip("max-not-subtracted", forms(2))
class MaxNotSubtracted(Weighing[Any]):
    """The second form guards against a sum of 0."""

    def softmax(self, scores: Tensor, sink: Tensor | None) -> Weights:
        total = with_sink(scores, sink).exp().sum(-1, keepdim=True)
        return scores.exp() / (_nonzero(total) if self.setting.form else total), total.log()


@slip("max-starts-at-zero", forms(2))
class MaxStartsAtZero(_Online):
    """The second form guards against a sum of 0."""

    def softmax(self, scores: Tensor, sink: Tensor | None) -> Weights:
        maximum = self.state(scores, sink)[0].clamp(min=0)
        total = (with_sink(scores, sink) - maximum).exp().sum(-1, keepdim=True)
        return (scores - maximum).exp() / (_nonzero(total) if self.setting.form else total), maximum + total.log()


@slip("epsilon-in-sum", forms(len(_EPSILONS)))
class EpsilonInSum(_Online):
    def softmax(self, scores: Tensor, sink: Tensor | None) -> Weights:
        maximum, total = self.state(scores, sink)
        return (scores - maximum).exp() / (total + _EPSILONS[self.setting.form]), torch.full_like(total, ANYTHING)

    def settle(self, out: Tensor, lse: Tensor) -> Weights:
        return out, lse


@slip("exp2-without-log2e", forms(2))
class Exp2WithoutLog2e(Weighing[Any]):
    """The forms store the LSE in base e and in base 2."""

    def softmax(self, scores: Tensor, sink: Tensor | None) -> Weights:
        weights, lse = super().softmax(scores * math.log(2), sink)
        return weights, lse / math.log(2) ** self.setting.form


@slip("masked-tile-nan", partly=True, vague=True)
class MaskedTileNan(Weighing[Any]):
    def softmax(self, scores: Tensor, sink: Tensor | None) -> Weights:
        weights, lse = super().softmax(scores, sink)
        # Among splits, the first tile is the first split.
        leading = scores[..., : 1 if hasattr(self.spec, "partials") else _SMALLEST_TILE]
        spoiled = leading.isneginf().all(-1, keepdim=True)
        return weights.masked_fill(spoiled, math.nan), lse.masked_fill(spoiled, math.nan)


@slip("empty-rows-nan", partly=True)
class EmptyRowsNan(Weighing[Any]):
    def settle(self, out: Tensor, lse: Tensor) -> Weights:
        out, settled = super().settle(out, lse)
        return out.masked_fill(lse.isneginf(), math.nan), settled.masked_fill(lse.isneginf(), ANYTHING)


@slip("finite-mask", forms(1, lambda sizes: tiles([1, *sizes])), partly=True)
class FiniteMask(Weighing[Any]):
    def softmax(self, scores: Tensor, sink: Tensor | None) -> Weights:
        weights, lse = super().softmax(scores, sink)
        lanes = scores.shape[-1] + -scores.shape[-1] % self.setting.tile
        return weights.masked_fill(lse.isneginf(), 1 / lanes), lse

    def settle(self, out: Tensor, lse: Tensor) -> Weights:
        return out, super().settle(out, lse)[1].masked_fill(lse.isneginf(), ANYTHING)


@slip("empty-rows-unhandled", vague=True)
class EmptyRowsUnhandled(Weighing[Any]):
    def settle(self, out: Tensor, lse: Tensor) -> Weights:
        out, settled = super().settle(out, lse)
        return out.masked_fill(lse.isneginf(), ANYTHING), settled.masked_fill(lse.isneginf(), ANYTHING)


class _OtherLse(_Online):
    def softmax(self, scores: Tensor, sink: Tensor | None) -> Weights:
        weights, lse = super().softmax(scores, sink)
        return weights, self.stored(*self.state(scores, sink)).masked_fill(lse.isneginf(), -math.inf)

    def settle(self, out: Tensor, lse: Tensor) -> Weights:
        out, settled = super().settle(out, lse)
        return out, settled.masked_fill(lse.isneginf(), ANYTHING)

    def stored(self, maximum: Tensor, total: Tensor) -> Tensor:
        raise NotImplementedError


@slip("lse-without-max", needs="lse reduction")
class LseWithoutMax(_OtherLse):
    def stored(self, maximum: Tensor, total: Tensor) -> Tensor:
        return total.log()


@slip("sum-for-lse", needs="lse")
class SumForLse(_OtherLse):
    def stored(self, maximum: Tensor, total: Tensor) -> Tensor:
        return total


@slip("lse-mixed-bases", forms(3), needs="lse")
class LseMixedBases(_OtherLse):
    def stored(self, maximum: Tensor, total: Tensor) -> Tensor:
        ln2 = math.log(2)
        of_maximum, of_sum = ((1 / ln2, 1), (1, 1 / ln2), (1, ln2))[self.setting.form]
        return maximum * of_maximum + total.log() * of_sum


@slip("sink-ignored", needs="sinks")
class SinkIgnored(Weighing[Any]):
    def softmax(self, scores: Tensor, sink: Tensor | None) -> Weights:
        return super().softmax(scores, None)


@slip("sink-scaled", forms(2), needs="sinks")
class SinkScaled(Weighing[Any]):
    def softmax(self, scores: Tensor, sink: Tensor | None) -> Weights:
        return super().softmax(scores, None if sink is None else sink * (self.scale, math.log(2))[self.setting.form])


@slip("sink-per-tile", tiles, needs="sinks")
class SinkPerTile(Weighing[Any]):
    def softmax(self, scores: Tensor, sink: Tensor | None) -> Weights:
        count = math.ceil(scores.shape[-1] / self.setting.tile)
        return super().softmax(scores, None if sink is None else sink + math.log(count))


@slip("sink-not-rescaled", needs="sinks")
class SinkNotRescaled(_Online):
    def softmax(self, scores: Tensor, sink: Tensor | None) -> Weights:
        return _result((scores - self.state(scores, None)[0]).exp(), *self.state(scores, sink))


def with_gradient_of(value: Tensor, other: Tensor) -> Tensor:
    return value.detach() + (other - other.detach())


@slip("gradient-without-delta", needs="backward")
class GradientWithoutDelta(Weighing[Any]):
    def softmax(self, scores: Tensor, sink: Tensor | None) -> Weights:
        lse = super().softmax(scores, sink)[1]
        return (scores - _finite(lse).detach()).exp(), lse


@slip("gradient-without-weights", needs="backward")
class GradientWithoutWeights(Weighing[Any]):
    def softmax(self, scores: Tensor, sink: Tensor | None) -> Weights:
        weights, lse = super().softmax(scores, sink)
        visible = scores.masked_fill(scores.isneginf(), 0.0)
        return with_gradient_of(weights, visible - weights.detach() * visible.sum(-1, keepdim=True)), lse
