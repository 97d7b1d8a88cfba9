"""Record a run: its torch ops here, and its kernels through a `Tap`."""

import sys
from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from kassay.engine.ir import Kernel
from kassay.frames import is_users
from kassay.locate.observing import Observing
from kassay.locate.reading import ReadingMode
from kassay.locate.tape import MOST_BYTES, Cells, Site, Stack, Step, Tape
from kassay.locate.tapping import Tap
from kassay.results import SourceLine
from kassay.tracing.families import COPYING, MATMULS
from kassay.tracing.modes import Arguments, Keywords, tensors_in, untraced
from kassay.tracing.ops import Op, Route

_CALLERS = ("kassay.judge.", "kassay.locate.sides")
_REDUCTIONS = ("sum", "mean", "amax", "amin", "max", "min", "argmax", "argmin", "var", "std", "logsumexp", "prod")
_FILLS = ("zero", "fill", "zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full")
_IN_PLACE_ORDER = ("_to_copy", "clone", "copy", "tril", "triu", "masked_fill")
"""Not tagged as pointwise, but each element of the result comes from the same one of the operand."""


def users_frames() -> list[FrameType]:
    """The user's frames since kassay called the op or the golden, the innermost first."""
    frames, frame = [], sys._getframe(1).f_back
    while frame is not None and not frame.f_globals.get("__name__", "").startswith(_CALLERS):
        if is_users(frame.f_code.co_filename):
            frames.append(frame)
        frame = frame.f_back
    return frames


class Lined(Observing):
    """Knows the lines of the op at hand. An op of autograd's own has those of its forward op."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.stack: Stack = ()
        self._forward: dict[int, Stack] = {}

    def handle(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        self.look_round()
        return super().handle(op, args, kwargs)

    def look_round(self) -> list[FrameType]:
        frames = users_frames()
        self.stack = tuple(SourceLine(frame.f_code.co_filename, frame.f_lineno) for frame in frames)
        if (node := torch._C._current_autograd_node()) is None:
            self._forward.setdefault(torch.autograd._get_sequence_nr() - 1, self.stack)
        elif not frames:
            self.stack = self._forward.get(node._sequence_nr(), ())
        return frames


class Recording(Lined):
    """It comes before an arithmetic's mode among a class's bases."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.tape = Tape()
        self._sites: dict[object, Site] = {}
        self._taps: dict[Kernel, tuple[Tap, Kernel]] = {}

    def rewrite_launch(self, kernel: Kernel, arguments: Sequence[Any]) -> tuple[Kernel, Sequence[Any]]:
        kernel, arguments = super().rewrite_launch(kernel.whole, arguments)
        self._note_variables(self.look_round())
        self.tape.launches[kernel].add(self.stack)
        self.tape.arguments[kernel] = arguments
        self._hold(arguments)
        if kernel not in self._taps:
            tap = Tap(kernel, self.tape, self.tile_values)
            self._taps[kernel] = tap, tap.build()
            self.tape.numbers.update(op.attributes["exact"] for op in kernel.body.walk() if "exact" in op.attributes)
        self._tap, tapped = self._taps[kernel]
        return tapped, arguments

    def receive(self, point: int, program: int, words: Any, bases: Sequence[int]) -> None:
        self._tap.receive(point, program, words, bases)

    def see_results(self, tensors: Mapping[str, Tensor]) -> None:
        with untraced():
            self.tape.results = {name: Cells.of(tensor) for name, tensor in tensors.items() if _is_plain(tensor)}

    def handle(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        result = super().handle(op, args, kwargs)
        if op.route is not Route.LAYOUT and not self.tape.is_full:
            self._note_variables(users_frames())
            with untraced():
                self.record(op, args, kwargs, tensors_in(result))
        return result

    def record(self, op: Op, args: Arguments, kwargs: Keywords, results: list[Tensor]) -> None:
        given = (*args, *(value for key, value in kwargs.items() if key not in op.outs))
        operands = [] if op.route is Route.ALLOCATE or op.name in _FILLS else tensors_in(given)[op.name == "copy" :]
        if not all(map(_is_plain, (*operands, *results))):
            return
        self._hold((*given, *results))
        if any(8 * tensor.numel() > MOST_BYTES for tensor in (*operands, *results)):
            self.tape.size += MOST_BYTES + 1
            return
        computes = bool(operands) and op.name not in COPYING and any(each.is_floating_point() for each in results)
        site = self._sites.setdefault((self.stack, op), Site(self.stack, op.name, computes, allocates=not operands))
        reading, writing = (self._sites.setdefault((self.stack, op, x), Site(self.stack)) for x in ("read", "write"))
        inputs: list[Step | None] = [
            self.tape.add(Step(reading, "read", tuple(each.shape), [], Cells.of(each))) for each in operands
        ]
        for tensor in results:
            shape, (rule, detail) = tuple(tensor.shape), _rule(op, args, operands)
            values = self.tensor_values(tensor) if tensor.is_floating_point() and operands else None
            step = self.tape.add(Step(site, rule, shape, inputs, detail, values))
            self.tape.add(Step(writing if operands else site, "write", shape, [step], Cells.of(tensor)))

    def _hold(self, values: Sequence[Any]) -> None:
        self.tape.tensors += tensors_in(list(values))
        self.tape.numbers.update(value for value in values if isinstance(value, float))

    def _note_variables(self, frames: Sequence[FrameType]) -> None:
        for frame in frames:
            line = SourceLine(frame.f_code.co_filename, frame.f_lineno)
            if line not in self.tape.variables:
                used = frame.f_globals | dict(frame.f_locals)
                self.tape.variables[line] = {
                    name: type(value) for name, value in used.items() if type(value) in (int, float, Tensor)
                }


class RecordingMode(Recording, ReadingMode):
    """In float64."""


def _is_plain(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not (tensor.is_meta or tensor.is_nested or tensor.is_complex())


def is_elementwise(op: Op) -> bool:
    return torch.Tag.pointwise in op.overload.tags or op.name in _IN_PLACE_ORDER


def _rule(op: Op, args: Arguments, operands: Sequence[Tensor]) -> tuple[str, Any]:
    if op.name == "where" and len(operands) == 3:
        return "select", operands[0].numpy() != 0
    if is_elementwise(op):
        return "each", None
    if MATMULS.get(op.name) == 0 and all(each.dim() > 1 for each in operands):
        return "dot", None
    if op.name in _REDUCTIONS and len(operands) == 1 and len(args) > 1 and args[1] not in (None, []):
        return "reduce", tuple(args[1]) if isinstance(args[1], list) else (int(args[1]),)
    return "all", None
