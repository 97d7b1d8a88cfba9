"""Elementwise ops where a whole tile meets a ragged one, as in `pypto.full(...) / x` and inside `pypto.sigmoid`.

pypto's compiler gives such an op the valid shape of the ragged operand. Its interpreter refuses the op instead, or
takes a last tile of one row for a row to broadcast.
"""

from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import pypto
from pypto import pypto_impl
from pypto._utils import to_syms

_ELEMENTWISE = ("Add", "Sub", "Mul", "Div", "Maximum", "Minimum", "Pow", "Fmod", "Remainder", "Compare", "Where")
_FULL, _ADD = pypto_impl.Full, pypto_impl.Add


def mend_operands() -> None:
    """For the interpreter's child. A constant is cut to fit, but not one from outside the loop: it may accumulate."""
    constants = WeakValueDictionary[tuple[int, str], Any]()

    def key(tensor: Any) -> tuple[int, str]:
        return id(tensor), pypto.get_current_function().raw_name

    def full(*args: Any) -> Any:
        tensor = _FULL(*args)
        constants[key(tensor)] = tensor
        return tensor

    def fitted(operand: Any, tensors: list[Any]) -> Any:
        if not isinstance(operand, pypto_impl.Tensor) or not (ragged := _ragged_axes(operand, tensors)):
            return operand
        shape = operand.GetShape()
        if key(operand) not in constants:
            _refuse_single_rows(shape, _valid(operand), ragged)
            return operand
        valid = [ragged.get(axis, size) for axis, size in enumerate(_valid(operand))]
        return pypto_impl.View(operand, shape, to_syms(valid), to_syms([0] * len(shape)))

    def mended(op: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            tensors = [each for each in args if isinstance(each, pypto_impl.Tensor)]
            return op(*(fitted(each, tensors) for each in args))

        return call

    pypto_impl.Full = full
    for name in _ELEMENTWISE:
        setattr(pypto_impl, name, mended(getattr(pypto_impl, name)))


def _valid(tensor: Any) -> list[Any]:
    return pypto.Tensor.from_base(tensor).valid_shape or [pypto.SymbolicScalar(size) for size in tensor.GetShape()]


def _ragged_axes(tensor: Any, operands: list[Any]) -> dict[int, Any]:
    """The axes on which this tile is whole and another operand may not be, with the valid size of that one."""
    shape, valid = tensor.GetShape(), _valid(tensor)
    return {
        axis: its
        for other in operands
        for axis, size, its in zip(range(len(shape))[::-1], other.GetShape()[::-1], _valid(other)[::-1], strict=False)
        if size == shape[axis] > 1 and valid[axis].is_concrete() and not its.is_concrete()
    }


def _refuse_single_rows(shape: list[int], valid: list[Any], ragged: dict[int, Any]) -> None:
    """A sum that nothing reads, in which one row counts as two. The interpreter refuses that like any other misfit."""
    if min(shape) > 0:
        widened = [ragged[axis].max(2) if axis in ragged else size for axis, size in enumerate(valid)]
        zero = pypto_impl.Element(pypto.DT_FP32, 0.0)
        _ADD(*(_FULL(zero, pypto.DT_FP32, shape, to_syms(each)) for each in (valid, widened)))
