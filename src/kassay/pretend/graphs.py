"""CUDA graphs: the torch ops and Triton launches of a capture, run again on the same memory."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._library.utils import zip_schema
from torch.utils._python_dispatch import TorchDispatchMode

from kassay.pretend.patches import Patch, StandInClass, applied, ignore, replacing, returning
from kassay.tracing.modes import tensors_in

_capturing: list["CUDAGraph"] = []


class _Recording(TorchDispatchMode):
    """A real capture runs nothing. This one runs everything, and then puts back the memory that it wrote to."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Callable[[], object]] = []
        self._originals: dict[int, tuple[Tensor, Tensor]] = {}
        self._in_launch = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._in_launch:
            return func(*args, **kwargs)
        given = zip_schema(func._schema, args, kwargs)
        self._keep([value for formal, value in given if formal.alias_info and formal.alias_info.is_write])
        result = func(*args, **kwargs)
        if not func.is_view and torch.Tag.inplace_view not in func.tags:
            # Aliases, so that the graph keeps the memory alive but not autograd's record of it.
            arguments = torch.utils._pytree.tree_map_only(Tensor, Tensor.detach, (args, kwargs))
            outputs = [output.detach() for output in tensors_in(result)]
            self.steps.append(lambda: _run_into(outputs, func, *arguments))
        return result

    def record_launch(self, launch: Callable[..., object], *args: Any) -> None:
        self._in_launch = True
        try:
            with torch._C.DisableTorchFunction():
                self._keep([getattr(value, "base", value) for value in args])  # A descriptor's tensor is its base.
            self.steps.append(lambda: launch(*args))
            launch(*args)
        finally:
            self._in_launch = False

    def _keep(self, values: list[Any]) -> None:
        for tensor in tensors_in(values):
            storage = tensor.untyped_storage()
            if storage.data_ptr() not in self._originals:
                whole = tensor.data.as_strided((storage.nbytes() // tensor.element_size(),), (1,), 0)
                self._originals[storage.data_ptr()] = whole, whole.clone()

    def undo(self) -> None:
        for whole, original in self._originals.values():
            whole.copy_(original)
        self._originals.clear()


def _run_into(outputs: list[Tensor], func: Any, args: Any, kwargs: Any) -> None:
    for output, value in zip(outputs, tensors_in(func(*args, **kwargs)), strict=True):
        if output.data_ptr() != value.data_ptr():
            output.data.copy_(value)


class CUDAGraph(metaclass=StandInClass):
    def __init__(self, keep_graph: bool = False) -> None:
        self._recording: _Recording | None = None
        self._capture = ExitStack()

    def capture_begin(self, *args: object, **kwargs: object) -> None:
        recording = self._recording = _Recording()
        _capturing.append(self)
        self._capture.callback(_capturing.remove, self)
        self._capture.callback(recording.undo)
        self._capture.enter_context(recording)
        if "triton" in sys.modules and (driver := sys.modules["triton"].runtime.driver._active) is not None:
            launcher = driver.launcher_cls
            launch = launcher.__call__
            record = Patch(launcher, "__call__", lambda *arguments: recording.record_launch(launch, *arguments))
            self._capture.enter_context(applied([record]))

    def capture_end(self) -> None:
        self._capture.close()

    def replay(self) -> None:
        if self._recording is None:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture.")
        with torch.no_grad(), torch._C._DisableAutocast():
            for step in self._recording.steps:
                step()

    def reset(self) -> None:
        self._recording = None

    pool = returning((0, 0))
    instantiate = register_generator_state = enable_debug_mode = ignore


@contextmanager
def _graph(cuda_graph: CUDAGraph, pool: object = None, stream: Any = None, *_: object, **__: object) -> Iterator[None]:
    with torch.cuda.stream(stream or torch.cuda.Stream()):
        try:
            cuda_graph.capture_begin()
            yield
        finally:
            cuda_graph.capture_end()


def patches() -> Iterator[Patch]:
    yield from replacing(
        torch.cuda,
        {
            "CUDAGraph": CUDAGraph,
            "graph": _graph,
            "graph_pool_handle": returning((0, 0)),
            "is_current_stream_capturing": lambda: bool(_capturing),
            "make_graphed_callables": lambda callables, *args, **kwargs: callables,
        },
    )
