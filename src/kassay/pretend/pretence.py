"""Entering and leaving the pretence."""

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.testing._comparison
import torch.utils._device

from kassay.pretend import autocast, generators, memory, mode, queries, state, streams, transfers
from kassay.pretend.patches import Patch, applied, wrapping
from kassay.pretend.placement import from_host_memory
from kassay.targets import DEFAULT_TARGET, Target

_lock = threading.Lock()
_installed = ExitStack()


@contextmanager
def gpu(target: Target = DEFAULT_TARGET, *, literal: bool = False) -> Iterator[None]:
    """Make torch show one CUDA device like `target`, in this thread and in those that it starts.

    Every tensor says that it is on cuda:0, unless the code put it on the CPU by name or computed it from such tensors
    alone. With `literal`, so does a tensor made with no device say cpu, as it would beside a real GPU.
    """
    pretence = state.Pretence(target, literal)
    with _lock:
        if not state.OPEN:
            _install()
        state.OPEN.append(pretence)
    try:
        with mode.seeing_gpu():
            yield
    finally:
        with _lock:
            state.OPEN.remove(pretence)
            if not state.OPEN:
                _installed.close()


def _install() -> None:
    with ExitStack() as stack:
        stack.enter_context(applied(_patches()))
        stack.enter_context(_default_device_kept())
        stack.callback(memory.LEDGER.stop)
        generators.DEFAULT.unseed()
        _installed.push(stack.pop_all())


@functools.cache
def _patches() -> tuple[Patch, ...]:
    for part in (transfers, generators, autocast):
        mode.HANDLERS.update(part.handlers())
    return (
        *(patch for part in (queries, memory, streams, generators, autocast) for patch in part.patches()),
        # The engine hands the modes of the calling thread to every hook and backward function.
        wrapping(torch.autograd, "_engine_run_backward", mode.call_seeing_gpu),
        wrapping(threading.Thread, "_bootstrap_inner", mode.call_seeing_gpu),
        wrapping(torch, "from_numpy", from_host_memory),
        wrapping(torch.utils._device.DeviceContext, "__torch_function__", _default_to_the_cpu),
        wrapping(torch.testing._comparison.TensorLikePair, "compare", _with_real_devices),
    )


def _default_to_the_cpu(handle: Any, context: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """A default device is a mode below ours, so nothing would translate the device that it adds."""
    if context.device.type == "cuda":
        return func(*args, **(kwargs or {}))
    return handle(context, func, types, args, kwargs)


def _with_real_devices(compare: Any, pair: Any) -> None:
    """`assert_close(out.cpu(), expected)` must hold for an `expected` that merely has no stated device."""
    with torch._C.DisableTorchFunction():
        compare(pair)


@contextmanager
def _default_device_kept() -> Iterator[None]:
    before = torch.utils._device.CURRENT_DEVICE
    try:
        yield
    finally:
        after = torch.utils._device.CURRENT_DEVICE
        if after != before and after is not None and after.type == "cuda":
            torch.set_default_device(before)
