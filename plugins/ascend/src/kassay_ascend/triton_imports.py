"""`triton.language.extra.cann`, where later builds of triton-ascend keep what 3.2.0 has in `tl`."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import Enum
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any
from unittest.mock import patch

import triton.language as tl
from triton.language.core import builtin
from triton.language.extra.ascend import libdevice

from kassay_ascend.chips import VECTOR_CORES_A_CUBE

_PACKAGE = "triton.language.extra.cann"
_FROM_LANGUAGE = (
    *("extract_slice", "insert_slice", "get_element", "compile_hint", "multibuffer", "parallel", "sync_block_all"),
    *("cast", "flip", "sort", "index_select"),
)
_FROM_LIBDEVICE = ("index_select_simd", "index_put", "gather_out_to_ub")
_PIPES = ("PIPE_S", "PIPE_V", "PIPE_M", "PIPE_MTE1", "PIPE_MTE2", "PIPE_MTE3", "PIPE_ALL", "PIPE_FIX")


def _with_pipes(signal: Any) -> Any:
    def sync_block(
        sender: Any,
        receiver: Any,
        event_id: Any,
        sender_pipe: Any = None,
        receiver_pipe: Any = None,
        _builder: Any = None,
    ) -> None:
        signal(sender, receiver, 0 if isinstance(event_id, tl.tensor) else event_id, _builder=_builder)

    return builtin(sync_block)


def sub_vec_id(_builder: Any = None) -> Any:
    """The engine does not run a program once for each vector core. It reports the call as one that it lacks."""
    zero, int64 = _builder.get_int64(0), _builder.get_int64_ty()
    return tl.tensor(_builder.create_extern_elementwise("", "", "sub_vec_id", [zero], int64, True), tl.int64)


def sub_vec_num(_builder: Any = None) -> Any:
    return tl.constexpr(VECTOR_CORES_A_CUBE)


def _module(name: str, **members: Any) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(members, __spec__=ModuleSpec(name, None, is_package=True), __path__=[])
    return module


_EXTENSION = _module(
    f"{_PACKAGE}.extension",
    **{name: getattr(tl, name) for name in _FROM_LANGUAGE},
    **{name: getattr(libdevice, name) for name in _FROM_LIBDEVICE},
    **{name: _with_pipes(getattr(tl, name)) for name in ("sync_block_set", "sync_block_wait")},
    **{function.__name__: builtin(function) for function in (sub_vec_id, sub_vec_num)},
    PIPE=Enum("PIPE", _PIPES, module=f"{_PACKAGE}.extension"),
)
_CANN = _module(_PACKAGE, extension=_EXTENSION, libdevice=libdevice)


@contextmanager
def newer_paths() -> Iterator[None]:
    modules = {_PACKAGE: _CANN, _EXTENSION.__name__: _EXTENSION, f"{_PACKAGE}.libdevice": libdevice}
    with ExitStack() as stack:
        for name, module in modules.items():
            sys.modules[name] = module
            stack.callback(sys.modules.pop, name, None)
        stack.enter_context(patch.object(tl.extra, "cann", _CANN, create=True))
        yield
