"""Entering and leaving the pretence."""

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.testing._comparison
import torch.utils._device
from torch.utils import checkpoint

from kassay.guests import guests
from kassay.pretend import (
    autocast,
    cuda_ops,
    environment,
    generators,
    graphs,
    legacy_types,
    memory,
    mode,
    queries,
    registered,
    services,
    state,
    streams,
    transfers,
    uncompiled,
)
from kassay.pretend.patches import Patch, applied, wrapping
from kassay.pretend.placement import from_host_memory
from kassay.targets import DEFAULT_TARGET, Target

_lock = threading.Lock()
_installed = ExitStack()


@contextmanager
def gpu(target: Target = DEFAULT_TARGET, *, literal: bool = False, cards: int = 1) -> Iterator[None]:
    """Make torch show one CUDA device like `target`, in this thread and in those that it starts.

    Every tensor says that it is on cuda:0, unless the code put it on the CPU by name or computed it from such tensors
    alone. With `literal`, so does a tensor made with no device say cpu, as it would beside a real GPU.
    """
    pretence = state.Pretence(target, literal, cards)
    with _lock:
        if not state.OPEN:
            _install(target)
        state.OPEN.append(pretence)
    try:
        with mode.seeing_gpu(), ExitStack() as stack:
            for guest in guests():
                stack.enter_context(guest.host(target))
            yield
    finally:
        with _lock:
            state.OPEN.remove(pretence)
            if not state.OPEN:
                _installed.close()


def is_pretending() -> bool:
    """Whether the GPU that torch shows now is a pretended one."""
    return bool(state.OPEN)


def _install(target: Target) -> None:
    with ExitStack() as stack:
        stack.enter_context(applied(_patches()))
        stack.enter_context(_default_device_kept())
        stack.enter_context(environment.describing(target))
        stack.enter_context(uncompiled.eager())
        stack.enter_context(registered.routed())
        stack.callback(memory.LEDGER.stop)
        generators.DEFAULT.unseed()
        _installed.push(stack.pop_all())


@functools.cache
def _patches() -> tuple[Patch, ...]:
    for part in (transfers, generators, autocast, cuda_ops):
        mode.HANDLERS.update(part.handlers())
    determinism_checks = {
        name: functools.partial(_with_real_devices, read)
        for name, read in checkpoint._allowed_determinism_checks_to_fns.items()
    }
    parts = (queries, memory, streams, graphs, generators, autocast, registered, uncompiled, legacy_types, services)
    return (
        *(patch for part in parts for patch in part.patches()),
        # The engine hands the modes of the calling thread to every hook and backward function.
        wrapping(torch.autograd, "_engine_run_backward", mode.call_seeing_gpu),
        wrapping(threading.Thread, "_bootstrap_inner", mode.call_seeing_gpu),
        wrapping(torch, "from_numpy", from_host_memory),
        wrapping(torch.utils._device.DeviceContext, "__torch_function__", _default_to_the_cpu),
        # `assert_close(out.cpu(), expected)` must hold for an `expected` that merely has no stated device.
        wrapping(torch.testing._comparison.TensorLikePair, "compare", _with_real_devices),
        # A checkpoint compares devices that it read with the mode off and with the mode on.
        Patch(checkpoint, "_allowed_determinism_checks_to_fns", determinism_checks),
    )


def _default_to_the_cpu(handle: Any, context: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """`set_default_device` puts its mode below ours, where nothing would translate the device that it adds."""
    if context.device.type in ("cuda", state.SHOWN.type) and not mode.is_on():
        return func(*args, **(kwargs or {}))
    return handle(context, func, types, args, kwargs)


def _with_real_devices(function: Any, argument: Any) -> Any:
    with torch._C.DisableTorchFunction():
        return function(argument)


@contextmanager
def _default_device_kept() -> Iterator[None]:
    before = torch.utils._device.CURRENT_DEVICE
    try:
        yield
    finally:
        after = torch.utils._device.CURRENT_DEVICE
        if after != before and after is not None and after.type == "cuda":
            torch.set_default_device(before)
