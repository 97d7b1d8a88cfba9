"""A model of rounding: random errors of the size that a right kernel may make, op by op.

Random errors stand in for rounding itself because they are never zero by luck, and because each run gives a new
sample.
"""

import math
import random
from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor

from kassay.tracing import families
from kassay.tracing.wide import Call

FEW_ELEMENTS = 16
"""Fewer than this are too small a sample to speak for each other."""
ROUNDING = 0.425
"""The RMS relative error of rounding to nearest, in units of its bound."""
_LONGEST_CHAIN = 2**16
"""A kernel that adds more terms than this one after another is losing accuracy that it could keep."""
_APPROXIMATION_LIMIT = 2.0**-10
"""The share of a whole result that an absolute error may be. Past it, `exp(x) - 1` is no way to get `expm1`."""
_LOWEST_LOGIT = -8192.0
"""A row of a softmax that lies below this is taken for a mask's fill value, and so for exact."""
_TF32_BITS = _TANH_APPROX_BITS = 11
_REPEAT_SAMPLE = 251
_DRAWS = 65521
"""A prime, so that the draws never repeat in step with a dimension."""


def significant_bits(dtype: torch.dtype) -> int:
    return 1 - round(math.log2(torch.finfo(dtype).eps))


def relative_error(bits: int) -> float:
    """The RMS error of one op. Past 16 bits it allows for `ex2.approx` and `div.full`, which may be 2 ulp off."""
    return ROUNDING * 2.0 ** -(bits if bits <= 16 else bits - 2)


def has_repeats(tensor: Tensor) -> bool:
    """Whether a float32 tensor holds few distinct values, and ones that do not add up exactly."""
    if tensor.dtype is not torch.float32 or tensor.numel() < _REPEAT_SAMPLE:
        return False
    values = tensor.flatten()[:: tensor.numel() // _REPEAT_SAMPLE].unique()
    return values.numel() <= _REPEAT_SAMPLE // 8 and not torch.equal(values.bfloat16().float(), values)


@dataclass(frozen=True, kw_only=True)
class Precision:
    """How many significant bits a right kernel keeps of the values that depend on a float input."""

    between_ops: int
    within_ops: int
    tf32: bool = False
    """Whether a matmul may cut its factors to TF32."""
    repeats: bool = False
    """Whether an input repeats a few values, so that the errors of a sum do not average out."""
    float16: bool = False
    """Whether a value may pass through float16's subnormal range."""


class Noise:
    """The errors of one run."""

    def __init__(self, precision: Precision, seed: int) -> None:
        self.precision = precision
        self._random = random.Random(seed)
        self._sum_rounding = ROUNDING * 2.0 ** -max(24, precision.between_ops)

    def disturb_operands(self, call: Call) -> Call:
        """An error in the operands stands for those inside an op, and grows with cancellation as they do."""
        name, precision = call.op.name, self.precision
        exact_operands = name in families.SINGLE and precision.within_ops > precision.between_ops
        size = 0.0 if exact_operands else relative_error(precision.within_ops)
        chain = self._chain_error(call, None) if name in families.LINEAR else 0.0
        cut = precision.tf32 and (name in families.MATMULS or "convolution" in name or "attention" in name)
        if name in families.SOFTMAXES and call.args[0].numel():
            call = call.with_argument(
                0, call.args[0] - call.args[0].amax(call.args[1], keepdim=True).nan_to_num_(0, 0, 0)
            )
        if not size:
            return call
        summed = families.summed_operand(call) if chain else None

        def disturbed(position: int, value: object) -> object:
            if not isinstance(value, Tensor) or position in call.op.in_place or not _is_wide(value):
                return value
            values = _cut_to_tf32(value) if cut and not value.is_complex() else value.clone()
            self._scale(values, math.hypot(size, chain))
            if summed is not None and summed[0] == position:
                self._tilt(values, summed[1], chain)
            return values

        return replace(call, args=tuple(disturbed(*pair) for pair in enumerate(call.args)))

    def disturb_result(self, call: Call, values: Tensor, dtype: torch.dtype) -> None:
        """Add, in place, the error of an op whose result depends on a float input."""
        name, precision = call.op.name, self.precision
        size = relative_error(min(precision.between_ops, max(significant_bits(dtype), 8)))
        if name in families.CANCELLING:
            self._shift(values, 1.0, relative_error(precision.within_ops - 1))
        elif name in families.GATING:
            bits = min(precision.within_ops, max(precision.between_ops, _TANH_APPROX_BITS))
            self._shift(values, call.args[0].abs(), relative_error(bits))
        if name in families.SOFTMAXES and values.numel():
            # As exp(x - logsumexp(x)), a whole row shares the rounding of a number as large as its largest.
            peak = call.args[0].amax(call.args[1], keepdim=True)
            error = self._draws_like(peak) * peak.where(peak > _LOWEST_LOGIT, 0.0) * 2 * self._sum_rounding
            values.add_(error * values if name != "_log_softmax" else error)
        if precision.float16:
            values.add_(self._draws_like(values) * (values != 0), alpha=ROUNDING * 2.0**-25)
        self._scale(values, math.hypot(size, self._chain_error(call, values)))
        if name in families.RANGES and not values.is_complex():
            # Reflected into the function's range, since what follows may be undefined outside it.
            low, high = families.RANGES[name]
            if values.numel() and not low <= float(values.min()) <= float(values.max()) <= high:
                values.copy_(torch.where((inside := values.clamp(low, high)) == values, values, 2 * inside - values))

    def disturb_terms(self, values: Tensor) -> None:
        """Add, in place, the error of one rank's share in a sum over ranks."""
        self._scale(values, relative_error(self.precision.between_ops))

    def disturb_inexact(self, values: Tensor, dtype: torch.dtype) -> None:
        """Add, in place, one error to each value that `dtype` cannot hold, so that whole numbers stay whole."""
        inexact = values.to(dtype) != values
        disturbed = values.clone()
        self._scale(disturbed, relative_error(significant_bits(dtype)))
        values.copy_(torch.where(inexact, disturbed, values))

    def _chain_error(self, call: Call, result: Tensor | None) -> float:
        """What a sum loses if its terms are added one after another in float32, as loops and atomics add them."""
        terms = min(families.term_count(call, result), _LONGEST_CHAIN)
        # Independent errors would give sqrt(terms / 2); those of equal terms lean one way and grow in proportion.
        growth = max(math.sqrt(terms * 2), terms / 6 if self.precision.repeats else 0)
        return self._sum_rounding * growth if terms > 2 else 0.0

    def _tilt(self, terms: Tensor, dim: int, size: float) -> None:
        """Weigh early terms against late ones. The sum then moves with its partial sums, which order can make large."""
        ramp = torch.linspace(-size, size, terms.shape[dim], dtype=torch.float64, device=terms.device)
        terms.movedim(dim, -1).mul_(ramp.mul_(self._random.choice((-1.0, 1.0))).add_(1.0))

    def _scale(self, values: Tensor, size: float) -> None:
        values = torch.view_as_real(values) if values.is_complex() else values
        if values.numel() > _DRAWS and values.is_contiguous():
            whole = values.numel() // _DRAWS * _DRAWS
            blocks, values = values.view(-1)[:whole].view(-1, _DRAWS), values.view(-1)[whole:]
            blocks.mul_(self._draws_like(blocks[0]).mul_(size).add_(1.0))
        values.mul_(self._draws_like(values).mul_(size).add_(1.0))

    def _shift(self, values: Tensor, unit: Tensor | float, size: float) -> None:
        if values.is_complex() or not values.numel() or (isinstance(unit, Tensor) and unit.shape != values.shape):
            return
        typical = float(values.nan_to_num(0.0, 0.0, 0.0).norm()) / math.sqrt(values.numel())
        # A few elements may all lie far out in the function's tail by chance.
        limit = typical * max(_APPROXIMATION_LIMIT, 4 * size) if values.numel() >= FEW_ELEMENTS else math.inf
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
