"""Torch code run in float64 while it sees the dtypes that it declared."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from kassay.tracing.modes import Arguments, Keywords, OpMode, map_tensors, tensors_in, untraced
from kassay.tracing.ops import Op, Route
from kassay.tracing.shadows import has_shadow, round_into, shadow, shadowed, wide_dtype


def wide() -> "WideMode":
    """Compute every float in float64. Casts are erased, except those to integers and to floats under 16 bits."""
    return WideMode()


def is_wide() -> bool:
    """Whether torch ops run in float64 here."""
    return any(isinstance(mode, WideMode) for mode in _get_current_dispatch_mode_stack())


def wide_values(tensor: Tensor) -> Tensor:
    """A copy of a tensor's values as `wide` computed them, in float64 or complex128. It works after the block too."""
    with untraced():
        tensor = tensor.detach()
        if has_shadow(tensor.dtype) and _is_dense(tensor):
            return shadow(tensor).clone()
        return tensor.to(wide_dtype(tensor.dtype), copy=True)


@dataclass(frozen=True, slots=True)
class Call:
    """One op on float64 values."""

    op: Op
    args: Arguments
    kwargs: Keywords
    floats: list[Tensor]
    """The real tensors behind the float operands."""
    dtypes: tuple[torch.dtype, ...]
    """What the declared dtypes make of each tensor in the result."""

    def run(self) -> Any:
        return self.op.overload(*self.args, **self.kwargs)

    def with_argument(self, position: int, value: Any) -> "Call":
        return replace(self, args=(*self.args[:position], value, *self.args[position + 1 :]))


_RESULT_DTYPES: dict[Hashable, tuple[torch.dtype, ...]] = {}
"""Torch's own answers, so that an op runs in its declared dtypes only the first time that they are met."""


class WideMode(OpMode):
    """Subclasses change the arithmetic through `evaluate` and `settle`."""

    def __init__(self) -> None:
        super().__init__()
        self.unwidened: set[str] = set()
        """The ops that have no float64 kernel, and so ran in their declared dtypes."""

    def evaluate(self, call: Call) -> Any:
        return call.run()

    def settle(self, call: Call, values: Tensor, dtype: torch.dtype) -> None:
        """See, and perhaps change in place, one float result before it is rounded to `dtype`."""

    def produced(self, call: Call, tensor: Tensor) -> None:
        """See the real tensor that holds one float result."""

    def handle(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        if op.route is Route.COLLECTIVE:
            return _communicate(op, args, kwargs)
        if op.route is Route.NATIVE and "c10d" in op.overload.namespace:
            self.unwidened.add(op.name)
        if op.route is Route.NATIVE and op.name == "native_dropout" and args[2] is not False and args[1] < 1:
            mask = op.overload(*args)[1]
            with self:
                return args[0] * mask * (1 / (1 - args[1])), mask
        operands = tensors_in((*args, *kwargs.values()))
        if op.route is not Route.COMPUTE or not all(map(_is_dense, operands)):
            return op.overload(*args, **kwargs)
        floats = [tensor for tensor in operands if has_shadow(tensor.dtype)]
        written = tensors_in([args[i] for i in op.in_place if i < len(args)] + [kwargs.get(out) for out in op.outs])
        if written and not op.makes_results:
            dtypes = tuple(tensor.dtype for tensor in written)
        else:
            signature = (op, torch.get_default_dtype(), _signature(args), _signature(tuple(kwargs.items())))
            if signature not in _RESULT_DTYPES:
                trial = op.overload(*(map_tensors(Tensor.clone, args) if written else args), **kwargs)
                _RESULT_DTYPES[signature] = tuple(tensor.dtype for tensor in tensors_in(trial))
            dtypes = _RESULT_DTYPES[signature]
        if not floats and not any(map(has_shadow, dtypes)):
            return op.overload(*args, **kwargs)
        return self._compute(Call(op, args, kwargs, floats, dtypes), written)

    def _compute(self, declared: Call, written: list[Tensor]) -> Any:
        op = declared.op
        targets = {id(tensor): shadow(tensor) if has_shadow(tensor.dtype) else tensor for tensor in written}
        # A result for `out=` is made apart, because torch may resize it and it may also be an operand.
        outs = {id(out): targets[id(out)].new_empty(0) for key in op.outs for out in tensors_in(declared.kwargs[key])}
        call = _widen(declared, targets, outs)
        try:
            result = self.evaluate(call)
        except RuntimeError:
            return self._compute_natively(declared)
        reals: dict[int, Tensor] = {}
        for tensor in written:
            values = outs.get(id(tensor), targets[id(tensor)])
            reals[id(values)] = tensor
            self._write(call, tensor, values, is_out=id(tensor) in outs)
        dtypes = iter(call.dtypes)

        def declare(values: Tensor) -> Tensor:
            dtype = next(dtypes, values.dtype)
            if id(values) in reals:
                return reals[id(values)]
            if not has_shadow(dtype) or not _is_dense(values):
                return values.to(dtype)
            values = values.resolve_conj()
            self.settle(call, values, dtype)
            tensor = shadowed(values, dtype)
            self.produced(call, tensor)
            return tensor

        return map_tensors(declare, result)

    def _write(self, call: Call, tensor: Tensor, values: Tensor, *, is_out: bool) -> None:
        if is_out:
            if tensor.shape != values.shape:
                tensor.resize_(values.shape)
            values = (shadow(tensor) if has_shadow(tensor.dtype) else tensor).copy_(values)
        if has_shadow(tensor.dtype):
            self.settle(call, values, tensor.dtype)
            round_into(tensor, values)
            self.produced(call, tensor)

    def _compute_natively(self, declared: Call) -> Any:
        """For an op with no float64 kernel. If the fault was the caller's, this raises it in the caller's terms."""
        result = declared.run()
        self.unwidened.add(declared.op.name)
        for tensor in tensors_in(result):
            if has_shadow(tensor.dtype) and _is_dense(tensor):
                self._write(declared, tensor, shadow(tensor), is_out=False)
        return result


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not (tensor.is_meta or tensor.is_nested or tensor._is_zerotensor())


def _signature(value: Any) -> object:
    """All of an argument that can bear on the dtype of a result."""
    if isinstance(value, Tensor):
        return value.dtype, value.dim() == 0, value.is_cpu
    if isinstance(value, list | tuple):
        return tuple(map(_signature, value))
    return value if isinstance(value, bool | str | torch.dtype) else type(value)


def _widen(call: Call, targets: dict[int, Tensor], outs: dict[int, Tensor]) -> Call:
    op, first = call.op, call.dtypes[0] if call.dtypes else torch.bool
    # Left alone, torch would divide integers, or take their exponential, in float32.
    promote = has_shadow(first) and not op.takes_dtype and not op.in_place and len(call.floats) <= len(outs)

    def widen(value: Any) -> Any:
        if isinstance(value, Tensor):
            if id(value) in targets:
                return targets[id(value)]
            if has_shadow(value.dtype):
                return shadow(value)
            return value.double() if promote and not (op.name == "where" and value.dtype is torch.bool) else value
        if isinstance(value, list | tuple):
            return [widen(item) for item in value]
        return wide_dtype(value) if isinstance(value, torch.dtype) and has_shadow(value) else value

    args = tuple(widen(value) for value in call.args)
    kwargs = {
        key: map_tensors(lambda out: outs[id(out)], value) if key in op.outs else widen(value)
        for key, value in call.kwargs.items()
    }
    if op.takes_dtype and not call.floats and has_shadow(first):
        kwargs["dtype"] = wide_dtype(first)
    if op.name in ("_softmax", "_log_softmax"):
        args = (*args[:2], False)  # The last argument asks for float32 from float16.
    elif op.name == "nan_to_num" and first.is_floating_point:
        nan, high, low = (*args[1:], None, None, None)[:3]
        limit = torch.finfo(first).max
        args = (args[0], nan, limit if high is None else high, -limit if low is None else low)
    return Call(op, args, kwargs, call.floats, call.dtypes)


def _communicate(op: Op, args: Arguments, kwargs: Keywords) -> Any:
    """Send the shadows, and wait so that the real tensors can follow them. The schemas do not say what is written."""
    reals: dict[int, Tensor] = {}

    def widen(tensor: Tensor) -> Tensor:
        values = shadow(tensor) if has_shadow(tensor.dtype) else tensor
        reals[id(values)] = tensor
        return values

    sent = map_tensors(widen, args)
    result = op.overload(*sent, **kwargs)
    for item in result if isinstance(result, tuple) else (result,):
        if isinstance(item, torch.ScriptObject):
            torch.distributed.Work.unbox(item).wait()
    for values in tensors_in(sent):
        round_into(reals[id(values)], values)
    dtype = next((tensor.dtype for tensor in tensors_in(args)), torch.float64)

    def declare(values: Tensor) -> Tensor:
        if id(values) in reals:
            return reals[id(values)]
        return shadowed(torch.ops._c10d_functional.wait_tensor(values), dtype) if has_shadow(dtype) else values

    return map_tensors(declare, result)
