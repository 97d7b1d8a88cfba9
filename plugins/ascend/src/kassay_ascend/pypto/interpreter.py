"""One launch on pypto's graph interpreter, in a child process.

pypto's simulator is a cost model that computes no values. Its verifier does compute them, on copies of the tensors,
and this module gives it the caller's tensors and takes the copies back. An error leaves pypto unusable, and it writes
files and prints as it goes, so no launch runs in the process that judges it.
"""

import contextlib
import ctypes
import faulthandler
import inspect
import os
import re
import signal
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Pipe
from typing import Any, NoReturn

import pypto
import torch
from pypto import pypto_impl
from pypto._utils import source_location
from pypto.frontend.parser import entry
from torch import Tensor

from kassay.plugin.languages import Finding, KernelError, SourceLine, Verdict
from kassay_ascend.pypto.operands import mend_operands
from kassay_ascend.pypto.scratch import Scratch

Wrapper = entry.JitCallableWrapper
EXECUTE = Wrapper._execute_kernel

_PROGRAM_DATA = "_ZN3npu8tile_fwk11ProgramData11GetInstanceEv"
_FAILED_OP = re.compile(r"(\w+)OpError\n(?:.*?filename: ([^\n]*)\nlineno: (\d+))?", re.DOTALL)
_NATIVE_FRAME = re.compile(r"\n\S+\.so\(.*")
_OVERRUN = re.compile(r"sizes (\[.*?\]).* offset (\d+), and itemsize (\d+) .* storage of size (\d+)")
_MOVES = {"ASSEMBLE": "assembles a tile past the end of its target", "VIEW": "views past the end of its tensor"}
_UNPLACED = ("assemble", "sin", "cos", "sigmoid", "softmax", "rms_norm")
"""The ops that do not note the line which calls them."""
_NO_VALUE = "FB100E"
_LONGEST_MESSAGE = 600


@dataclass(frozen=True)
class Launch:
    kernel: Any
    tensors: Sequence[Tensor]
    scalars: Mapping[str, Any]
    callers: tuple[SourceLine, ...] = ()
    """The user's lines that led to it, the innermost first."""

    @property
    def line(self) -> SourceLine:
        code = self.kernel._original_func.__code__
        return SourceLine(code.co_filename, code.co_firstlineno)


Observer = Callable[[Callable[[], None]], Any]
"""Makes the launch that it is given, and returns what it saw, which must survive pickling."""


def contents(tensor: Tensor) -> bytes:
    return ctypes.string_at(tensor.data_ptr(), tensor.nbytes)


def fill(tensor: Tensor, data: bytes) -> None:
    ctypes.memmove(tensor.data_ptr(), data, len(data))


def interpret(
    launch: Launch,
    observe: Observer = lambda go: go(),
    *,
    compiles: bool = False,
    seconds: int = 0,
    scratch: set[int] | None = None,
) -> Any:
    """Fill the launch's tensors. With `compiles` the compiler's passes run too, so that their errors are seen.

    With `seconds` it is a trial run, which has that long and prints nothing. `scratch` has the lines whose tensors
    start with poison, and gains those that should.
    """
    scratch = set() if scratch is None else scratch
    ours, theirs = Pipe(duplex=False)
    with tempfile.TemporaryDirectory(prefix="kassay-") as folder, ours:
        with theirs:
            if (child := os.fork()) == 0:
                _as_child(theirs, folder, seconds, lambda: _run(launch, observe, compiles, scratch))
        try:
            reply = ours.recv()
        except EOFError:
            reply = None
        finally:
            os.kill(child, signal.SIGKILL)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if reply is None:
        ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        message = f"pypto ended with {ending} while it ran {launch.kernel.__name__}."
        reply = Finding(kind="crash", verdict=Verdict.ERROR, message=message, suspects=(launch.line,))
    if isinstance(reply, Finding):
        raise KernelError(reply)
    changes, seen, assembled = reply
    scratch |= assembled
    for position, data in changes.items():
        fill(launch.tensors[position], data)
    return seen


def _as_child(channel: Any, folder: str, seconds: int, work: Callable[[], object]) -> NoReturn:
    try:
        torch.set_num_threads(1)  # The parent's threads are not here, and an op would wait for them.
        faulthandler.disable()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(seconds)
        for stream in (1, 2) if seconds else ():  # The complaints of a trial run are not about the user's kernel.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        os.environ.update(TILE_FWK_OUTPUT_DIR=folder, ASCEND_PROCESS_LOG_PATH=folder)
        os.environ.pop("ASCEND_HOME_PATH", None)
        channel.send(work())
    finally:
        os._exit(1)


def _run(launch: Launch, observe: Observer, compiles: bool, poisoned: set[int]) -> object:
    kernel, changes = launch.kernel, dict[int, bytes]()

    def feed(tensors: Sequence[Any]) -> None:
        pypto.set_verify_options(enable_pass_verify=True, pass_verify_save_tensor=False, pass_verify_pass_filter=[])
        pypto.set_host_options(compile_stage=pypto.CompStage.ALL_COMPLETE if compiles else pypto.CompStage.TENSOR_GRAPH)
        pypto_impl.SetVerifyData(entry._pto_to_tensor_data(tensors), [], [])

    def collect(*_: object) -> None:
        for position, (tensor, data) in enumerate(zip(launch.tensors, _verifiers_copies(launch.tensors), strict=True)):
            if data != contents(tensor):  # One tensor may be passed twice, and written under one name.
                changes[position] = data

    def go() -> None:
        kernel.kwargs = dict(launch.scalars)
        EXECUTE(kernel, [_with_shape(tensor) for tensor in launch.tensors], kernel._cached_signature[0])

    Wrapper._setup_verify_data, Wrapper._run_with_cpu = staticmethod(feed), collect
    kernel._runtime_options = {**kernel._runtime_options, "run_mode": pypto.RunMode.SIM.value}
    for name in _UNPLACED:
        setattr(pypto, name, source_location(getattr(pypto, name)))
    _mend_moves()
    mend_operands()
    names = (f"ARG_{each.name}" for each in kernel._cached_signature[0])
    scratch = Scratch(poisoned, dict(zip(names, launch.tensors, strict=True)))
    try:
        seen = observe(go)
    except Exception as error:
        return _finding(error, launch, scratch)
    return changes, seen, scratch.assembled


def _with_shape(tensor: Tensor) -> Tensor:
    return tensor.reshape(1) if tensor.dim() == 0 else tensor  # pypto gives a scalar no shape to verify by.


def _verifiers_copies(tensors: Sequence[Tensor]) -> list[bytes]:
    """pypto hands them back only after its cost model and two plotting scripts, which take ten times as long.

    `ProgramData` starts with a vector of shared pointers to vectors of bytes. Counts and sizes confirm that layout.
    """
    instance = getattr(ctypes.CDLL(None), _PROGRAM_DATA)
    instance.restype = ctypes.c_void_p
    pair = ctypes.c_size_t * 2
    start, stop = pair.from_address(instance())
    if stop - start != len(tensors) * ctypes.sizeof(pair):
        raise RuntimeError("pypto's verifier does not hold the launch's tensors.")
    spans = [pair.from_address(pair.from_address(each)[0]) for each in range(start, stop, ctypes.sizeof(pair))]
    if [end - first for first, end in spans] != [tensor.nbytes for tensor in tensors]:
        raise RuntimeError("pypto's verifier holds tensors of other sizes than the launch's.")
    return [ctypes.string_at(first, end - first) for first, end in spans]


def _mend_moves() -> None:
    """The interpreter drops `a.move(b)` if no op of the current loop made `b`, as after a loop that accumulates."""
    move, function = pypto.Tensor.move, pypto.function

    def mended(target: Any, value: Any) -> None:
        is_stale = getattr(value, "_kassay_stands", False) and not value._base.IsEmpty()
        move(target, pypto.clone(value) if is_stale else value)
        target._kassay_stands = True

    def marking(name: str, *tensors: Any) -> Any:
        for tensor in tensors:
            tensor._kassay_stands = True
        return function(name, *tensors)

    pypto.Tensor.move, pypto.function = mended, marking


def _finding(error: BaseException, launch: Launch, scratch: Scratch) -> Finding:
    """pypto has one type for all errors, so only the text tells a failure of its interpreter from a refusal."""
    text = _NATIVE_FRAME.sub("", str(error)).strip()
    if (failed := _FAILED_OP.search(text)) is not None:
        line = SourceLine(failed[2], int(failed[3])) if failed[2] and is_users(failed[2]) else launch.line
        reason = text.splitlines()[-1]
        if failed[1] in _MOVES and "out of bounds" in reason:
            message = f"{line} {_MOVES[failed[1]]}.{_overrun(reason)}"
            return Finding(kind="out-of-bounds", verdict=Verdict.UNSAFE, message=message, suspects=(line,))
        message = (
            f"pypto's interpreter cannot run {line}, though an NPU may. It holds only the valid part of a tile, so it "
            f"needs one valid_shape for all operands of an op. It says, of {failed[1]}: {reason}."
        )
        return Finding(kind="unsupported", verdict=Verdict.UNCHECKED, message=message, suspects=(line,))
    message = f"pypto refuses {launch.kernel.__name__}: {text[:_LONGEST_MESSAGE]}"
    lines = _lines(error) or _parsed_line(error, launch)
    if _NO_VALUE in text and (made := [SourceLine(*each) for each in scratch.made if is_users(each[0])]):
        message = (
            f"{launch.kernel.__name__} reads a tensor of its own before anything writes it (pypto's {_NO_VALUE}). "
            "pypto.tensor gives no values: start an accumulator with pypto.full, or under is_loop_begin."
        )
        lines = tuple(dict.fromkeys(made))
    return Finding(kind="exception", verdict=Verdict.ERROR, message=message, suspects=lines or (launch.line,))


def _parsed_line(error: BaseException, launch: Launch) -> tuple[SourceLine, ...]:
    """The parser's node names no file, so it counts only inside the kernel itself."""
    line = getattr(getattr(error, "node", None), "lineno", 0)
    is_inside = (
        launch.line.line <= line < launch.line.line + len(inspect.getsourcelines(launch.kernel._original_func)[0])
    )
    return (SourceLine(launch.line.file, line),) if is_inside else ()


def _overrun(reason: str) -> str:
    if (found := _OVERRUN.search(reason)) is None:
        return f" {reason}."
    return (
        f" The tile's valid part is {found[1]} and starts at element {int(found[2]):,} of "
        f"{int(found[4]) // int(found[3]):,}. Check the offsets, and that a reshape of a ragged tile has a valid_shape."
    )


def _lines(error: BaseException | None) -> tuple[SourceLine, ...]:
    """The user's lines that the first cause passed through, the innermost first."""
    lines: list[SourceLine] = []
    while error is not None:
        trace, inner = error.__traceback__, []
        while trace is not None:
            if is_users(file := trace.tb_frame.f_code.co_filename):
                inner.append(SourceLine(file, trace.tb_lineno))
            trace = trace.tb_next
        lines, error = inner[::-1] + lines, error.__cause__ or error.__context__
    return tuple(dict.fromkeys(lines))


_PLUMBING = (os.path.dirname(pypto.__file__) + os.sep, os.path.dirname(__file__) + os.sep, contextlib.__file__)


def is_users(file: str) -> bool:
    """Among the frames below a launch. A library of kernels is the user's too."""
    return not file.startswith(_PLUMBING)
