"""Refuse a case whose check would not fit in memory, before any time is spent on it."""

import math
from contextlib import suppress
from typing import Any

import numpy
import torch
from torch import Tensor

from kassay.errors import CaseFailed
from kassay.judge.stages import GOLDEN
from kassay.operators.model import Operator
from kassay.results import Finding, Verdict
from kassay.tracing.families import MATMULS
from kassay.tracing.modes import Arguments, Keywords, OpMode, tensors_in
from kassay.tracing.ops import Op, Route

TOO_LARGE = "too-large"
_BYTES_A_FLOAT = 48
"""About the least that a check needs for each: its float64 reference, with noise, is most of it."""
_COPIES_OF_A_CODE = 12


def _bytes_each(dtype: torch.dtype) -> int:
    return max(_BYTES_A_FLOAT * dtype.is_floating_point, _COPIES_OF_A_CODE * dtype.itemsize)


def shortage_for_inputs(operator: Operator, elements: int, free: int) -> Finding | None:
    # A factory chooses its own dtypes, so only a byte for each element is certain.
    needed = elements * (1 if operator.input_factory else _bytes_each(operator.dtype))
    if needed <= free:
        return None
    return _too_large(f"its inputs have {elements:,} elements", needed, free, "Declare a smaller case.")


class GoldenBudget(OpMode):
    """Ends a golden at a result that is too large, and where it can, before that result is made."""

    def __init__(self, free: int) -> None:
        super().__init__()
        self._free = free

    def handle(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        if op.route is not Route.COMPUTE or not op.makes_results:
            return op.overload(*args, **kwargs)
        operands = tensors_in(args)
        if (shape := _foreseen_shape(op, args, operands)) is not None:
            dtypes = [kwargs["dtype"]] if kwargs.get("dtype") else [each.dtype for each in operands]
            self._require(shape, min(map(_bytes_each, dtypes or [torch.get_default_dtype()])))
        result = op.overload(*args, **kwargs)
        for tensor in tensors_in(result):
            if _is_regular(tensor):
                self._require(tuple(tensor.shape), _bytes_each(tensor.dtype))
        return result

    def _require(self, shape: tuple[int, ...], bytes_each: int) -> None:
        if (needed := math.prod(shape) * bytes_each) > self._free:
            cause = f"the golden makes a tensor of the shape {shape}"
            advice = "Declare a smaller case, or let the golden work in blocks."
            raise CaseFailed(_too_large(cause, needed, self._free, advice), GOLDEN)


def _is_regular(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_meta)


def _foreseen_shape(op: Op, args: Arguments, operands: list[Tensor]) -> tuple[int, ...] | None:
    """For the ops whose results can be far larger than their operands."""
    if not all(map(_is_regular, operands)):
        return None
    if op.name in ("mm", "bmm", "addmm", "baddbmm"):
        left, right = args[MATMULS[op.name] :][:2]
        return (*left.shape[:-1], *right.shape[-1:])
    if op.name in ("zeros", "ones", "full"):
        return tuple(args[0])
    if torch.Tag.pointwise in op.overload.tags:
        with suppress(ValueError):  # Torch will say it better.
            return numpy.broadcast_shapes(*(each.shape for each in operands))
    return None


def _too_large(cause: str, needed: int, free: int, advice: str) -> Finding:
    message = (
        f"This case is too large: {cause}, so a check needs about {_size(needed)} of memory, "
        f"and {_size(free)} is free. {advice}"
    )
    return Finding(kind=TOO_LARGE, verdict=Verdict.UNCHECKED, message=message)


def _size(nbytes: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB", "TiB"):
        if nbytes < 1000:
            return f"{nbytes:.3g} {unit}"
        nbytes /= 1024
    return f"{nbytes:.3g} PiB"
