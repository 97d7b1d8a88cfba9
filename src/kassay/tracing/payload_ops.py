"""What each basic torch op means on payloads. It is what the same expression means in a Triton kernel."""

from kassay.numerics.fpsan.algebra import TAGS

# fmt: off
ELEMENTWISE = {
    **{name: name for name in ("add", "sub", "mul", "div", "neg", "abs", "exp", "exp2", "sin", "cos", *TAGS)},
    **dict.fromkeys(("maximum", "fmax", "clamp_min"), "max"),
    **dict.fromkeys(("minimum", "fmin", "clamp_max"), "min"),
    "fmod": "rem",
}
"""The algebra's name for each."""
LIBDEVICE = {
    **{name: name for name in (
        "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "asinh", "acosh", "atanh", "atan2", "expm1", "log1p",
        "log10", "erfc", "erfinv", "lgamma", "trunc", "pow", "hypot", "copysign",
    )},
    "round": "rint",
}
"""Triton has no op for these, so they are opaque, as the extern call that a kernel would make is."""
ON_INTEGERS = {
    **dict.fromkeys(("sum", "cumsum", "index_add", "scatter_add", "scatter_reduce"), "add"),
    **dict.fromkeys(("index_put", "_index_put_impl", "_unsafe_index_put"), "add"),
    **dict.fromkeys(("prod", "cumprod"), "mul"),
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "convolution"), "dot"),
    **dict.fromkeys(("amax", "max", "cummax", "max_pool2d_with_indices"), "max"),
    **dict.fromkeys(("amin", "min", "cummin"), "min"),
}
"""Torch's own kernel for signed integers does to payloads what FpSan does. Only the first result is a float."""
MOVING = {
    "_to_copy", "copy", "clone", "cat", "stack", "index", "_unsafe_index", "index_select", "gather", "take",
    "embedding", "masked_select", "masked_fill", "masked_scatter", "index_copy", "index_fill", "index_put",
    "_index_put_impl", "_unsafe_index_put", "scatter", "select_scatter", "slice_scatter", "diagonal_scatter",
    "as_strided_scatter", "select_backward", "slice_backward", "diagonal_backward", "constant_pad_nd",
    "reflection_pad1d", "reflection_pad2d", "reflection_pad3d", "replication_pad1d", "replication_pad2d",
    "replication_pad3d", "flip", "roll", "repeat", "tril", "triu", "diag_embed", "im2col", "pixel_shuffle",
    "pixel_unshuffle", "channel_shuffle", "where", "fill", "lift_fresh_copy", "upsample_nearest1d",
    "upsample_nearest2d", "upsample_nearest3d",
}
CONSTANT = {"zero", "zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}
"""They read only their operand's shape."""
ORDINARY = {
    **dict.fromkeys((
        "eq", "ne", "lt", "le", "gt", "ge", "isnan", "isinf", "isneginf", "isposinf", "signbit", "sign", "sgn", "equal",
        "argmax", "argmin", "sort", "topk", "kthvalue", "median", "searchsorted", "bucketize", "nonzero", "any", "all",
        "count_nonzero", "logical_and", "logical_or", "logical_xor", "logical_not",
    ), "compare"),
    "_local_scalar_dense": "item",
}
"""FpSan leaves these alone, so they take a pattern for the float that it looks like."""
PROMOTING = {"where", "cat", "stack", "eq", "ne", "lt", "le", "gt", "ge"}
"""They cast their operands to a common dtype. The other moving ops cast to that of their first."""
FILLING = {"fill", "masked_fill", "index_fill"}
"""They pass a tensor's value through a double, which changes a signalling NaN."""
SAMPLING = ("upsample", "grid_sampler", "fractional_max_pool")
"""Their decompositions compute indices in floats, which on payloads would point anywhere."""
# fmt: on
