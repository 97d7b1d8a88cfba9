"""Every value that the golden computes, each with the error that the judge would allow it as an output."""

import ast
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from kassay.checkpoints.experiment import Array, Experiment, as_array
from kassay.judge.arguments import is_plain
from kassay.judge.expectations import Codes, Floats
from kassay.judge.oracle import Golden
from kassay.judge.outputs import ROOT
from kassay.judge.reference import Mark
from kassay.judge.yardstick import LIMIT, rms
from kassay.locate import source
from kassay.locate.interiors import interior_of
from kassay.locate.recording import users_frames
from kassay.results import SourceLine
from kassay.tracing.modes import Arguments, Keywords, OpMode, tensors_in, untraced
from kassay.tracing.ops import Op, Route

MOST_ELEMENTS, MOST_VALUES = 2**24, 2000
_PARTS = ("slice", "select", "split", "split_with_sizes", "unbind")


@dataclass(frozen=True, eq=False)
class Value:
    truth: Array
    limits: Array
    """The error that each element may have."""
    rms_limit: float
    words: str
    """What to call it."""
    variable: str = ""
    statement: str = ""
    """The variable of its statement, even if it is only on the way to that."""
    is_input: bool = False

    @classmethod
    def of(cls, expectation: Floats | Codes, words: str, rounding: float = 0.0) -> "Value":
        """`rounding` is the share of each element that a kernel may lose besides, by a cast."""
        with untraced():
            if isinstance(expectation, Codes):
                truth = np.atleast_1d(as_array(expectation.native))
                return cls(truth, np.zeros_like(truth), 0.0, words)
            finite = expectation.truth.nan_to_num(0.0, 0.0, 0.0)
            limits = LIMIT / expectation.yardstick.measure(torch.ones_like(finite), finite).each
            rms_limit = LIMIT * expectation.yardstick.rms + rounding * rms(finite)
            limits = limits + rounding * finite.abs()
        return cls(np.atleast_1d(as_array(expectation.truth)), np.atleast_1d(as_array(limits)), rms_limit, words)


@dataclass(frozen=True)
class Recorded:
    values: list[Value]
    outputs: dict[str, Value]
    """By their paths."""
    numbers: list[float]
    """The Python numbers that it computed with."""
    is_whole: bool


def record_golden(experiment: Experiment) -> Recorded:
    recorders: list[_Recorder] = []

    def through(golden: Golden, mark: Mark) -> object:
        def begin(inputs: Any) -> None:
            mark(inputs)
            recorder.begin(inputs)

        with sdpa_kernel(SDPBackend.MATH), _Recorder() as recorder:  # The fused forms hide their scores and weights.
            output = golden.run(begin)[1]
        recorders[1:] = [recorder]
        return {"values": recorder.kept, ROOT: output}

    expectations, first = experiment.measure(through).expectations, recorders[0]
    named = {line: number for number, line in enumerate(first.lines) if line is not None}
    values = []
    for number, line in enumerate(first.lines):
        if (expectation := expectations.get(f"{ROOT}['values'][{number}]")) is not None:
            statement = "" if line is None else _variable(line)
            variable = statement if line is not None and named[line] == number else ""
            words = "an input" if line is None else f"the golden's {variable or 'value'} (line {line.line})"
            value = Value.of(expectation, words, first.rounding)
            values.append(replace(value, variable=variable, statement=statement, is_input=line is None))
    prefix = f"{ROOT}[{ROOT!r}]"
    paths = {ROOT + path.removeprefix(prefix): each for path, each in expectations.items() if path.startswith(prefix)}
    outputs = {path: Value.of(each, f"the golden's {path}") for path, each in paths.items()}
    return Recorded([*values, *outputs.values()], outputs, sorted(first.numbers), first.has_room)


def _variable(line: SourceLine) -> str:
    statement = source.statement_at(line)
    target = statement.targets[0] if isinstance(statement, ast.Assign) else getattr(statement, "target", None)
    return target.id if isinstance(target, ast.Name) else ""


class _Recorder(OpMode):
    """It lies above the judge's modes, so its copies carry their float64 values and their noise."""

    def __init__(self) -> None:
        super().__init__()
        self.kept: list[Tensor] = []
        self.lines: list[SourceLine | None] = []
        self.numbers: set[float] = set()
        self.rounding = 0.0
        self._elements, self._is_on = 0, False
        self._open: set[Op] = set()

    @property
    def has_room(self) -> bool:
        return self._elements <= MOST_ELEMENTS and len(self.kept) < MOST_VALUES

    def begin(self, inputs: list[Tensor]) -> None:
        self.rounding = max((torch.finfo(x.dtype).eps for x in inputs if x.is_floating_point()), default=0.0)
        self._keep(inputs, None)
        self._is_on = True

    def handle(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        if not (self._is_on and self.has_room):
            return op.overload(*args, **kwargs)
        if op not in self._open and not (op.in_place or op.outs) and (interior := interior_of(op)) is not None:
            self._open.add(op)
            with suppress(Exception), self:  # It may refuse what the op takes. There are then only fewer values.
                interior(*args, **kwargs)
            self._open.discard(op)
        result = op.overload(*args, **kwargs)
        if (op.route is Route.COMPUTE or op.name in _PARTS) and (frames := users_frames()):
            self.numbers.update(each for each in (*args, *kwargs.values()) if type(each) in (int, float))
            self._keep(
                tensors_in(result), source.start_of(SourceLine(frames[0].f_code.co_filename, frames[0].f_lineno))
            )
        return result

    def _keep(self, tensors: Iterable[Tensor], line: SourceLine | None) -> None:
        for tensor in tensors:
            self._elements += tensor.numel()
            if self.has_room and is_plain(tensor) and not tensor.is_complex():
                self.kept.append(tensor.detach().clone(memory_format=torch.contiguous_format))
                self.lines.append(line)
