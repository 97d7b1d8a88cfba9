"""Rehearse an answer at the sizes that were shrunk away, with no memory behind its tensors and no kernel run.

That shows what depends on the sizes alone: whether it launches at all, its grids, whether its kernels compile, and
whether their offsets can reach.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kassay.engine.accesses import Accesses
from kassay.engine.ir import Kernel, Op, Pointer
from kassay.engine.rewriting import Rewriter
from kassay.engine.session import EngineOptions
from kassay.errors import CaseFailed
from kassay.frames import describe, raised_at
from kassay.judge.rig import Rig
from kassay.judge.stages import CUSTOM_OP
from kassay.operators.problems.measuring import CutShort
from kassay.operators.problems.problem import Hollow
from kassay.results import Finding, Verdict
from kassay.tracing.modes import untraced

_MOST_LAUNCHES = 32
_REACH = 2**31
_EMPTY_LAUNCH_SECONDS = 1.0
_PLACES = [getattr(Tensor, name).__get__ for name in ("device", "is_cuda", "is_cpu")] + [Tensor.get_device]


@dataclass(frozen=True)
class Rehearsal:
    launches: bool = False
    fault: Finding | None = None


def rehearse(rig: Rig, hollow: Hollow) -> Rehearsal:
    """A fault counts only if the same rehearsal at the shrunk sizes launches without one, so it is the sizes' doing."""
    own = _rehearsed(rig, hollow, True)
    if own.fault is None:
        return own
    if _rehearsed(rig, hollow, False) != Rehearsal(launches=True):
        return Rehearsal()
    message = f"The answer is right at the shrunk sizes. At the problem's own, {own.fault.message}"
    return replace(own, fault=replace(own.fault, message=message))


def _rehearsed(rig: Rig, hollow: Hollow, is_whole: bool) -> Rehearsal:
    launches, fault = _Launches(), None
    options = EngineOptions(
        target=rig.device.target,
        checks=False,
        tuning_runs=False,
        rewrite_launch=launches.emptied,
        launch_seconds=_EMPTY_LAUNCH_SECONDS,
    )
    with rig.device.watch(options) as session, suppress(CaseFailed), rig.stage(CUSTOM_OP), _OnTheDevice():
        try:
            with hollow(is_whole) as forward:
                launches.count = 0
                forward()
            if not launches.count:
                message = "it launches no kernel, and torch computes all of the output."
                fault = Finding(kind="no-kernel", verdict=Verdict.WRONG, message=message)
        except CutShort:
            pass
        except Exception as error:
            # Any other exception may be for want of values.
            if isinstance(error, getattr(sys.modules.get("triton"), "CompilationError", ())):
                message = f"a kernel does not compile. {describe(error)}"
                fault = Finding(kind="exception", verdict=Verdict.ERROR, message=message, suspects=raised_at(error))
    grids = (each for each in session.findings if each.kind == "grid")
    return Rehearsal(launches.count > 0, next(grids, fault or launches.overflow))


class _Launches:
    count = 0
    overflow: Finding | None = None

    def emptied(self, kernel: Kernel, arguments: Sequence[Any]) -> tuple[Kernel, Sequence[Any]]:
        self.count += 1
        if self.count > _MOST_LAUNCHES:
            raise CutShort
        with untraced():
            self.overflow = self.overflow or next(_overflows(kernel, arguments), None)
            small = [torch.zeros(1, dtype=each.dtype) if isinstance(each, Tensor) else each for each in arguments]
        return _Emptying(kernel).build(), small


def _overflows(kernel: Kernel, arguments: Sequence[Any]) -> Iterator[Finding]:
    """It is not certain, since a launch may be meant to touch only the start of a tensor."""
    accesses, ops = Accesses(kernel), list(kernel.body.walk())
    carried = [value for op in ops for region in op.regions for value in region.arguments]
    moving = {
        x for value in carried if isinstance(value.type.element, Pointer) for x in accesses.arguments_behind(value)
    }
    for number, tensor in enumerate(arguments):
        if isinstance(tensor, Tensor) and tensor.is_contiguous() and tensor.numel() > _REACH and number not in moving:
            steps = [op for op in ops if op.name == "tt.addptr" and number in accesses.arguments_behind(op.operands[0])]
            if steps and all(op.operands[1].type.element.bits <= 32 for op in steps):
                message = (
                    f"{kernel.body.arguments[number].name} has {tensor.numel():,} elements, and its offsets are "
                    f"computed in 32 bits, so they most likely overflow. Convert the index with .to(tl.int64) before "
                    f"it is multiplied."
                )
                lines = tuple(dict.fromkeys(op.line for op in steps))
                yield Finding(kind="offset-overflow", verdict=Verdict.UNCHECKED, message=message, suspects=lines)


class _Emptying(Rewriter):
    def visit(self, op: Op) -> None:
        """No op is copied."""


class _OnTheDevice(TorchFunctionMode):
    """A tensor with no memory says that it is where a real one would be."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _PLACES and args[0].is_meta:
            with untraced():
                args = (torch.empty(0),)
        return func(*args, **kwargs or {})
