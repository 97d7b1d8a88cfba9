"""Take every call of a PyPTO kernel in hand: to the NPU, to the interpreter, or to a probe."""

import hashlib
import inspect
import math
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from typing import Any
from unittest.mock import patch

import pypto
from torch import Tensor

from kassay.plugin.languages import (
    Finding,
    KernelError,
    Language,
    Session,
    SourceLine,
    UsageError,
    Verdict,
    is_wide,
    untraced,
)
from kassay_ascend.pypto.interpreter import Launch, Observer, Wrapper, contents, fill, interpret
from kassay_ascend.pypto.raggedness import lost_valid_shape
from kassay_ascend.pypto.self_check import ready

_CALL = Wrapper.__call__
_REMEMBERED = 8
_SLOWER = 20
"""How many times as long as the slowest plain launch an instrumented or edited one may take."""


class Launcher:
    def __init__(self, language: Language) -> None:
        self._language = language
        self.probe: Callable[[Launch], None] | None = None
        """Makes the launches while it is set."""
        self._compiled: set[object] = set()
        self._scratch: dict[tuple[str, int], set[int]] = {}
        self._writers: set[SourceLine] = set()
        self._results: dict[object, list[bytes]] = {}
        self._slowest = 0.0

    @contextmanager
    def installed(self) -> Iterator[None]:
        def call(kernel: Any, *args: Any, **kwargs: Any) -> None:
            tensors, scalars, _ = kernel._parse_call_args(args, kwargs)
            self._language.launches += 1
            launch, session = Launch(kernel, tensors, scalars, _callers()), self._language.session
            if session is None:
                (self.probe or self._launch)(launch)
            else:
                self._launch_unjudged(launch, session)

        with ExitStack() as stack:
            if not self._language.interpreted and "TILE_FWK_OUTPUT_DIR" not in os.environ:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="kassay-"))
                stack.enter_context(patch.dict(os.environ, TILE_FWK_OUTPUT_DIR=folder))
            stack.enter_context(patch.object(Wrapper, "__call__", call))
            yield

    def observed(self, launch: Launch, observe: Observer) -> Any:
        if not self._language.interpreted:
            return observe(lambda: _on_npu(launch))
        _admit(launch)
        with untraced():
            seconds = math.ceil(_SLOWER * max(self._slowest, 1.0))
            return interpret(launch, observe, seconds=seconds, scratch={*self._scratch_of(launch)})

    def _launch(self, launch: Launch) -> None:
        if not self._language.interpreted:
            return _on_npu(launch)
        _admit(launch)
        with untraced():
            self._interpret(launch)

    def _launch_unjudged(self, launch: Launch, session: Session) -> None:
        """A program may catch what is raised, and may never look at its outputs."""
        try:
            _admit(launch)
            with untraced():
                before = [contents(tensor) for tensor in launch.tensors]
                self._interpret(launch)
                if before != [contents(tensor) for tensor in launch.tensors]:
                    self._writers.add(launch.line)
        except KernelError as error:
            session.report(error.finding)
            raise
        except UsageError as error:
            session.report(_undecided(launch, str(error)))
            raise
        session.launches += 1
        session.kernels[hashlib.sha256(inspect.getsource(launch.kernel._original_func).encode()).hexdigest()] = (
            launch.line
        )
        if launch.line not in self._writers and any(before):
            message = f"{launch.kernel.__name__} left every tensor as it was, so nothing shows that it computes."
            session.report(_undecided(launch, message))

    def _interpret(self, launch: Launch) -> None:
        """The judge repeats each launch, as it does on a chip. The interpreter's answer would be the same."""
        tensors = [(x.dtype, x.shape, hashlib.sha256(contents(x)).digest()) for x in launch.tensors]
        key = launch.kernel, repr(launch.scalars), *tensors
        if key in self._results:
            for tensor, data in zip(launch.tensors, self._results[key], strict=True):
                fill(tensor, data)
            return
        started = time.monotonic()
        try:
            if launch.line in self._compiled:
                interpret(launch, scratch=self._scratch_of(launch))
            else:
                self._interpret_first(launch)
        except KernelError as error:
            if error.finding.kind not in ("out-of-bounds", "unsupported"):
                raise
            seconds = math.ceil(_SLOWER * max(time.monotonic() - started, 1.0))
            raise KernelError(lost_valid_shape(launch, seconds) or error.finding) from None
        self._slowest = max(self._slowest, time.monotonic() - started)
        self._results[key] = [contents(tensor) for tensor in launch.tensors]
        if len(self._results) > _REMEMBERED:
            del self._results[next(iter(self._results))]

    def _interpret_first(self, launch: Launch) -> None:
        """The compiler must see the kernel as it is. That run also shows which of its tensors need poison."""
        before, scratch = [contents(tensor) for tensor in launch.tensors], set[int]()
        interpret(launch, compiles=True, scratch=scratch)
        self._compiled.add(launch.line)
        if scratch:
            for tensor, data in zip(launch.tensors, before, strict=True):
                fill(tensor, data)
            self._scratch_of(launch).update(scratch)
            interpret(launch, scratch=scratch)

    def _scratch_of(self, launch: Launch) -> set[int]:
        """An instrumented copy is in another file."""
        return self._scratch.setdefault((launch.kernel.__name__, launch.line.line), set())


def _callers() -> tuple[SourceLine, ...]:
    """From the frame that called the kernel, out to kassay's that called the op."""
    frames = traceback.walk_stack(sys._getframe(2))
    users = takewhile(lambda each: not each[0].f_globals.get("__name__", "").startswith("kassay."), frames)
    return tuple(SourceLine(frame.f_code.co_filename, line) for frame, line in users)


def _undecided(launch: Launch, message: str) -> Finding:
    lines = (launch.line, *launch.callers)
    return Finding(kind="nothing-compared", verdict=Verdict.UNCHECKED, message=message, suspects=lines)


def _on_npu(launch: Launch) -> None:
    if launch.kernel._runtime_options.get("run_mode") != pypto.RunMode.NPU.value:
        message = (
            f"{launch.kernel.__name__} is set to run on pypto's simulator, which computes no values. "
            f"Give it RunMode.NPU, or use --device cpu for the interpreter."
        )
        raise KernelError(_undecided(launch, message))
    _CALL(launch.kernel, *launch.tensors, **launch.scalars)


def _admit(launch: Launch) -> None:
    """pypto takes a tensor's bytes for what the signature says they are."""
    if is_wide():
        raise KernelError(
            Finding(
                kind="unsupported",
                verdict=Verdict.UNCHECKED,
                message=f"{launch.kernel.__name__} is a PyPTO kernel, which cannot run in float64.",
                suspects=(launch.line,),
            )
        )
    ready()
    for tensor, declared in zip(launch.tensors, launch.kernel._cached_signature[0], strict=True):
        if (complaint := _complaint(tensor, declared)) is not None:
            message = f"The argument {declared.name} of {launch.kernel.__name__} {complaint}."
            lines = (*launch.callers[:1], launch.line)
            raise KernelError(Finding(kind="exception", verdict=Verdict.ERROR, message=message, suspects=lines))


def _complaint(tensor: Any, declared: Any) -> str | None:
    if not isinstance(tensor, Tensor):
        return f"is a {type(tensor).__name__}, not a tensor"
    if not tensor.is_contiguous():
        return "is not contiguous, which pypto requires"
    is_typed = declared.status_dtype is not None and declared.dtype in Wrapper._dtype_dict.values()
    if is_typed and Wrapper._dtype_dict.get(str(tensor.dtype)) != declared.dtype:
        return f"is {tensor.dtype}, but is declared as {declared.dtype.name}"
    sizes = zip(declared.shape, tensor.shape, strict=False)
    if any(isinstance(wanted, int) and 0 <= wanted != given for wanted, given in sizes):
        return f"has shape {list(tensor.shape)}, but is declared as {declared.shape}"
    return None
