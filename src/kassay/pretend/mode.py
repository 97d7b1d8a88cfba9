"""The torch function mode that sees every torch call of host code, and the places where it must be put back.

Torch turns a mode off while the mode handles a call. So torch's own Python code and any dispatch mode see plain CPU
tensors, which is consistent; but users' code that torch calls back has to get the mode again.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload, OpOverloadPacket
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack, _pop_mode, _push_mode

from kassay.pretend import memory, state
from kassay.pretend.placement import Place, joint_place, mark, place_of
from kassay.pretend.transfers import Function, Handler, create, runs_on_gpu

HANDLERS: dict[object, Handler] = {}
"""The torch functions that behave differently on a GPU. The first pretence fills it."""

SIDE_MATTERS: set[str] = set()
"""The built-in ops whose CUDA kernels were replaced. While there are any, `SIDE` is kept up to date."""

_GPU = Place.GPU


class _Side(threading.local):
    """Where the call that is being handled runs. The temporaries of a compound op bear no mark that would tell."""

    known = False
    on_host = False

    @contextmanager
    def set(self, *, known: bool, on_host: bool) -> Iterator[None]:
        before = self.known, self.on_host
        self.known, self.on_host = known, on_host
        try:
            yield
        finally:
            self.known, self.on_host = before


SIDE = _Side()


class GpuMode(TorchFunctionMode):
    def __torch_function__(self, func: Function, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not state.OPEN:  # A thread can outlive the pretence in which it started.
            return func(*args, **(kwargs or {}))
        if SIDE_MATTERS and not SIDE.known:
            with SIDE.set(known=True, on_host=not runs_on_gpu(args, kwargs or {})):
                return self.__torch_function__(func, types, args, kwargs)
        if (handler := HANDLERS.get(func)) is not None:
            result = handler(func, *args, **(kwargs or {}))
        elif type(func) in (OpOverload, OpOverloadPacket):
            result = _call_op(func, types, args, kwargs or {})
        elif kwargs:
            result = call(func, *args, **kwargs)
        else:
            # The common case, spelled out because every attribute of every tensor comes through here.
            result = func(*args)
            if isinstance(result, Tensor):
                if not (args and isinstance(args[0], Tensor) and place_of(args[0]) is _GPU):
                    _follow_operands(result, args)
            elif type(result) is not torch.Size and isinstance(result, tuple | list):
                _follow_operands(result, args)
            else:
                return result
        if memory.LEDGER.counting:
            memory.LEDGER.count(result)
        return result


_MODE = GpuMode()


def call(func: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call a torch function that needs no handler of its own, and put its result where its operands are."""
    if "device" in kwargs or "pin_memory" in kwargs:
        return create(func, *args, **kwargs)
    result = func(*args, **kwargs)
    _follow_operands(result, (*args, *kwargs.values()))
    return result


def _follow_operands(result: Any, operands: tuple[Any, ...]) -> None:
    if isinstance(result, tuple | list) and not (result and isinstance(result[0], Tensor)):
        return
    if (place := joint_place(operands)) is not None:
        mark(result, place)


def _call_op(op: Any, types: tuple[type, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call something from `torch.ops`. A dispatch mode passes on `device=cpu` for the GPU, so that marks nothing."""
    given = (*args, *kwargs.values())
    if any(isinstance(value, torch.device) for value in given) or isinstance(kwargs.get("device"), str):
        args = tuple(state.CPU if isinstance(value, torch.device) and state.is_gpu(value) else value for value in args)
        if state.is_gpu(kwargs.get("device")):
            kwargs = {**kwargs, "device": state.CPU}
        return op(*args, **kwargs)
    name = op._qualified_op_name if isinstance(op, OpOverloadPacket) else op.name()
    if name.startswith(("aten::", "prim::", "prims::", "profiler::")) or any(kind is not Tensor for kind in types):
        return call(op, *args, **kwargs)
    if isinstance(op, OpOverloadPacket):
        op = getattr(op, torch._C._jit_resolve_packet(name, *args, **kwargs))
    if not op._schema.arguments or not torch._C._dispatch_has_kernel(op.name()):
        return call(op, *args, **kwargs)
    with seeing_gpu():  # A user's op runs the user's Python. This way into the dispatcher does not come back here.
        return torch._C._dispatch_call_boxed(op._handle, *args, **kwargs)


def is_on() -> bool:
    return _MODE in _get_current_function_mode_stack()


@contextmanager
def seeing_gpu() -> Iterator[None]:
    """Turn the mode on in this thread, if it is off."""
    if is_on():
        yield
        return
    _push_mode(_MODE)
    try:
        with SIDE.set(known=False, on_host=False):
            yield
    finally:
        _remove_mode()


def _remove_mode() -> None:
    """Other modes may have been left above it, or slipped in below it as `set_default_device` does."""
    stack = [_pop_mode() for _ in range(torch._C._len_torch_function_stack())]
    for mode in reversed(stack):
        if mode is not _MODE:
            _push_mode(mode)


def call_seeing_gpu(func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with seeing_gpu():
        return func(*args, **kwargs)
