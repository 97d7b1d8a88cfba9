"""Attention, one sequence and one block of heads and rows at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from kassay.contracts.attention_family import Attention
from kassay.contracts.goldens.attention_inputs import draw_attention
from kassay.contracts.goldens.base import Inputs, blockwise, joined, key_heads, real
from kassay.contracts.goldens.weighing import Weighing, Weights
from kassay.contracts.lengths import decode, pages_needed
from kassay.contracts.specification import Sizes


@dataclass(frozen=True, kw_only=True)
class Sequence:
    """One entry of the batch, as [heads, tokens, width], whatever its layout was."""

    index: int
    q: Tensor
    k: Tensor
    v: Tensor
    """The sinks, the shared prefix, and then its own."""
    sinks: int
    prefix: int
    inputs: Inputs

    @property
    def keys(self) -> int:
        """Those that have a position, which sinks do not."""
        return self.k.shape[1] - self.sinks

    def part(self, name: str, *leading: slice) -> Tensor:
        """Of a mask or a bias, which is padded to the longest sequence."""
        return self.inputs[name][self.index][leading][..., : self.keys]


class AttentionGolden(Weighing[Attention]):
    def draw(self, case: str, n: Sizes) -> Inputs:
        return draw_attention(self.spec, case, n)

    def compute(self, **inputs: Tensor) -> Any:
        outs, lses = zip(*map(self.attend, self.sequences(inputs)), strict=True)
        if self.spec.layout == "TND":
            out, lse = torch.cat(outs, 1).transpose(0, 1), torch.cat(lses, 1).transpose(0, 1)
        else:
            out, lse = torch.stack(outs), torch.stack(lses)
            out = out.transpose(1, 2) if self.spec.layout == "BSND" else out
        out = out.to(inputs["q"].dtype).contiguous()
        return (out, lse.squeeze(-1).detach().contiguous()) if self.spec.lse else out

    def attend(self, sequence: Sequence) -> Weights:
        (heads, queries, width), keys = sequence.q.shape, sequence.k.shape[1]
        shared = self.key_heads(heads, len(sequence.k))
        out, lse = blockwise(
            lambda some, rows: self.block(sequence, some, shared[some], rows),
            heads,
            queries,
            reads=(sequence.q, sequence.k, sequence.v, *map(sequence.inputs.get, ("bias", "sinks"))),
            per_row=keys,
            per_plane=keys * max(width, sequence.v.shape[-1]),
        )
        return out, lse

    def block(self, sequence: Sequence, heads: slice, shared: list[int], rows: slice) -> Weights:
        k, v = self.of_heads(sequence.k, heads, shared), self.of_heads(sequence.v, heads, shared)
        scores = self.scores(sequence, real(sequence.q[heads, rows]) @ k.mT, heads, rows)
        times = _with_sinks(sequence, self.times_seen(sequence, rows), 1)
        if self.spec.duplicates == "count":
            scores = scores + times.clamp(min=1).to(scores.dtype).log()
        sink = real(sequence.inputs["sinks"][heads, None, None]) if self.spec.sinks == "logits" else None
        return self.settle(*self.combine(sequence, scores.masked_fill(times == 0, -math.inf), sink, v))

    def combine(self, sequence: Sequence, scores: Tensor, sink: Tensor | None, v: Tensor) -> Weights:
        weights, lse = self.weigh(scores, sink)
        return weights @ v, lse

    def key_heads(self, heads: int, shared: int) -> list[int]:
        return key_heads(heads, shared, self.spec.head_mapping)

    def of_heads(self, keys: Tensor, heads: slice, shared: list[int]) -> Tensor:
        return real(keys)[shared]

    def scores(self, sequence: Sequence, products: Tensor, heads: slice, rows: slice) -> Tensor:
        if self.spec.bias is None:
            return products * self.scale
        bias = _with_sinks(sequence, real(sequence.part("bias", heads, rows)), 0)
        return products * self.scale + bias if self.spec.bias == "after_scale" else (products + bias) * self.scale

    def times_seen(self, sequence: Sequence, rows: slice) -> Tensor:
        """How often each key counts for each row. Only repeated sparse indices make it more than 1."""
        spec, device = self.spec, sequence.q.device
        columns = torch.arange(sequence.keys, device=device)
        offset = sequence.keys - sequence.q.shape[1] if spec.causal == "bottom_right" else sequence.prefix
        behind = (self.positions(rows, device) + offset)[:, None] - columns
        visible = behind >= -self.lookahead if spec.causal else torch.ones_like(behind, dtype=torch.bool)
        if spec.window:
            visible = visible & (behind < spec.window + (not spec.window_counts_self))
        if spec.mask:
            visible = visible & self.unmasked(sequence, rows)
        if not spec.sparse:
            return visible.int()
        indices, unit = self.indices(sequence, rows), spec.sparse_block if spec.sparse == "blocks" else 1
        units = -(-sequence.keys // unit)
        listed = indices.new_zeros(len(indices), units + 1)
        listed.scatter_add_(1, indices.masked_fill((indices < 0) | (indices >= units), units), torch.ones_like(indices))
        return listed[:, columns // unit] * visible

    def positions(self, rows: slice, device: torch.device) -> Tensor:
        return torch.arange(rows.start, rows.stop, device=device)

    @property
    def lookahead(self) -> int:
        return self.spec.lookahead

    def unmasked(self, sequence: Sequence, rows: slice) -> Tensor:
        return sequence.part("mask", rows) == (self.spec.mask == "keep")

    def indices(self, sequence: Sequence, rows: slice) -> Tensor:
        return sequence.inputs["indices"][sequence.index, rows].long()

    def sequences(self, inputs: Inputs) -> Iterator[Sequence]:
        spec, q = self.spec, inputs["q"]
        if spec.q_encoding:
            counts = decode("q_lengths", inputs["q_lengths"].tolist(), spec.q_encoding, len(q))
            queries = q.transpose(0, 1).split(counts, 1)
        else:
            queries = (q.transpose(1, 2) if spec.layout == "BSND" else q).unbind()
        lengths = self.key_lengths(inputs, len(queries))
        starts = self.key_starts(lengths, [each.shape[1] for each in queries])
        extras = [source for source in ("sink", "prefix") if f"{source}_k" in inputs]
        sinks, prefix = (inputs[f"{each}_k"].shape[1] if each in extras else 0 for each in ("sink", "prefix"))
        for index, each in enumerate(queries):
            k, v = (
                joined([*(real(inputs[f"{source}_{name}"]) for source in extras), own], 1)
                for name in "kv"
                for own in [self.cached(inputs, name, index, starts[index], lengths[index])]
            )
            yield Sequence(index=index, q=each, k=k, v=v, sinks=sinks, prefix=prefix, inputs=inputs)

    def key_lengths(self, inputs: Inputs, batch: int) -> list[int]:
        spec, k = self.spec, inputs["k"]
        is_packed = spec.layout == "TND" and not spec.page_size
        room = k.shape[2 if spec.layout == "BNSD" else 1]
        if spec.kv_encoding is None:
            return [room] * batch
        lengths = decode("kv_lengths", inputs["kv_lengths"].tolist(), spec.kv_encoding, len(k) if is_packed else None)
        if len(lengths) != batch:
            raise ValueError(f"Read as {spec.kv_encoding}, kv_lengths has {len(lengths)} sequences, and q has {batch}.")
        if not (is_packed or spec.page_size) and max(lengths) > room:
            raise ValueError(f"kv_lengths has a length of {max(lengths)}, but k holds {room} tokens.")
        return lengths

    def key_starts(self, lengths: list[int], query_lengths: list[int]) -> list[int]:
        return list(accumulate(lengths, initial=0))

    def cached(self, inputs: Inputs, name: str, index: int, start: int, length: int) -> Tensor:
        """One sequence's own keys or values."""
        spec = self.spec

        def gather(stored: Tensor) -> Tensor:
            if spec.page_size:
                pages = stored[self.pages(inputs, index, length)]
                return (pages.transpose(1, 2) if spec.page_layout == "PNSD" else pages).flatten(0, 1)[:length]
            if spec.layout == "TND":
                return stored[start : start + length]
            return (stored[index].transpose(0, 1) if spec.layout == "BNSD" else stored[index])[:length]

        values = real(gather(inputs[name]))
        if spec.kv_quant:
            scale = inputs[f"{name}_scale"]
            scale = (gather(scale) if spec.kv_scale_per == "token" else scale)[..., None]
            values = values * scale if spec.kv_quant == "multiply" else values / scale
        return values.transpose(0, 1)

    def pages(self, inputs: Inputs, index: int, length: int) -> Tensor:
        table, held = inputs["block_table"], len(inputs["k"])
        needed = pages_needed([length], self.spec.page_size or 1)
        pages = table[index, :needed].long()
        if len(pages) < needed or not all(0 <= page < held for page in pages.tolist()):
            raise ValueError(
                f"Sequence {index} has {length} tokens and so needs {needed} of the cache's {held} pages, but "
                f"block_table gives it {pages.tolist()[:8]}."
            )
        return pages


def _with_sinks(sequence: Sequence, by_position: Tensor, fill: int) -> Tensor:
    return torch.nn.functional.pad(by_position, (sequence.sinks, 0), value=fill) if sequence.sinks else by_position
