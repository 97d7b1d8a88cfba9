"""Linear attention in its quadratic form, which shares no steps with the chunked form that kernels use."""

import math
from typing import Any

import torch
from torch import Tensor

from kassay.contracts.attention_family import LinearAttention
from kassay.contracts.goldens.base import Golden, Inputs, blockwise, key_heads, real, uniform
from kassay.contracts.specification import Sizes


class LinearGolden(Golden[LinearAttention]):
    def draw(self, case: str, n: Sizes) -> Inputs:
        tokens, heads = (n["B"], n["T"]), n["HK"] * n["G"]
        width, value_width = self.spec.head_dim, self.spec.value_dim or self.spec.head_dim
        # Mild, so that the first chunk still shows in the last; or such that undoing a chunk's decay overflows.
        decay = 16.0 if case == "strong-gate" else min(0.5, 4 / n["T"])
        return {
            "q": self.normal(*tokens, n["HK"], width),
            "k": self.normal(*tokens, n["HK"], width),
            "v": self.normal(*tokens, heads, value_width),
            "gate": uniform(-decay, 0, *tokens, heads),
            "state": torch.randn(n["B"], heads, width, value_width),
        }

    def compute(self, q: Tensor, k: Tensor, v: Tensor, gate: Tensor | None = None, state: Tensor | None = None) -> Any:
        batch, tokens, heads, _ = v.shape
        shared, dtype = key_heads(heads, q.shape[2], self.spec.head_mapping), v.dtype
        q, k = (self.of_heads(real(each).transpose(1, 2), shared).flatten(0, 1) for each in (q, k))
        v = real(v).transpose(1, 2).flatten(0, 1)
        # The logarithm of what is left of the first state when a token reads, and when it has written.
        read = written = None
        if gate is not None:
            read, written = (each.flatten(0, 1) for each in self.decays(real(gate).transpose(1, 2), shared))

        positions = torch.arange(tokens, device=q.device)

        def block(planes: slice, rows: slice) -> list[Tensor]:
            hidden = ~self.visible(positions[rows], positions)
            weights = (q[planes, rows] @ k[planes].mT).masked_fill(hidden, 0.0)
            if read is not None and written is not None:
                decay = read[planes, rows, None] - written[planes, None]
                weights = weights * decay.masked_fill(hidden, -math.inf).exp()
            return [weights @ v[planes]]

        [out] = blockwise(block, len(q), tokens, reads=(q, k, v, read, written), per_row=tokens)
        final = (k if read is None or written is None else k * (read[:, -1:] - written).exp()[..., None]).mT @ v
        if state is not None:
            first = self.first_state(real(state)).flatten(0, 1)
            left = torch.ones_like(q[..., :1]) if read is None else read.exp()[..., None]
            out, final = out + (q * left) @ first, final + left[:, -1:] * first
        out = (out * self.spec.score_scale).unflatten(0, (batch, heads)).transpose(1, 2).to(dtype).contiguous()
        return (out, final.unflatten(0, (batch, heads))) if self.spec.final_state else out

    def of_heads(self, keys: Tensor, shared: list[int]) -> Tensor:
        return keys[:, shared]

    def decays(self, gate: Tensor, shared: list[int]) -> tuple[Tensor, Tensor]:
        total = gate.cumsum(-1)
        return total, total

    def visible(self, rows: Tensor, columns: Tensor) -> Tensor:
        return rows[:, None] >= columns

    def first_state(self, state: Tensor) -> Tensor:
        return state
