"""The neighbours of a contract: the same contract with one convention changed, under that convention's name."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, get_args

from kassay.contracts.matmul_family import Activation
from kassay.contracts.specification import Contract
from kassay.errors import UsageError

_ENCODINGS, _BROADCASTS = ("counts", "ends", "offsets"), ("per_row", "per_column")
_EITHER = (False, True)
# The name, the option, and the values that bear the name.
_READINGS: list[tuple[str, str, tuple[object, ...]]] = [
    ("top-left-causal", "causal", ("top_left",)),
    ("bottom-right-causal", "causal", ("bottom_right",)),
    ("no-causal-mask", "causal", (None,)),
    ("heads-by-modulo", "head_mapping", ("modulo",)),
    ("heads-in-groups", "head_mapping", ("grouped",)),
    ("window-off-by-one", "window_counts_self", _EITHER),
    ("window-ignored", "window", (None,)),
    ("mask-inverted", "mask", ("keep", "drop")),
    ("bias-and-scale-order", "bias", ("after_scale", "before_scale")),
    ("repeated-indices", "duplicates", ("once", "count")),
    ("empty-rows-zero", "empty_rows", ("zero",)),
    ("empty-row-lse", "empty_lse", ("-inf", "inf", "zero")),
    ("lse-base-2", "lse_base", ("2",)),
    ("lse-base-e", "lse_base", ("e",)),
    ("scale-inverted", "kv_quant", ("multiply", "divide")),
    ("scale-inverted", "dequantise_by", ("multiply", "divide")),
    ("other-partial-form", "partials", ("unnormalised", "normalised")),
    ("other-smoothing", "smoothing", ("block", "sequence", None)),
    ("other-smoothing", "scale_covers_mean", _EITHER),
    ("floor-placement", "floor_on", ("amax", "scale")),
    ("other-code-range", "largest_code", (127, 128, 240, 448)),
    ("other-activation", "activation", (*get_args(get_args(Activation)[0]), None)),
    ("offset-sign", "offset", ("add", "subtract")),
    ("branches-swapped", "activated", ("first", "second")),
    ("other-pairing", "pairing", ("halves", "interleaved")),
    ("epsilon-placement", "eps_inside", _EITHER),
    ("other-epsilon", "eps", (1e-5, 1e-6, 1e-4, 1e-3, 1e-7, 1e-8, 1e-12, 0.0)),
    ("weight-offset", "weight", ("plain", "one_plus")),
    ("other-variance", "unbiased", _EITHER),
    ("rotation-reversed", "inverse", _EITHER),
    ("mean-denominator", "mean_over", ("targets", "rows")),
    ("other-reduction", "reduction", ("none", "mean", "sum")),
    ("other-label-smoothing", "smoothing_over", ("all", "others")),
    ("other-label-smoothing", "label_smoothing", (0.0,)),
]
# These change the form of the inputs, so a kernel shows that it follows one by being right on that one's inputs.
_FORMS: list[tuple[str, str, tuple[object, ...]]] = [
    ("other-layout", "layout", ("BNSD", "BSND")),
    ("other-layout", "page_layout", ("PSND", "PNSD")),
    ("other-length-encoding", "lengths", _ENCODINGS),
    ("other-length-encoding", "kv_lengths", _ENCODINGS),
    ("weight-transposed", "transpose_b", _EITHER),
    ("other-broadcast", "bias", _BROADCASTS),
    ("other-broadcast", "multiplier", _BROADCASTS),
]


@dataclass(frozen=True, kw_only=True)
class Neighbour:
    name: str
    option: str
    value: object
    redraws: bool = False


def neighbours(spec: Contract) -> Iterator[Neighbour]:
    options = {each.name for each in fields(spec)}
    rows = [(*row, False) for row in (*_READINGS, *_near_numbers(spec))] + [(*row, True) for row in _FORMS]
    for name, option, values, redraws in rows:
        for value in values if option in options else ():
            if value != getattr(spec, option) and changed(spec, {option: value}) is not None:
                yield Neighbour(name=name, option=option, value=value, redraws=redraws)


def changed(spec: Contract, options: dict[str, Any]) -> Contract | None:
    """None if that is no contract, or takes other arguments."""
    try:
        other = replace(spec, **options)
    except UsageError:
        return None
    return other if other.inputs == spec.inputs else None


def _near_numbers(spec: Any) -> Iterator[tuple[str, str, tuple[object, ...]]]:
    if hasattr(spec, "score_scale"):
        widths = [getattr(spec, name, None) for name in ("head_dim", "value_dim", "latent_dim", "score_width")]
        scales = (1.0, spec.score_scale**2, *(width**-0.5 for width in widths if width))
        yield "other-scale", "scale", tuple(each for each in dict.fromkeys(scales) if each != spec.score_scale)
    if window := getattr(spec, "window", None):
        yield "window-off-by-one", "window", (window - 1, window + 1)
