"""The specifications of operators that work on each row by itself."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

from kassay.contracts.attention_family import EmptyRows
from kassay.contracts.specification import LENGTHS, Contract, HardCases


@dataclass(frozen=True, kw_only=True, repr=False)
class _Rowwise(Contract):
    sizes: ClassVar[Mapping[str, Collection[int]]] = {"ROWS": LENGTHS, "WIDTH": range(2, 8200)}
    free_inputs = ("x",)
    _hard_values: ClassVar[tuple[str, ...]]

    def _hard_cases(self) -> HardCases:
        sizes: HardCases = {"small": (5, 13), "whole-tiles": (4, 256), "tail": (33, 129), "wide-rows": (3, 4133)}
        return sizes | dict.fromkeys(self._hard_values, (6, 200))


@dataclass(frozen=True, kw_only=True, repr=False)
class Softmax(_Rowwise):
    """The softmax of each row, or its logarithm."""

    name = "softmax"
    differentiable = ("x",)
    _golden = "rows:SoftmaxGolden"
    _hard_values = ("extreme-scores",)

    scale: float = 1.0
    log: bool = False
    masked: bool = True
    """Whether x may hold -inf."""
    empty_rows: EmptyRows = "never"

    @property
    def score_scale(self) -> float:
        return self.scale

    def _inputs(self) -> Mapping[str, object]:
        return {"x": True}

    def _hard_cases(self) -> HardCases:
        return super()._hard_cases() | ({"masked": (4, 4133)} if self.masked else {})

    def _validate(self) -> None:
        self._require(self.scale > 0 or not self.masked, "a scale of 0 or less undoes -inf, and needs masked=False")


@dataclass(frozen=True, kw_only=True, repr=False)
class _Norm(_Rowwise):
    differentiable = ("x", "weight", "bias")
    _golden = "rows:NormGolden"
    _hard_values = ("tiny-rows", "large-rows")

    eps: float = 1e-6
    eps_inside: bool = True
    """Whether it is added under the root."""
    weight: Literal["plain", "one_plus"] | None = "plain"

    def _validate(self) -> None:
        self._require(self.eps >= 0, "eps must be 0 or more")


@dataclass(frozen=True, kw_only=True, repr=False)
class RmsNorm(_Norm):
    """Each row over its root mean square, times a weight."""

    name = "rms_norm"

    def _inputs(self) -> Mapping[str, object]:
        return {"x": True, "weight": self.weight}


@dataclass(frozen=True, kw_only=True, repr=False)
class LayerNorm(_Norm):
    """Each row less its mean and over its deviation, times a weight, plus a bias."""

    name = "layer_norm"

    eps: float = 1e-5
    bias: bool = True
    unbiased: bool = False

    def _inputs(self) -> Mapping[str, object]:
        return {"x": True, "weight": self.weight, "bias": self.bias}


@dataclass(frozen=True, kw_only=True, repr=False)
class RowQuant(_Rowwise):
    """int8 or float8 codes, and one symmetric scale for each whole row."""

    name = "row_quant"
    not_checked = ("which way an exact half is rounded (the option rounding)",)
    _golden = "rows:RowQuantGolden"
    _hard_values = ("negative-rows", "tiny-rows", "halves")

    codes: Literal["int8", "float8_e4m3fn"] = "int8"
    largest_code: int | None = None
    """What a row's largest magnitude becomes. None is the largest value of the dtype."""
    rounding: Literal["half_even", "half_away"] = "half_even"
    floor: float = 1e-5
    floor_on: Literal["amax", "scale"] = "amax"
    dequantise_by: Literal["multiply", "divide"] = "multiply"

    @property
    def code_limit(self) -> int:
        return self.largest_code or (127 if self.codes == "int8" else 448)

    def _inputs(self) -> Mapping[str, object]:
        return {"x": True}

    def _validate(self) -> None:
        self._require(self.floor > 0, "floor must be more than 0, or a row of zeros has no codes")


@dataclass(frozen=True, kw_only=True, repr=False)
class CrossEntropy(_Rowwise):
    """The loss of each row of logits against its target class."""

    name = "cross_entropy"
    free_inputs = ("logits",)
    differentiable = ("logits",)
    _golden = "rows:CrossEntropyGolden"
    _hard_values = ("extreme-scores",)

    reduction: Literal["none", "mean", "sum"] = "none"
    ignore_index: int | None = -100
    mean_over: Literal["targets", "rows"] = "targets"
    label_smoothing: float = 0.0
    smoothing_over: Literal["all", "others"] = "all"

    def _inputs(self) -> Mapping[str, object]:
        return {"logits": True, "targets": True}

    def _validate(self) -> None:
        self._require(0 <= self.label_smoothing <= 1, "label_smoothing must be from 0 to 1")


@dataclass(frozen=True, kw_only=True, repr=False)
class Rope(Contract):
    """Pairs of a head's columns, turned by angles that depend on the token's position."""

    name = "rope"
    sizes: ClassVar[Mapping[str, Collection[int]]] = {"B": (1, 2, 3), "S": LENGTHS, "H": range(1, 34)}
    free_inputs = ("x",)
    differentiable = ("x",)
    _golden = "rope:RopeGolden"

    head_dim: int = 64
    rotary_dim: int | None = None
    """The leading columns that turn. None is all."""
    pairing: Literal["halves", "interleaved"] = "halves"
    layout: Literal["BSND", "BNSD"] = "BSND"
    positions: bool = False
    inverse: bool = False

    def _inputs(self) -> Mapping[str, object]:
        return {"x": True, "cos": True, "sin": True, "positions": self.positions}

    def _hard_cases(self) -> HardCases:
        return {"small": (2, 5, 3), "as-many-heads-as-tokens": (1, 8, 8), "decode": (3, 1, 17), "long": (1, 261, 2)}

    def _validate(self) -> None:
        turned = self.rotary_dim or self.head_dim
        self._require(turned % 2 == 0 and turned <= self.head_dim, "rotary_dim must be even and at most head_dim")
