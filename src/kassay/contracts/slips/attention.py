"""Mistakes in what attention reads and what it hides."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from kassay.contracts.goldens.attention import AttentionGolden, Sequence
from kassay.contracts.goldens.base import Inputs, Setting, tiled
from kassay.contracts.goldens.dual_kv import DualKvGolden
from kassay.contracts.goldens.linear import LinearGolden
from kassay.contracts.goldens.merge import MergeGolden
from kassay.contracts.goldens.variants import MlaGolden, SageGolden
from kassay.contracts.goldens.weighing import Weights
from kassay.contracts.slips.register import ANYTHING, forms, slip, tiles
from kassay.contracts.slips.softmax import with_gradient_of


@slip("diagonal-hidden", needs="causal")
class DiagonalHidden(AttentionGolden):
    @property
    def lookahead(self) -> int:
        return super().lookahead - 1


@slip("one-future-key", needs="causal")
class OneFutureKey(AttentionGolden):
    @property
    def lookahead(self) -> int:
        return super().lookahead + 1


@slip("position-within-tile", tiles, needs="causal")
class PositionWithinTile(AttentionGolden):
    def positions(self, rows: slice, device: torch.device) -> Tensor:
        return super().positions(rows, device) % self.setting.tile


@slip("padding-in-softmax", tiles, needs="causal")
class PaddingBehindTheDiagonal(AttentionGolden):
    """A kernel that leaves its tail to the causal test has none for queries past the last key."""

    def sequences(self, inputs: Inputs) -> Iterator[Sequence]:
        for each in super().sequences(inputs):
            padding = (0, 0, 0, -each.keys % self.setting.tile * (self.spec.causal == "top_left"))
            yield replace(each, k=functional.pad(each.k, padding), v=functional.pad(each.v, padding))


@slip("mask-ignored", needs="mask")
class MaskIgnored(AttentionGolden):
    def unmasked(self, sequence: Sequence, rows: slice) -> Tensor:
        return torch.ones_like(super().unmasked(sequence, rows))


@slip("bias-ignored", needs="bias")
class BiasIgnored(AttentionGolden):
    def scores(self, sequence: Sequence, products: Tensor, heads: slice, rows: slice) -> Tensor:
        return products * self.scale


@slip("sentinel-index-read", needs="sparse")
class SentinelIndexRead(AttentionGolden):
    def indices(self, sequence: Sequence, rows: slice) -> Tensor:
        return super().indices(sequence, rows).clamp(min=0)

    def compute(self, **inputs: Tensor) -> Any:
        self.spec = replace(self.spec, duplicates="once" if self.spec.duplicates == "once" else "count")
        return super().compute(**inputs)


@slip("first-kv-head-only")
class FirstKvHeadOnly(AttentionGolden):
    def key_heads(self, heads: int, shared: int) -> list[int]:
        return [0] * heads


@slip("kv-lengths-ignored", needs="kv_encoding lengths")
class KvLengthsIgnored(AttentionGolden):
    def key_lengths(self, inputs: Inputs, batch: int) -> list[int]:
        if self.spec.page_size:
            return [inputs["block_table"].shape[1] * self.spec.page_size] * batch
        return [inputs["k"].shape[2 if self.spec.layout == "BNSD" else 1]] * batch


@slip("keys-at-query-offsets", needs="q_encoding")
class KeysAtQueryOffsets(AttentionGolden):
    def key_starts(self, lengths: list[int], query_lengths: list[int]) -> list[int]:
        return list(accumulate(query_lengths, initial=0))


@slip("page-table-ignored", forms(2), needs="page_size")
class PageTableIgnored(AttentionGolden):
    """The second form gives each sequence a run of pages of its own."""

    def pages(self, inputs: Inputs, index: int, length: int) -> Tensor:
        first = self.setting.form * index * inputs["block_table"].shape[1]
        return first + torch.arange(len(super().pages(inputs, index, length)), device=inputs["k"].device)


@slip("sink-ignored", needs="sinks")
class SinkKeysIgnored(AttentionGolden):
    def combine(self, sequence: Sequence, scores: Tensor, sink: Tensor | None, v: Tensor) -> Weights:
        return super().combine(sequence, scores[..., sequence.sinks :], sink, v[:, sequence.sinks :])


@slip("separate-softmaxes", needs="sinks shared_prefix")
class SeparateSoftmaxes(AttentionGolden):
    def combine(self, sequence: Sequence, scores: Tensor, sink: Tensor | None, v: Tensor) -> Weights:
        split = sequence.sinks + sequence.prefix
        extra, _ = super().combine(sequence, scores[..., :split], sink, v[:, :split])
        own, _ = super().combine(sequence, scores[..., split:], sink, v[:, split:])
        return extra + own, super().combine(sequence, scores, sink, v)[1]


def _ways_to_split(sizes: list[int], count: int) -> Iterator[Setting]:
    """Splits of a fixed size, or a fixed number of them, each rounded up to a tile."""
    fixed = ((0, tile) for tile in sizes)
    for splits, tile in (*fixed, *product((2, 4, 8), (1, *sizes[:2]))):
        yield from (Setting(tile=tile, splits=splits, form=form) for form in range(count))


class _Split(AttentionGolden):
    def split(self, scores: Tensor) -> Tensor:
        tile, splits = self.setting.tile, self.setting.splits
        return tiled(scores, math.ceil(scores.shape[-1] / splits / tile) * tile if splits else tile, -math.inf)


@slip("partials-not-weighted", lambda sizes: _ways_to_split([*sizes], 2))
class SplitsNotWeighted(_Split):
    """The forms are the sum, and the mean of the splits that see a key."""

    def softmax(self, scores: Tensor, sink: Tensor | None) -> Weights:
        weights, lses = super().softmax(self.split(scores), None)
        used = (~lses.isneginf()).sum(-2).clamp(min=1) ** self.setting.form
        return weights.flatten(-2)[..., : scores.shape[-1]] / used, super().softmax(scores, sink)[1]


@slip("maxima-ignored", lambda sizes: [each for each in _ways_to_split([*sizes], 1) if each.splits])
class SplitMaximaIgnored(_Split):
    def softmax(self, scores: Tensor, sink: Tensor | None) -> Weights:
        parts = self.split(scores)
        shifted = (parts - parts.amax(-1, keepdim=True).nan_to_num(neginf=0.0)).flatten(-2)[..., : scores.shape[-1]]
        weights, lse = super().softmax(shifted, None)
        return weights, lse.masked_fill(~lse.isneginf(), ANYTHING)


def _from_one_head(of_heads: Tensor, shared: list[int], form: int, axis: int) -> Tensor:
    """The same values, whose gradient comes from the last or the first head of each group alone."""
    owners = {key: head for head, key in list(enumerate(shared))[:: -1 if form else 1]}.values()
    heads = of_heads.unbind(axis)
    return torch.stack([each if head in owners else each.detach() for head, each in enumerate(heads)], axis)


@slip("gradient-not-summed-over-group", forms(2), needs="backward")
class GradientNotSummed(AttentionGolden):
    def of_heads(self, keys: Tensor, heads: slice, shared: list[int]) -> Tensor:
        return _from_one_head(super().of_heads(keys, heads, shared), shared, self.setting.form, 0)


@slip("gradient-without-scale", forms(3), needs="backward")
class GradientWithoutScale(AttentionGolden):
    """The forms lose it in both, in q's alone, and in k's alone."""

    def compute(self, **inputs: Tensor) -> Any:
        names = ("qk", "q", "k")[self.setting.form]
        return super().compute(**inputs | {x: with_gradient_of(inputs[x], inputs[x] / self.scale) for x in names})


@slip("rope-part-dropped")
class RopePartDropped(MlaGolden):
    def rotary(self, q_rope: Tensor) -> Tensor:
        return q_rope * 0


@slip("separate-softmaxes")
class SeparateParts(MlaGolden):
    def compute(self, **inputs: Tensor) -> Any:
        whole = super().compute
        latent, rotary = (whole(**inputs | {name: inputs[name] * 0}) for name in ("q_rope", "q"))
        return (latent[0] + rotary[0], whole(**inputs)[1]) if self.spec.lse else latent + rotary


@slip("mean-over-padding", needs="smoothing")
class MeanOverPadding(SageGolden):
    def keys_in_blocks(self, k: Tensor, block: int) -> Tensor:
        return torch.full_like(super().keys_in_blocks(k, block), block)


@slip("compensation-missing", needs="smoothing")
class CompensationMissing(SageGolden):
    def restored(self, centred: Tensor, mean: Tensor) -> Tensor:
        return centred


@slip("not-quantised")
class NotQuantised(SageGolden):
    def codes(self, scaled: Tensor) -> Tensor:
        return scaled


@slip("truncating-quantiser")
class TruncatingSage(SageGolden):
    def codes(self, scaled: Tensor) -> Tensor:
        return scaled.trunc()


@slip("kv-concatenated")
class KvConcatenated(DualKvGolden):
    def weights(self, first: Tensor, second: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        scores = [(each * self.scale).masked_fill(hidden, -math.inf) for each in (first, second)]
        weights, lse = self.weigh(torch.cat(scores, -1))
        on_first, on_second = weights.chunk(2, -1)
        return on_first, on_second, lse


@slip("separate-softmaxes")
class SeparateSets(DualKvGolden):
    def weights(self, first: Tensor, second: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return super().weights(first, 0 * second, hidden)[0], *super().weights(0 * first, second, hidden)[1:]


@slip("second-values-dropped")
class SecondValuesDropped(DualKvGolden):
    def weights(self, first: Tensor, second: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        on_first, on_second, lse = super().weights(first, second, hidden)
        return on_first, 0 * on_second, lse


@slip("mask-ignored", needs="mask")
class DualMaskIgnored(DualKvGolden):
    def hidden(self, mask: Tensor) -> Tensor:
        return torch.zeros_like(mask)


@slip("partials-not-weighted", forms(3))
class PartialsNotWeighted(MergeGolden):
    """The forms are the sum, the mean of all splits, and the mean of those that are not empty."""

    def softmax(self, scores: Tensor, sink: Tensor | None) -> Weights:
        used = (~scores.isneginf()).to(scores.dtype)
        count = (1, scores.shape[-1], used.sum(-1, keepdim=True).clamp(min=1))[self.setting.form]
        return used / count, super().softmax(scores, sink)[1]


@slip("maxima-ignored")
class MaximaIgnored(MergeGolden):
    def maxima(self, maxima: Tensor) -> Tensor:
        return maxima.amax(-1, keepdim=True).expand_as(maxima).masked_fill(maxima.isneginf(), -math.inf)

    def settle(self, out: Tensor, lse: Tensor) -> Weights:
        return super().settle(out, lse)[0], torch.full_like(lse, ANYTHING)


@slip("lse-base-2", needs="lse")
class MergedLseInBase2(MergeGolden):
    """In the output alone."""

    def settle(self, out: Tensor, lse: Tensor) -> Weights:
        return super().settle(out, lse / math.log(2))


@slip("unwritten-splits-read", needs="split_counts")
class UnwrittenSplitsRead(MergeGolden):
    def written(self, logits: Tensor, counts: Tensor) -> Tensor:
        return logits


@slip("state-not-carried", tiles)
class StateNotCarried(LinearGolden):
    def visible(self, rows: Tensor, columns: Tensor) -> Tensor:
        return super().visible(rows, columns) & (rows[:, None] // self.setting.tile == columns // self.setting.tile)


@slip("diagonal-hidden")
class OwnTokenHidden(LinearGolden):
    def visible(self, rows: Tensor, columns: Tensor) -> Tensor:
        return rows[:, None] > columns


@slip("gate-shared-by-group", forms(2), needs="gate")
class GateSharedByGroup(LinearGolden):
    """The forms read the gate of the group's first head, and the one with the key head's number."""

    def decays(self, gate: Tensor, shared: list[int]) -> tuple[Tensor, Tensor]:
        return super().decays(gate[:, shared if self.setting.form else [*map(shared.index, shared)]], shared)


@slip("gate-after-update", needs="gate")
class GateAfterUpdate(LinearGolden):
    def decays(self, gate: Tensor, shared: list[int]) -> tuple[Tensor, Tensor]:
        read, written = super().decays(gate, shared)
        return read, written - gate


@slip("initial-state-ignored", needs="initial_state")
class InitialStateIgnored(LinearGolden):
    def first_state(self, state: Tensor) -> Tensor:
        return state * 0


@slip("gradient-not-summed-over-group", forms(2), needs="backward")
class LinearGradientNotSummed(LinearGolden):
    def of_heads(self, keys: Tensor, shared: list[int]) -> Tensor:
        return _from_one_head(super().of_heads(keys, shared), shared, self.setting.form, 1)
