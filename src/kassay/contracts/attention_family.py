"""The specifications of attention and its relatives."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

from kassay.contracts.lengths import Encoding
from kassay.contracts.specification import LENGTHS, Contract, HardCases, Sizes

Causal = Literal["top_left", "bottom_right"] | None
HeadMapping = Literal["grouped", "modulo"]
Polarity = Literal["keep", "drop"] | None
"""What True means in the mask."""
EmptyRows = Literal["zero", "nan", "never"]
LseBase = Literal["e", "2"]
_FEW = (1, 2, 3)


@dataclass(frozen=True, kw_only=True, repr=False)
class _Softmaxed(Contract):
    """The options that all softmax attention over sequences has."""

    sizes: ClassVar[Mapping[str, Collection[int]]] = {"B": _FEW, "HKV": _FEW, "G": _FEW, "SQ": LENGTHS, "SK": LENGTHS}

    scale: float | None = None
    """None is one over the root of the width of q.k."""
    causal: Causal = None
    empty_rows: EmptyRows = "zero"
    """The output of a row that sees no key. With `never`, no case has one."""
    lse: bool = False
    lse_base: LseBase = "e"
    empty_lse: Literal["-inf", "inf", "zero"] = "-inf"

    @property
    def score_scale(self) -> float:
        return self.score_width**-0.5 if self.scale is None else self.scale

    @property
    def score_width(self) -> int:
        raise NotImplementedError

    def takes(self, sizes: Sizes) -> bool:
        return self.empty_rows != "never" or self.causal is None or sizes["SQ"] <= sizes["SK"]

    def _hard_cases(self) -> HardCases:
        return {
            "small": (2, 2, 2, 5, 9),
            "square-tail": (1, 2, 3, 129, 129),
            "whole-tiles": (1, 2, 1, 64, 128),
            "more-queries": (2, 1, 2, 70, 19),
            "decode": (3, 1, 3, 1, 150),
            "rising-maximum": (1, 1, 2, 3, 530),
            "extreme-scores": (1, 1, 2, 20, 75),
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class _Headed(_Softmaxed):
    heads: Literal["gqa", "mha", "mqa"] = "gqa"
    """`gqa` has cases of all three."""
    head_mapping: HeadMapping = "grouped"
    head_dim: int = 64
    value_dim: int | None = None
    """None is `head_dim`."""

    @property
    def score_width(self) -> int:
        return self.head_dim

    def takes(self, sizes: Sizes) -> bool:
        return super().takes(sizes) and {"gqa": 1, "mha": sizes["G"], "mqa": sizes["HKV"]}[self.heads] == 1

    def _with_heads(self, cases: HardCases) -> HardCases:
        return {
            name: (batch, 1 if self.heads == "mqa" else heads, 1 if self.heads == "mha" else group, *lengths)
            for name, (batch, heads, group, *lengths) in cases.items()
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class Attention(_Headed):
    """softmax(scale * q.k) @ v, with masks, sinks, packed sequences and paged or quantised caches."""

    name = "attention"
    free_inputs = ("q", "k", "v")
    differentiable = ("q", "k", "v")
    _golden = "attention:AttentionGolden"
    _may_be_zero = ("lookahead",)

    window: int | None = None
    window_counts_self: bool = True
    lookahead: int = 0
    """The keys after its own position that a query sees too."""
    mask: Polarity = None
    bias: Literal["after_scale", "before_scale"] | None = None
    sinks: Literal["logits", "kv"] | None = None
    shared_prefix: bool = False
    layout: Literal["BNSD", "BSND", "TND"] = "BNSD"
    lengths: Encoding | None = None
    kv_lengths: Encoding | None = None
    """Where it differs from `lengths`."""
    page_size: int | None = None
    page_layout: Literal["PSND", "PNSD"] = "PSND"
    kv_quant: Literal["multiply", "divide"] | None = None
    kv_scale_per: Literal["token", "head"] = "token"
    sparse: Literal["tokens", "blocks"] | None = None
    sparse_block: int = 16
    duplicates: Literal["never", "once", "count"] = "never"

    @property
    def q_encoding(self) -> Encoding | None:
        return (self.lengths or "offsets") if self.layout == "TND" else None

    @property
    def kv_encoding(self) -> Encoding | None:
        return self.kv_lengths or self.lengths or ("counts" if self.page_size else self.q_encoding)

    def _inputs(self) -> Mapping[str, object]:
        return {
            **dict.fromkeys(("q", "k", "v"), True),
            "q_lengths": self.q_encoding,
            "kv_lengths": self.kv_encoding,
            "block_table": self.page_size,
            **dict.fromkeys(("k_scale", "v_scale"), self.kv_quant),
            "mask": self.mask,
            "bias": self.bias,
            "sinks": self.sinks == "logits",
            **dict.fromkeys(("sink_k", "sink_v"), self.sinks == "kv"),
            **dict.fromkeys(("prefix_k", "prefix_v"), self.shared_prefix),
            "indices": self.sparse,
        }

    def _hard_cases(self) -> HardCases:
        cases = super()._hard_cases()
        if self.kv_encoding and self.empty_rows != "never":
            cases["empty-sequences"] = (5, 1, 2, 9, 35)
        if self.page_size:
            cases["one-past-a-page"] = (2, 2, 1, 2, self.page_size + 1)
        if self.window:
            cases["past-the-window"] = (1, 1, 1, 67, self.window + 140)
        if self.window and self.causal == "top_left":
            cases["past-the-window"] = (1, 1, 1, self.window + 140, self.window + 140)
        if self.lookahead:
            cases["past-the-lookahead"] = (1, 1, 1, self.lookahead + 70, self.lookahead + 70)
        return self._with_heads(cases)

    def _validate(self) -> None:
        self._require(self.causal or not (self.window or self.lookahead), "a window needs causal, for its alignment")
        self._require(not (self.backward and self.kv_quant), "quantised keys and values have no gradients")


@dataclass(frozen=True, kw_only=True, repr=False)
class SageAttention(_Headed):
    """Attention whose q and smoothed k are rounded to int8, with a scale for each block of tokens."""

    name = "sage_attention"
    free_inputs = ("v",)
    _golden = "variants:SageGolden"

    q_block: int = 128
    k_block: int = 128
    smoothing: Literal["block", "sequence"] | None = "block"
    scale_covers_mean: bool = True
    """Whether a block's scale comes from the larger of its centred keys and their mean."""

    def _inputs(self) -> Mapping[str, object]:
        return dict.fromkeys(("q", "k", "v"), True)

    def _hard_cases(self) -> HardCases:
        cases = super()._hard_cases()
        # Scores so large turn on single codes.
        del cases["extreme-scores"]
        return self._with_heads(cases | {"zero-blocks": (1, 1, 1, self.q_block + 3, 2 * self.k_block + 5)})


@dataclass(frozen=True, kw_only=True, repr=False)
class Mla(_Softmaxed):
    """Latent attention: one score from a latent and a rotary part, with the latent cache as the values."""

    name = "mla"
    sizes: ClassVar[Mapping[str, Collection[int]]] = {"B": _FEW, "H": range(1, 34), "SQ": range(1, 5), "SK": LENGTHS}
    free_inputs = ("q", "q_rope", "latent", "k_rope")
    differentiable = free_inputs
    _golden = "variants:MlaGolden"

    causal: Causal = "bottom_right"
    latent_dim: int = 512
    rope_dim: int = 64
    lengths: Encoding = "counts"
    page_size: int | None = None

    @property
    def score_width(self) -> int:
        return self.latent_dim + self.rope_dim

    def _inputs(self) -> Mapping[str, object]:
        return {**dict.fromkeys((*self.free_inputs, "kv_lengths"), True), "block_table": self.page_size}

    def _hard_cases(self) -> HardCases:
        return {
            "small": (2, 4, 3, 9),
            "decode": (3, 16, 1, 150),
            "head-tail": (1, 19, 2, 128),
            "one-past-a-page": (2, 2, 4, (self.page_size or 128) + 1),
            "rising-maximum": (1, 2, 2, 530),
            "extreme-scores": (1, 4, 4, 75),
            **({} if self.empty_rows == "never" else {"empty-sequences": (5, 2, 4, 35)}),
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class DualKvAttention(Contract):
    """Attention of a grid of queries over two sets of keys, one for each row and one for each column."""

    name = "dual_kv_attention"
    sizes: ClassVar[Mapping[str, Collection[int]]] = {"B": _FEW, "H": _FEW, "N": _FEW, "M": range(1, 70), "K": LENGTHS}
    free_inputs = ("v1", "v2")
    differentiable = ("q", "k1", "v1", "k2", "v2")
    _golden = "dual_kv:DualKvGolden"

    head_dim: int = 32
    scale: float = 1.0
    mask: Polarity = None
    empty_rows: EmptyRows = "zero"

    @property
    def score_scale(self) -> float:
        return self.scale

    def _inputs(self) -> Mapping[str, object]:
        return {**dict.fromkeys(self.differentiable, True), "mask": self.mask}

    def _hard_cases(self) -> HardCases:
        return {
            "small": (2, 2, 3, 5, 7),
            "square-grid": (1, 1, 4, 4, 128),
            "tails": (1, 1, 33, 3, 37),
            "rising-maximum": (1, 1, 2, 3, 275),
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class SplitKvMerge(Contract):
    """One attention output from the partial results of splits of the keys."""

    name = "split_kv_merge"
    sizes: ClassVar[Mapping[str, Collection[int]]] = {"SPLITS": range(1, 70), "ROWS": LENGTHS}
    free_inputs = ("partial",)
    _golden = "merge:MergeGolden"

    partials: Literal["unnormalised", "normalised", "lse"] = "lse"
    value_dim: int = 64
    split_counts: bool = False
    """Whether each row says how many of its splits were written."""
    empty_rows: EmptyRows = "zero"
    lse: bool = False
    lse_base: LseBase = "e"

    def _inputs(self) -> Mapping[str, object]:
        is_lse = self.partials == "lse"
        return {"partial": True, "lse": is_lse, "maxima": not is_lse, "sums": not is_lse, "counts": self.split_counts}

    def _hard_cases(self) -> HardCases:
        return {
            "small": (3, 5),
            "one-split": (1, 17),
            "empty-splits": (4, 9),
            "extreme-scores": (5, 6),
            "rising-maximum": (35, 3),
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class LinearAttention(Contract):
    """Causal attention with no softmax, as a running state; several value heads may share a key head."""

    name = "linear_attention"
    sizes: ClassVar[Mapping[str, Collection[int]]] = {"B": _FEW, "HK": _FEW, "G": _FEW, "T": LENGTHS}
    free_inputs = ("q", "k", "v")
    differentiable = (*free_inputs, "gate", "state")
    _golden = "linear:LinearGolden"

    head_dim: int = 32
    value_dim: int | None = None
    scale: float | None = None
    head_mapping: HeadMapping = "grouped"
    gate: bool = False
    initial_state: bool = False
    final_state: bool = False

    @property
    def score_scale(self) -> float:
        return self.head_dim**-0.5 if self.scale is None else self.scale

    def _inputs(self) -> Mapping[str, object]:
        return {**dict.fromkeys(self.free_inputs, True), "gate": self.gate, "state": self.initial_state}

    def _hard_cases(self) -> HardCases:
        return {
            "small": (2, 2, 2, 5),
            "whole-chunks": (1, 2, 1, 128),
            "chunk-tail": (1, 2, 3, 65),
            "many-chunks": (1, 1, 1, 261),
            **({"strong-gate": (1, 1, 2, 70)} if self.gate else {}),
        }
