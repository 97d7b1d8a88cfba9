"""Tile and launch a compiled Autofuse module."""

import ctypes
import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from ctypes import byref, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

from kassay_ascend.acl import Card
from kassay_ascend.request import V2, Measured, Request, Response, RunnerError

_MOST_TILING_BYTES = 2**26


def module_launcher(
    card: Card, request: Request, inputs: Sequence[int], outputs: Sequence[int], stack: ExitStack, response: Response
) -> Callable[[], None]:
    """A function that launches the kernel and waits for it. The facts of the tiling go into `response`."""
    assert request.abi_metadata is not None
    try:
        module = ctypes.CDLL(os.path.abspath(request.module))
    except OSError as error:
        raise RunnerError("module_load_failed", str(error)) from error
    name = response.actual_abi = request.abi_metadata.launch_abi
    if name == V2:
        function = _symbol(module, name, c_uint32)
        arrays = ((c_void_p * len(side))(*side) for side in (inputs, outputs))
        tensors: list[Any] = [each for array in arrays for each in (array, c_int32(len(array)))]
    else:
        function, tensors = _symbol(module, name, c_int64), list(map(c_void_p, (*inputs, *outputs)))
    tiling, workspace_size, blocks = _tile(module, request, response.performance.actual)
    workspace = c_void_p(card.allocate(workspace_size, stack))
    arguments = (c_uint32(blocks), card.stream, *tensors, workspace, tiling)

    def enqueue() -> None:
        if status := function(*arguments):
            raise RunnerError("launch_failed", f"{name} returned {status}.")

    return lambda: card.finish(enqueue)


def _symbol(module: ctypes.CDLL, name: str, result: Any) -> Any:
    if not hasattr(module, name):
        raise RunnerError("abi_metadata", f'The module does not export {name}. Is it declared extern "C"?')
    function = getattr(module, name)
    function.restype = result
    return function


def _tile(module: ctypes.CDLL, request: Request, facts: Measured) -> tuple[Any, int, int]:
    """The tiling data, which is host memory, the bytes of the workspace, and the number of blocks."""
    assert request.abi_metadata is not None
    size = _symbol(module, "GetTilingDataSize", c_size_t)()
    _require_within("GetTilingDataSize", size, 1, request.max_tiling_bytes or _MOST_TILING_BYTES)
    # Some versions write the workspace's size in 32 bits and some in 64. A zeroed 64-bit slot takes either.
    tiling, workspace, blocks = (c_uint64 * (size // 8 + 1))(), c_uint64(0), c_uint32(0)
    sizes = list(map(c_uint32, request.shape)) if request.abi_metadata.tiling_arguments == 6 else []
    # Likewise its status, whose upper half may be anything.
    function = _symbol(module, "AutofuseTiling", c_int32)
    started = time.perf_counter_ns()
    status = function(*sizes, tiling, byref(workspace), byref(blocks), None)
    facts.tiling_time_us = (time.perf_counter_ns() - started) / 1000
    if status:
        raise RunnerError("tiling_failed", f"AutofuseTiling returned {status}.")
    facts.workspace_size, facts.block_dimension = workspace.value, blocks.value
    _require_within("The workspace's size", workspace.value, 0, request.max_workspace_bytes)
    _require_within("The block dimension", blocks.value, 1, request.max_block_dimension)
    return tiling, workspace.value, blocks.value


def _require_within(what: str, value: int, least: int, most: int | None) -> None:
    if value < least:
        raise RunnerError("tiling_failed", f"{what} is {value}.")
    if most is not None and value > most:
        raise RunnerError("resource_limit", f"{what} is {value:,}, and the limit is {most:,}.")
