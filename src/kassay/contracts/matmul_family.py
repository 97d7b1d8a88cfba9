"""The specifications of matrix products."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

from kassay.contracts.lengths import Encoding
from kassay.contracts.specification import LENGTHS, Contract, HardCases, Sizes

Activation = Literal["relu", "gelu", "gelu_tanh", "silu", "sigmoid"] | None
Broadcast = Literal["scalar", "per_row", "per_column", "full"] | None

_SIZES = {"M": LENGTHS, "N": LENGTHS, "K": LENGTHS}
# Each tail comes by itself, so that a failure points to its axis.
_PRODUCTS: HardCases = {
    "small": (5, 7, 11),
    "whole-tiles": (64, 64, 128),
    "row-tail": (129, 32, 64),
    "column-tail": (32, 129, 64),
    "depth-tail": (16, 16, 531),
}


@dataclass(frozen=True, kw_only=True, repr=False)
class Matmul(Contract):
    """activation(a @ b + bias) * multiplier + residual, with int8 operands or a split K."""

    name = "matmul"
    sizes: ClassVar[Mapping[str, Collection[int]]] = _SIZES
    free_inputs = ("a", "b")
    differentiable = ("a", "b", "bias", "multiplier", "residual")
    _golden = "products:MatmulGolden"

    transpose_b: bool = False
    split_k: int = 1
    """The parts that the kernel cuts K into. It changes the hard cases, and not the result."""
    dequant: Literal["channel", "group"] | None = None
    group_size: int = 32
    offset: Literal["add", "subtract"] | None = None
    a_scale: bool = False
    """Whether `a` is int8 too, with a scale for each row."""
    bias: Broadcast = None
    activation: Activation = None
    multiplier: Broadcast = None
    residual: bool = False

    def _inputs(self) -> Mapping[str, object]:
        optional = {"a_scale": self.a_scale, "b_scale": self.dequant, "b_offset": self.offset}
        return {"a": 1, "b": 1, **optional, "bias": self.bias, "multiplier": self.multiplier, "residual": self.residual}

    def _hard_cases(self) -> HardCases:
        splits = {"empty-splits": (16, 32, self.split_k - 1), "uneven-splits": (9, 9, 128 * self.split_k + 17)}
        return _PRODUCTS | (splits if self.split_k > 1 else {})

    def _validate(self) -> None:
        self._require(self.dequant or not (self.offset or self.a_scale), "offset and a_scale need dequant")
        self._require(not (self.backward and self.a_scale), "two int8 operands have no gradients")


@dataclass(frozen=True, kw_only=True, repr=False)
class GroupedMatmul(Contract):
    """Consecutive groups of rows, each times its own weight; a group may be empty."""

    name = "grouped_matmul"
    sizes: ClassVar[Mapping[str, Collection[int]]] = {"E": range(1, 10), **_SIZES}
    free_inputs = ("a", "b")
    differentiable = ("a", "b", "bias")
    _golden = "products:GroupedGolden"

    lengths: Encoding = "counts"
    transpose_b: bool = False
    bias: bool = False

    def _inputs(self) -> Mapping[str, object]:
        return {"a": True, "b": True, "groups": True, "bias": self.bias}

    def _hard_cases(self) -> HardCases:
        return {
            "small": (3, 9, 7, 11),
            "one-group": (1, 64, 64, 128),
            "empty-groups": (7, 70, 16, 32),
            "uneven-groups": (4, 301, 129, 16),
            "depth-tail": (2, 16, 16, 275),
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class Glu(Contract):
    """activation(one branch) * the other, where the branches are projections of x or its own columns."""

    name = "glu"
    sizes: ClassVar[Mapping[str, Collection[int]]] = _SIZES
    free_inputs = ("x", "first", "second")
    differentiable = (*free_inputs, "w", "w_first", "w_second", "bias", "bias_first", "bias_second")
    _golden = "products:GluGolden"

    projection: bool = True
    pairing: Literal["separate", "halves", "interleaved"] = "separate"
    activated: Literal["first", "second"] = "first"
    activation: Activation = "silu"
    bias: bool = False

    def takes(self, sizes: Sizes) -> bool:
        return self.projection or sizes["K"] == 1

    def _inputs(self) -> Mapping[str, object]:
        apart = self.pairing == "separate"
        return {
            "x": self.projection or not apart,
            **dict.fromkeys(("first", "second"), apart and not self.projection),
            "w": self.projection and not apart,
            **dict.fromkeys(("w_first", "w_second"), self.projection and apart),
            "bias": self.bias and not apart,
            **dict.fromkeys(("bias_first", "bias_second"), self.bias and apart),
        }

    def _hard_cases(self) -> HardCases:
        cases = _PRODUCTS | {"one-column": (33, 1, 32), "large-branches": (8, 24, 16)}
        return {name: (rows, width, depth if self.projection else 1) for name, (rows, width, depth) in cases.items()}
