"""pypto's `concat` and its batched `matmul` make whole tiles of ragged ones, which then overrun the last tile's place.

Whether the compiler for an NPU finds the valid shape again is not known, so such a launch is neither right nor unsafe.
"""

import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pypto

from kassay.plugin.languages import Finding, KernelError, SourceLine, Verdict
from kassay_ascend.pypto.interpreter import Launch, interpret, is_users


def lost_valid_shape(launch: Launch, seconds: int) -> Finding | None:
    """For a launch that failed. None unless it runs when those ops pass their valid shapes on."""
    try:
        copies = [tensor.clone() for tensor in launch.tensors]
        losers = interpret(replace(launch, tensors=copies), _keeping_valid_shapes, seconds=seconds)
    except KernelError:
        return None
    if not losers:
        return None
    ops = " and ".join(f"the {op} of {line}" for line, op in losers)
    message = (
        f"pypto drops the valid_shape of a ragged tile in {ops}, so the interpreter cannot run the last tile. "
        "What an NPU does with it is not known. "
        "Pass the result through pypto.view(..., valid_shape=...), or declare sizes that fill every tile."
    )
    lines = tuple(line for line, _ in losers)
    return Finding(kind="unsupported", verdict=Verdict.UNCHECKED, message=message, suspects=lines)


def _keeping_valid_shapes(go: Callable[[], None]) -> list[tuple[SourceLine, str]]:
    """It runs in the interpreter's child, so nothing is put back."""
    losers: dict[SourceLine, str] = {}

    def keep(name: str, valid_shape: Callable[..., list[Any]]) -> None:
        op = getattr(pypto, name)

        def keeping(*args: Any, **kwargs: Any) -> Any:
            result, valid = op(*args, **kwargs), valid_shape(*args, **kwargs)
            if not _is_whole(result.valid_shape) or _is_whole(valid):
                return result
            frames = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe(1)))
            losers[next(SourceLine(file, line) for file, line in frames if is_users(file))] = name
            return pypto.view(result, result.shape, [0] * len(valid), valid_shape=valid)

        setattr(pypto, name, keeping)

    keep("concat", _of_concat)
    keep("matmul", _of_matmul)
    go()
    return list(losers.items())


def _is_whole(valid_shape: Sequence[Any]) -> bool:
    return all(isinstance(size, int) or size.is_concrete() for size in valid_shape)


def _valid(tensor: Any) -> list[Any]:
    return list(tensor.valid_shape or tensor.shape)


def _of_concat(tensors: Sequence[Any], dim: int = 0) -> list[Any]:
    valid = _valid(tensors[0])
    valid[dim] = sum((_valid(each)[dim] for each in tensors[1:]), valid[dim])
    return valid


def _of_matmul(input: Any, mat2: Any, *_: Any, a_trans: bool = False, b_trans: bool = False, **__: Any) -> list[Any]:
    left, right = _valid(input), _valid(mat2)
    batch = [right[axis] if size == 1 else left[axis] for axis, size in enumerate(input.shape[:-2])]
    return [*batch, left[-1 if a_trans else -2], right[-2 if b_trans else -1]]
