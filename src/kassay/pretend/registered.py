"""Kernels that Python code registers with `torch.library` for CUDA.

The dispatcher sees CPU tensors, so it would raise, or quietly run the op's CPU kernel and leave the CUDA one untested.
Each such op gets a CPU kernel that passes GPU tensors on. Kernels written in C++ for CUDA are left alone.
"""

import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._library.utils import lookup_op

from kassay.pretend import mode, state
from kassay.pretend.patches import Patch, wrapping
from kassay.pretend.placement import says_cuda
from kassay.pretend.transfers import Function
from kassay.tracing.modes import tensors_in

_CPU_KEYS = {"CUDA": "CPU", "AutogradCUDA": "AutogradCPU"}

_routes: dict[str, "_Route"] = {}
"""By the key that `torch.library` keeps for the CUDA kernel: "namespace/op.overload/CUDA"."""
_functions: dict[str, Function] = {}
"""The CUDA kernels that were seen being registered. Called directly, they get numbers as numbers."""


class _Running(threading.local):
    def __init__(self) -> None:
        self.keys: set[str] = set()


_running = _Running()


class _Route:
    def __init__(self, key: str) -> None:
        namespace, name, cuda_key = key.split("/")
        self._key = key
        self._op = lookup_op(f"{namespace}::{name}")
        self._cuda_kernel = torch.library.get_kernel(self._op, cuda_key)
        self._cpu_kernel = None
        if torch._C._dispatch_has_computed_kernel_for_dispatch_key(self._op.name(), _CPU_KEYS[cuda_key]):
            self._cpu_kernel = torch.library.get_kernel(self._op, _CPU_KEYS[cuda_key])
        library: Any = torch._C._dispatch_library("IMPL", namespace, "", __file__, 0)
        with warnings.catch_warnings(action="ignore"):  # Torch warns of any kernel that replaces another.
            library.impl(name, _CPU_KEYS[cuda_key], self._run, True)
        self.library = library

    def _run(self, keys: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._is_for_the_gpu(args, kwargs):
            if self._cpu_kernel is None:
                raise NotImplementedError(f"{self._op} has a kernel for CUDA only, and its tensors are on the CPU.")
            return self._cpu_kernel.call_boxed(keys, *self._with_tensors(args), **kwargs)
        if kwargs.get("device") == state.CPU:
            kwargs["device"] = state.CUDA
        _running.keys.add(self._key)
        try:
            with mode.seeing_gpu():
                if self._key in _functions:
                    return _functions[self._key](*args, **kwargs)
                return self._cuda_kernel.call_boxed(keys, *self._with_tensors(args), **kwargs)
        finally:
            _running.keys.discard(self._key)

    def _is_for_the_gpu(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        if self._key not in torch.library._impls or mode.SIDE.on_host:
            return False
        if self._key in _running.keys and self._op.namespace == "aten":
            return False  # The kernel falls back on the op that it replaces.
        with torch._C.DisableTorchFunction():
            tensors = tensors_in((*args, *kwargs.values()))
            return not tensors or any(map(says_cuda, tensors))

    def _with_tensors(self, args: tuple[Any, ...]) -> Iterator[Any]:
        """The 2 of `x * 2` reaches Python as a number, but a boxed kernel takes only a tensor."""
        for value, formal in zip(args, self._op._schema.arguments, strict=False):
            if isinstance(formal.type, torch.TensorType) and isinstance(value, int | float | complex):
                other = next(iter(tensors_in(args)), None)
                exact = other is not None and other.is_floating_point() and other.dim() and type(value) is float
                dtype = torch.float64 if exact else None if other is None else torch.result_type(other, value)
                value = torch.tensor(value, dtype=dtype)
            yield value


def _is_torchs_own(op: str, cuda_key: str) -> bool:
    """Some of torch's CUDA kernels are Python over CUDA code. `torch.library` also registers on behalf of users."""
    origin = rf"^{cuda_key}: registered at {re.escape(torch.__path__[0])}.(?!_?library)"
    return re.search(origin, torch._C._dispatch_dump(op), re.MULTILINE) is not None


def _route(key: str) -> None:
    namespace, name, cuda_key = key.split("/")
    op = f"{namespace}::{name}"
    if key in torch.library._impls and torch._C._dispatch_has_kernel(op) and not _is_torchs_own(op, cuda_key):
        _routes[key] = _Route(key)
        mode.SIDE_MATTERS.update([key] if namespace == "aten" else [])


def _unroute(key: str) -> None:
    if (route := _routes.pop(key, None)) is not None:
        route.library.reset()
        mode.SIDE_MATTERS.discard(key)


def _register(impl: Function, library: Any, op_name: Any, fn: Function, dispatch_key: str = "", **kwargs: Any) -> None:
    given = dispatch_key or library.dispatch_key
    name = (op_name if isinstance(op_name, str) else op_name.name()).split("::")[-1]
    cuda_key = next((cuda_key for cuda_key, cpu_key in _CPU_KEYS.items() if given in (cuda_key, cpu_key)), given)
    key = f"{library.ns}/{name}/{cuda_key}"
    _unroute(key)  # The route must be the newest CPU kernel, and know the one before it.
    try:
        impl(library, op_name, fn, dispatch_key, **kwargs)
        if given in _CPU_KEYS:
            _functions.pop(key, None)
            if not kwargs.get("with_keyset") and fn is not torch.library.fallthrough_kernel:
                _functions[key] = fn
    finally:
        if cuda_key in _CPU_KEYS:
            _route(key)


def _destroy(destroy: Function, library: Any) -> None:
    for key in library._op_impls:
        _unroute(key)
        _functions.pop(key, None)
    destroy(library)


@contextmanager
def routed() -> Iterator[None]:
    try:
        endings = tuple(f"/{cuda_key}" for cuda_key in _CPU_KEYS)
        for key in [key for key in torch.library._impls if key.endswith(endings)]:
            _route(key)
        yield
    finally:
        for key in list(_routes):
            _unroute(key)


def patches() -> Iterator[Patch]:
    yield wrapping(torch.library.Library, "impl", _register)
    yield wrapping(torch.library.Library, "_destroy", _destroy)
