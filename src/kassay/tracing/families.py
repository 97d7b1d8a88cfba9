"""The families of torch ops, by where a kernel that does the same job can lose accuracy."""

import math
from collections.abc import Sequence

from torch import Tensor

from kassay.tracing.modes import Arguments, tensors_in
from kassay.tracing.wide import Call

# fmt: off
COPYING = {
    "_to_copy", "clone", "copy", "cat", "stack", "index", "_unsafe_index", "index_select", "gather", "take",
    "embedding", "masked_select", "masked_fill", "masked_scatter", "index_copy", "index_fill", "index_put",
    "_index_put_impl", "scatter", "select_scatter", "slice_scatter", "diagonal_scatter", "as_strided_scatter",
    "select_backward", "slice_backward", "diagonal_backward", "constant_pad_nd", "reflection_pad1d",
    "reflection_pad2d", "reflection_pad3d", "replication_pad1d", "replication_pad2d", "replication_pad3d", "flip",
    "roll", "repeat", "tril", "triu", "diag_embed", "im2col", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle",
    "upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d", "where", "neg", "abs", "copysign", "relu",
    "hardtanh", "threshold", "threshold_backward", "hardtanh_backward", "clamp", "clamp_min", "clamp_max", "maximum",
    "minimum", "fmax", "fmin", "max", "min", "amax", "amin", "aminmax", "cummax", "cummin", "sort", "topk", "kthvalue",
    "median", "max_pool2d_with_indices", "max_pool3d_with_indices", "adaptive_max_pool2d", "nan_to_num", "fill",
    "zero", "zeros", "zeros_like", "new_zeros", "ones", "ones_like", "new_ones", "full", "full_like", "new_full",
    "scalar_tensor", "eye", "complex", "_local_scalar_dense", "equal", "isnan", "isinf", "nonzero",
}
"""They move or choose values, and compute none."""
SINGLE = {"add", "sub", "rsub", "mul", "div", "sqrt", "reciprocal"}
"""One machine operation, so their operands count as exact."""
CANCELLING = {
    "tanh", "sinh", "asinh", "atanh", "erf", "erfc", "expm1", "log", "log2", "log10", "log1p", "logit", "sin", "cos",
    "sigmoid", "softplus", "log_sigmoid_forward", "elu", "celu", "logaddexp", "logsumexp", "_log_softmax",
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "acos", "asin",
}
"""Kernels build them from sums with 1, or from hardware that bounds the absolute error and not the relative one."""
GATING = {"gelu", "mish", "gelu_backward", "silu_backward", "mish_backward", "softplus_backward", "elu_backward"}
"""Their first operand times such a function, which for 16-bit values may come from `tanh.approx`."""
RANGES = {
    **dict.fromkeys(("sigmoid", "_softmax", "_safe_softmax"), (0.0, 1.0)),
    **dict.fromkeys(("tanh", "erf", "sin", "cos"), (-1.0, 1.0)),
    "softplus": (0.0, math.inf), "_log_softmax": (-math.inf, 0.0),
}
MATMULS = {"mm": 0, "bmm": 0, "mv": 0, "dot": 0, "vdot": 0, "addmm": 1, "baddbmm": 1, "addbmm": 1, "addmv": 1}
"""The position of the left factor."""
_SUMS = ("sum", "nansum", "mean")
_REDUCING = {*_SUMS, "linalg_vector_norm", "norm", "avg_pool2d", "_adaptive_avg_pool2d"}
_SCATTERING = {
    "index_add": 3, "scatter_add": 3, "scatter_reduce": 3, "index_reduce": 3, "index_put": 2, "_index_put_impl": 2,
    "embedding_dense_backward": 0,
}
"""The position of the terms."""
UPDATING = {"index_add", "scatter_add", "scatter_reduce", "index_reduce", "index_put", "_index_put_impl", "scatter"}
"""They change some elements of their first operand, and pass on the rest as they are."""
LINEAR = {*MATMULS, *_REDUCING, *_SCATTERING, "cumsum", "convolution"}
SOFTMAXES = ("_softmax", "_log_softmax", "_safe_softmax")
_ENCLOSING_A_SUM = (
    "softmax", "norm", "loss", "var", "std", "logsumexp", "prod", "cross_entropy", "embedding_bag",
)
# fmt: on


def is_copy(call: Call) -> bool:
    if call.op.name in ("index_put", "_index_put_impl"):
        return not (len(call.args) > 3 and call.args[3])
    if call.op.name == "abs":
        return not call.args[0].is_complex()
    return call.op.name in COPYING and "reduce" not in call.kwargs


def _summed_dims(args: Arguments) -> Sequence[int]:
    return args[1] if len(args) > 1 and args[1] else range(args[0].dim())


def summed_operand(call: Call) -> tuple[int, int] | None:
    """The position of an operand that holds the terms, and the outermost dimension along which they come."""
    name, args = call.op.name, call.args
    if name in MATMULS:
        return MATMULS[name], -1
    if name in _SUMS:
        return 0, next(dim for dim in _summed_dims(args) if args[0].shape[dim] > 1)
    if name in _SCATTERING:
        return _SCATTERING[name], args[1] if isinstance(args[1], int) else 0
    return (0, args[1]) if name == "cumsum" else None


def term_count(call: Call, result: Tensor | None) -> int:
    """How many terms each element of the result sums, at most."""
    name, args = call.op.name, call.args
    if name in SINGLE or not args or not isinstance(args[0], Tensor):
        return 1
    first: Tensor = args[0]
    if name in MATMULS:
        return args[MATMULS[name]].shape[-1]
    if name in _SCATTERING:
        terms, cells = args[_SCATTERING[name]], first.shape[-1] if first.dim() > 1 else 1
        return terms.numel() // max(cells, 1)
    if name == "convolution":
        return math.prod(args[1].shape[1:])
    if name == "convolution_backward":
        return max(first.numel() // max(first.shape[1], 1), math.prod(args[2].shape[1:]))
    if name in ("cumsum", "cumprod", "logcumsumexp", *SOFTMAXES):
        return first.shape[args[1]] if first.dim() else 1
    if name in _SUMS:
        return math.prod(first.shape[dim] for dim in _summed_dims(args)) if first.dim() else 1
    if "attention" in name:
        return max(size for tensor in tensors_in(args) for size in tensor.shape[-2:])
    if result is not None and (name in _REDUCING or any(word in name for word in _ENCLOSING_A_SUM)):
        return max(first.numel() // max(result.numel(), 1), *first.shape[-1:], 1)
    return 1
