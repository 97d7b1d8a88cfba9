"""Find how large a piece of torch code is by running it with no memory behind its large tensors."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kassay.tracing.families import MATMULS
from kassay.tracing.modes import Arguments, Keywords, OpMode, map_tensors, tensors_in
from kassay.tracing.ops import Op, Route

_META = torch.device("meta")
_GROWING = ("repeat", "upsample", "pad", "col2im", "unpool", "resize", "fft")
_PRODUCTS_AN_ELEMENT = 512
_PASSING_VALUES_AN_ELEMENT = 16
_ELEMENTS_AN_OP = 256
"""These three put time in terms of elements that are kept."""
_MOST_OPS = 3000
"""A recurrent model may take tens of thousands, and it is measured dozens of times."""
_KNOWN: dict[str, tuple[torch.Size, tuple[int, ...], torch.dtype]] = {}


class CutShort(BaseException):
    """The code needs the values of a large tensor, or is too long. No `except Exception` of its own may catch this."""


class Measuring(OpMode):
    """Small tensors are real, since code may read their values, and since torch takes a second to set up the others."""

    def __init__(self, real_elements: int) -> None:
        super().__init__()
        self._real_elements = real_elements
        self.restart(may_stop=False)

    def restart(self, *, may_stop: bool) -> None:
        self._may_stop = may_stop
        self.ops = self.largest = 0
        """How many have run, and the elements of the largest result."""
        self.was_cut = False
        """A bare `except` may have caught `CutShort`."""
        self.work = 0.0
        """The time that the ops take, in elements."""

    @property
    def is_long(self) -> bool:
        return self.ops > _MOST_OPS

    def handle(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        try:
            return self._measured(op, args, kwargs)
        except CutShort:
            self.was_cut = True
            raise

    def _measured(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        self.ops += 1
        if self.is_long and self._may_stop:
            raise CutShort
        operands = tensors_in((*args, *kwargs.values()))
        if not any(each.is_meta for each in operands) and _bound(op, args, operands) <= self._real_elements:
            result = op.overload(*args, **kwargs)
        else:
            result = _without_memory(op, args, kwargs)
        if op.route is not Route.LAYOUT:
            made = sum(each.numel() for each in tensors_in(result))
            self.largest = max(self.largest, made)
            self.work += _ELEMENTS_AN_OP + made / _PASSING_VALUES_AN_ELEMENT
            self.work += _products(op, args, made) / _PRODUCTS_AN_ELEMENT
        return result


def _without_memory(op: Op, args: Arguments, kwargs: Keywords) -> Any:
    def hollow(tensor: Tensor) -> Tensor:
        if tensor.is_meta:
            return tensor
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=_META)

    def outline(tensor: Tensor) -> object:
        return tensor.shape, tensor.stride(), tensor.dtype

    # Torch works these results out in Python, which is slow.
    key = (
        ""
        if op.route is not Route.COMPUTE or op.in_place or kwargs
        else repr((op.overload, map_tensors(outline, args)))
    )
    if key in _KNOWN:
        return torch.empty_strided(*_KNOWN[key][:2], dtype=_KNOWN[key][2], device=_META)
    if torch.Tag.data_dependent_output in op.overload.tags:
        raise CutShort
    kwargs = {name: map_tensors(hollow, value) for name, value in kwargs.items() if name != "pin_memory"}
    if any(argument.name == "device" and argument.kwarg_only for argument in op.overload._schema.arguments):
        kwargs["device"] = _META
    try:
        result = op.overload(*map_tensors(hollow, args), **kwargs)
    except RuntimeError as error:
        if isinstance(error, NotImplementedError) or torch.Tag.dynamic_output_shape in op.overload.tags:
            raise CutShort from error
        raise
    if key and isinstance(result, Tensor) and result.layout is torch.strided:
        _KNOWN[key] = result.shape, result.stride(), result.dtype
    return args[0] if op.in_place == (0,) and not op.makes_results and result is not None else result


def _bound(op: Op, args: Arguments, operands: Sequence[Tensor]) -> float:
    """Roughly the most elements that an op can make."""
    if op.route is Route.LAYOUT:
        return 0
    if any(word in op.name for word in _GROWING):
        return math.inf
    if not operands or op.name.startswith("new_"):
        shape = next((each for each in args if isinstance(each, list | tuple)), None)
        numbers = [abs(each) for each in args if isinstance(each, int | float)]
        return max(numbers, default=1) ** 2 if shape is None else math.prod(shape)
    first, *others = sorted(operands, key=Tensor.numel, reverse=True)
    if not others or others[0].shape == first.shape[first.dim() - others[0].dim() :]:
        return first.numel()
    # As in a product of matrices, two operands meet along an axis that both have.
    shared = max(min(set(first.shape) & set(others[0].shape), default=1), 1)
    return max(first.numel(), first.numel() * others[0].numel() / shared**2)


def _products(op: Op, args: Arguments, made: int) -> int:
    if op.name in MATMULS:
        return made * args[MATMULS[op.name]].shape[-1]
    if op.name == "mkldnn_rnn_layer":  # In float64 each of its steps is a dozen ops.
        steps, rows = args[0].shape[:2]
        return steps * (rows * (args[1].numel() + args[2].numel()) + 12 * _ELEMENTS_AN_OP * _PRODUCTS_AN_ELEMENT)
    if op.name == "convolution":
        is_transposed = args[6]
        return (args[0].numel() if is_transposed else made) * math.prod(args[1].shape[1:])
    return 2 * args[0].numel() * args[1].shape[-2] if "scaled_dot_product" in op.name else 0
