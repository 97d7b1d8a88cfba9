"""Matrix products and their epilogues."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from kassay.contracts.goldens.base import Golden, Inputs, Spec, int32, real, spread, uniform
from kassay.contracts.lengths import decode, encode
from kassay.contracts.matmul_family import Glu, GroupedMatmul, Matmul
from kassay.contracts.specification import Sizes

_ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "relu": torch.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
    "sigmoid": torch.sigmoid,
}


class Multiplying(Golden[Spec]):
    def product(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b

    def activate(self, x: Tensor) -> Tensor:
        return _ACTIVATIONS[getattr(self.spec, "activation", None)](x)

    def activated(self, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
        return self.activate(self.biased(self.product(a, b), bias))

    def biased(self, product: Tensor, bias: Tensor | None) -> Tensor:
        return product if bias is None else product + real(bias)


class MatmulGolden(Multiplying[Matmul]):
    def draw(self, case: str, n: Sizes) -> Inputs:
        spec, rows, width, depth = self.spec, n["M"], n["N"], n["K"]
        groups = (-(-depth // spec.group_size),) if spec.dequant == "group" else ()
        shapes = {None: (1,), "scalar": (1,), "per_row": (rows,), "per_column": (width,), "full": (rows, width)}
        # Products of about 1 reach both sides of an activation's bend, and do not drown the bias.
        b = _codes(depth, width) if spec.dequant else self.normal(depth, width, deviation=depth**-0.5)
        return {
            "a": _codes(rows, depth) if spec.a_scale else self.normal(rows, depth),
            "b": b.T if spec.transpose_b else b,
            "a_scale": uniform(0.01, 0.02, rows),
            "b_scale": (uniform(0.01, 0.02, *groups, width) * depth**-0.5).to(
                torch.float32 if spec.a_scale else self.dtype
            ),
            "b_offset": torch.randint(-20, 21, (*groups, width)).to(self.dtype),
            "bias": self.normal(*shapes[spec.bias]),
            "multiplier": self.normal(*shapes[spec.multiplier], deviation=0.25, mean=1.5),
            "residual": self.normal(rows, width),
        }

    def compute(self, a: Tensor, b: Tensor, **inputs: Tensor) -> Tensor:
        spec, dtype = self.spec, a.dtype if a.is_floating_point() else self.dtype
        a, b = real(a), real(b.T if spec.transpose_b else b)
        if spec.a_scale:
            a = a * inputs["a_scale"][:, None]
        if spec.dequant:
            offset = self.by_depth(inputs["b_offset"], len(b)) if spec.offset else b.new_zeros(())
            b = self.dequantised(
                b, self.by_depth(inputs["b_scale"], len(b)), -offset if spec.offset == "subtract" else offset
            )
        out = self.activated(a, b, _operand(inputs["bias"], spec.bias) if spec.bias else None)
        if spec.multiplier:
            out = out * _operand(inputs["multiplier"], spec.multiplier)
        return (out + real(inputs["residual"]) if spec.residual else out).to(dtype)

    def by_depth(self, values: Tensor, depth: int) -> Tensor:
        return real(spread(values.T, self.spec.group_size, depth).T if self.spec.dequant == "group" else values)

    def dequantised(self, codes: Tensor, scale: Tensor, offset: Tensor) -> Tensor:
        return (codes + offset) * scale


def _codes(*shape: int) -> Tensor:
    return torch.randint(-128, 128, shape, dtype=torch.int8)


def _operand(values: Tensor, broadcast: str) -> Tensor:
    return real(values[:, None] if broadcast == "per_row" else values)


class GroupedGolden(Multiplying[GroupedMatmul]):
    def draw(self, case: str, n: Sizes) -> Inputs:
        groups, rows = n["E"], n["M"]
        shares = [(5, 2, 9, 1)[index % 4] for index in range(groups)]
        if case == "empty-groups" and groups > 2:  # The first, the last, and two in a row.
            shares = [0 if index in (0, 3, 4, groups - 1) else share for index, share in enumerate(shares)]
        ends = [rows * sum(shares[: index + 1]) // sum(shares) for index in range(groups)]
        b = self.normal(groups, n["K"], n["N"], deviation=n["K"] ** -0.5)
        return {
            "a": self.normal(rows, n["K"]),
            "b": b.mT if self.spec.transpose_b else b,
            "groups": int32(encode(decode("groups", ends, "ends"), self.spec.lengths)),
            "bias": self.normal(groups, n["N"]),
        }

    def compute(self, a: Tensor, b: Tensor, groups: Tensor, bias: Tensor | None = None) -> Tensor:
        counts = decode("groups", groups.tolist(), self.spec.lengths, len(a))
        if len(counts) != len(b):
            raise ValueError(f"Read as {self.spec.lengths}, groups has {len(counts)} groups, and b has {len(b)}.")
        b = b.mT if self.spec.transpose_b else b
        counts, weights = self.assignment(counts)
        parts = [
            self.activated(real(rows), real(b[weight]), None if bias is None else bias[weight])
            for rows, weight in zip(a.split(counts), weights, strict=True)
        ]
        return torch.cat(parts).to(a.dtype)

    def assignment(self, counts: list[int]) -> tuple[list[int], list[int]]:
        """The rows of each group, and its weight."""
        return counts, list(range(len(counts)))


class GluGolden(Multiplying[Glu]):
    def draw(self, case: str, n: Sizes) -> Inputs:
        rows, width, depth = n["M"], n["N"], n["K"]
        # exp overflows float32 at 89, which an activation that is written with it must survive.
        size = 40.0 if case == "large-branches" else 1.0
        sizes = torch.tensor((size, 1.0) if self.spec.activated == "first" else (1.0, size))[:, None, None]
        drawn = {}
        for prefix, values in (
            ("", torch.randn(2, rows, width) * sizes),
            ("w_", torch.randn(2, depth, width) * sizes * depth**-0.5),
            ("bias_", torch.randn(2, width)),
        ):
            first, second = drawn[f"{prefix}first"], drawn[f"{prefix}second"] = values.to(self.dtype)
            packed = torch.stack([first, second], -1 if self.spec.pairing == "interleaved" else -2).flatten(-2)
            drawn[prefix[:-1] or "x"] = packed
        apart = {name: values.clone() for name, values in drawn.items()}
        return apart | ({"x": self.normal(rows, depth)} if self.spec.projection else {})

    def compute(self, **inputs: Tensor) -> Tensor:
        spec, dtype = self.spec, next(iter(inputs.values())).dtype
        biases: Any = self.branches(inputs, "bias", "bias_") if spec.bias else (None, None)
        if not spec.projection:
            active, other = map(self.biased, self.branches(inputs, "x", ""), biases)
            return (self.activate(active) * other).to(dtype)
        x, weights = real(inputs["x"]), self.branches(inputs, "w", "w_")
        return (self.activated(x, weights[0], biases[0]) * self.biased(self.product(x, weights[1]), biases[1])).to(
            dtype
        )

    def branches(self, inputs: Inputs, packed: str, prefix: str) -> list[Tensor]:
        """The one that is activated comes first."""
        if self.spec.pairing == "separate":
            pair = [inputs[f"{prefix}first"], inputs[f"{prefix}second"]]
        elif self.spec.pairing == "halves":
            pair = list(inputs[packed].chunk(2, -1))
        else:
            pair = [inputs[packed][..., 0::2], inputs[packed][..., 1::2]]
        return [real(each) for each in (pair if self.spec.activated == "first" else reversed(pair))]
