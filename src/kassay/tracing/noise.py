"""A model of rounding: random errors of the size that a right kernel may make, op by op.

Random errors stand in for rounding itself because they are never zero by luck, and because each run gives a new
sample. The ops come in a few families, which differ in where a kernel can lose accuracy.
"""

import math
import random
from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor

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
_SINGLE = {"add", "sub", "rsub", "mul", "div", "sqrt", "reciprocal"}
"""One machine operation, so their operands count as exact."""
_CANCELLING = {
    "tanh", "sinh", "asinh", "atanh", "erf", "erfc", "expm1", "log", "log2", "log10", "log1p", "logit", "sin", "cos",
    "sigmoid", "softplus", "log_sigmoid_forward", "elu", "celu", "gelu", "mish", "logaddexp", "logsumexp",
    "_log_softmax", "binary_cross_entropy", "binary_cross_entropy_with_logits", "acos", "asin",
}
"""Kernels build them from sums with 1, or from hardware that bounds the absolute error and not the relative one."""
_CANCELLING_GRADIENTS = {"gelu_backward", "silu_backward", "mish_backward", "softplus_backward", "elu_backward"}
_MATMULS = {"mm": 0, "bmm": 0, "mv": 0, "dot": 0, "vdot": 0, "addmm": 1, "baddbmm": 1, "addbmm": 1, "addmv": 1}
"""The position of the left factor."""
_REDUCING = {"sum", "nansum", "mean", "linalg_vector_norm", "norm", "avg_pool2d", "_adaptive_avg_pool2d"}
_SCATTERING = {
    "index_add": 3, "scatter_add": 3, "scatter_reduce": 3, "index_reduce": 3, "index_put": 2, "_index_put_impl": 2,
    "embedding_dense_backward": 0,
}
"""The position of the terms."""
_ENCLOSING_A_SUM = (
    "softmax", "norm", "loss", "attention", "var", "std", "logsumexp", "prod", "cross_entropy", "embedding_bag",
)
# fmt: on

_ROUNDING = 0.425
"""The RMS relative error of rounding to nearest, in units of its bound."""
_LONGEST_CHAIN = 2**14
"""A kernel that adds more terms than this one after another is losing accuracy that it could keep."""
_APPROXIMATION_LIMIT = 2.0**-13
"""The share of a whole result that an absolute error may be. Past it, `exp(x) - 1` is no way to get `expm1`."""
_TF32_BITS = 11
_DRAWS = 65521
"""A prime, so that the draws never repeat in step with a dimension."""


def significant_bits(dtype: torch.dtype) -> int:
    return 1 - round(math.log2(torch.finfo(dtype).eps))


def relative_error(bits: int) -> float:
    """The RMS error of one op. Past 16 bits it allows for `ex2.approx` and `div.full`, which may be 2 ulp off."""
    return _ROUNDING * 2.0 ** -(bits if bits <= 16 else bits - 2)


def is_copy(call: Call) -> bool:
    if call.op.name in ("index_put", "_index_put_impl"):
        return not (len(call.args) > 3 and call.args[3])
    return call.op.name in COPYING and "reduce" not in call.kwargs


@dataclass(frozen=True, kw_only=True)
class Precision:
    """How many significant bits a right kernel keeps of the values that depend on a float input."""

    between_ops: int
    within_ops: int
    tf32: bool = False
    """Whether a matmul may cut its factors to TF32."""
    float16: bool = False
    """Whether a value may pass through float16's subnormal range."""


class Noise:
    """The errors of one run."""

    def __init__(self, precision: Precision, seed: int) -> None:
        self.precision = precision
        self._random = random.Random(seed)

    def disturb_operands(self, call: Call) -> Call:
        """An error in the operands stands for those inside an op, and grows with cancellation as they do."""
        name, precision = call.op.name, self.precision
        exact_operands = name in _SINGLE and precision.within_ops > precision.between_ops
        size = 0.0 if exact_operands else relative_error(precision.within_ops)
        if name in _MATMULS or name in _REDUCING or name in _SCATTERING or name in ("cumsum", "convolution"):
            size = math.hypot(size, self._chain_error(call, None))
        cut = precision.tf32 and (name in _MATMULS or "convolution" in name or "attention" in name)
        if not size:
            return call

        def disturbed(position: int, value: object) -> object:
            if not isinstance(value, Tensor) or position in call.op.in_place or not _is_wide(value):
                return value
            values = _cut_to_tf32(value) if cut and not value.is_complex() else value.clone()
            self._scale(values, size)
            return values

        return replace(call, args=tuple(disturbed(*pair) for pair in enumerate(call.args)))

    def disturb_result(self, call: Call, values: Tensor, dtype: torch.dtype) -> None:
        """Add, in place, the error of an op whose result depends on a float input."""
        name, precision = call.op.name, self.precision
        size = relative_error(min(precision.between_ops, max(significant_bits(dtype), 8)))
        if name in _CANCELLING or name in _CANCELLING_GRADIENTS:
            unit = call.args[0].abs() if name in ("gelu", "mish") or name in _CANCELLING_GRADIENTS else 1.0
            self._shift(values, unit, relative_error(precision.within_ops))
        if precision.float16:
            values.add_(self._draws_like(values) * (values != 0), alpha=_ROUNDING * 2.0**-25)
        self._scale(values, math.hypot(size, self._chain_error(call, values)))

    def disturb_inexact(self, values: Tensor, dtype: torch.dtype) -> None:
        """Add, in place, one error to each value that `dtype` cannot hold, so that whole numbers stay whole."""
        inexact = values.to(dtype) != values
        disturbed = values.clone()
        self._scale(disturbed, relative_error(significant_bits(dtype)))
        values.copy_(torch.where(inexact, disturbed, values))

    def _chain_error(self, call: Call, result: Tensor | None) -> float:
        """What a sum loses if its terms are added one after another in float32, as loops and atomics add them."""
        terms = min(_terms(call, result), _LONGEST_CHAIN)
        bits = max(24, self.precision.between_ops)
        return _ROUNDING * 2.0**-bits * math.sqrt(terms / 2) if terms > 2 else 0.0

    def _scale(self, values: Tensor, size: float) -> None:
        values = torch.view_as_real(values) if values.is_complex() else values
        values.mul_(self._draws_like(values).mul_(size).add_(1.0))

    def _shift(self, values: Tensor, unit: Tensor | float, size: float) -> None:
        if values.is_complex() or not values.numel() or (isinstance(unit, Tensor) and unit.shape != values.shape):
            return
        typical = float(values.nan_to_num(0.0, 0.0, 0.0).norm()) / math.sqrt(values.numel())
        limit = typical * max(_APPROXIMATION_LIMIT, size)
        sizes = (unit * size).clamp_(max=limit) if isinstance(unit, Tensor) else min(size, limit)
        values.add_(self._draws_like(values).mul_(sizes))

    def _draws_like(self, values: Tensor) -> Tensor:
        """Numbers of RMS 1, from a table: quicker than a generator, and the golden's own is left alone."""
        table, count, start = _table(values.device), values.numel(), self._random.randrange(_DRAWS)
        if count <= _DRAWS:
            return table[start : start + count].clone().view(values.shape)
        return table[start : start + _DRAWS].repeat(-(-count // _DRAWS))[:count].view(values.shape)


@cache
def _table(device: torch.device) -> Tensor:
    """Each has either sign and is not near zero. They sum to zero, so that repeating them adds no bias."""
    draws = torch.rand(_DRAWS, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) * 2 - 1
    draws += 0.5 * draws.sign()
    draws -= draws.mean()
    return (draws / draws.std()).repeat(2).to(device)


def _is_wide(tensor: Tensor) -> bool:
    return tensor.dtype in (torch.float64, torch.complex128)


def _cut_to_tf32(values: Tensor) -> Tensor:
    """Tensor cores drop the low bits without rounding, so the error leans one way."""
    return (values.view(torch.int64) & -(1 << (53 - _TF32_BITS))).view(torch.float64)


def _terms(call: Call, result: Tensor | None) -> int:
    """How many terms each element of the result sums, at most."""
    name, args = call.op.name, call.args
    if name in _SINGLE or not args or not isinstance(args[0], Tensor):
        return 1
    first: Tensor = args[0]
    if name in _MATMULS:
        return args[_MATMULS[name]].shape[-1]
    if name in _SCATTERING:
        terms, cells = args[_SCATTERING[name]], first.shape[-1] if first.dim() > 1 else 1
        return terms.numel() // max(cells, 1)
    if name == "convolution":
        return math.prod(args[1].shape[1:])
    if name == "convolution_backward":
        return max(first.numel() // max(first.shape[1], 1), math.prod(args[2].shape[1:]))
    if name in ("cumsum", "cumprod", "logcumsumexp", "_softmax", "_log_softmax"):
        return first.shape[args[1]] if first.dim() else 1
    if name in ("sum", "nansum", "mean"):
        dims = args[1] if len(args) > 1 and args[1] else range(first.dim())
        return math.prod(first.shape[dim] for dim in dims) if first.dim() else 1
    if result is not None and (name in _REDUCING or any(word in name for word in _ENCLOSING_A_SUM)):
        return max(first.numel() // max(result.numel(), 1), *first.shape[-1:], 1)
    return 1
