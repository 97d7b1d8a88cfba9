"""Name the ops that lose the accuracy: widen half of them, run, and keep halving."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from kassay.engine.accesses import Accesses
from kassay.engine.ir import Block, Integer, Kernel, Op, Type, Value
from kassay.engine.rewriting import Rewriter
from kassay.judge.oracle import Oracle
from kassay.judge.outputs import dtype_name
from kassay.judge.yardstick import LIMIT
from kassay.locate.equivalence import Nudge, Observation
from kassay.locate.flow import follow
from kassay.locate.gaps import Goal
from kassay.locate.location import Location
from kassay.locate.reading import ReadingMode
from kassay.locate.recording import Lined, Recording
from kassay.locate.remarks import first_non_finite
from kassay.locate.sampling import record
from kassay.locate.scores import Scores
from kassay.locate.sides import Sides
from kassay.locate.tapping import computes, is_float
from kassay.numerics.formats import FloatFormat
from kassay.results import OpError, SourceLine
from kassay.tracing.families import is_copy
from kassay.tracing.ops import CASTS
from kassay.tracing.wide import Call

_NOUNS = {
    "addf": "sum", "add": "sum", "subf": "difference", "sub": "difference", "mulf": "product", "mul": "product",
    "divf": "quotient", "div": "quotient", "extern_elementwise": "library function", "reduce": "reduction",
    **dict.fromkeys(("truncf", "fp_to_fp", "sitofp", "uitofp", *CASTS), "cast"),
}  # fmt: skip
_NAMED = 4
_MEASURED = 16
"""Each costs a run."""
_CHOSEN_AT = "_kassay_format_chosen_at"


@dataclass(frozen=True, order=True)
class Rounding:
    """The ops of one kind on one line. They are widened together."""

    line: SourceLine
    noun: str
    format: str

    def __str__(self) -> str:
        return f"the cast to {self.format}" if self.noun == "cast" else f"the {self.format} {self.noun}"


class _Narrower(Rewriter):
    """The kernel with a switch for each rounding, in further arguments of 63 bits each."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.roundings: dict[Rounding, list[Op]] = {}
        for op in kernel.body.walk():
            if (rounding := _rounding_of(op)) is not None:
                self.roundings.setdefault(rounding, []).append(op)
        self._words = [self.add_argument() for _ in range(0, len(self.roundings), 63)]
        self._switches: dict[Op, Value] = {}
        self.built = self.build()

    def arguments(self, wide: Collection[Rounding]) -> list[int]:
        bits = sum(1 << number for number, rounding in enumerate(self.roundings) if rounding in wide)
        return [bits >> 63 * number & 2**63 - 1 for number in range(len(self._words))]

    def enter(self, block: Block, owner: Op | None) -> None:
        for number, ops in enumerate(self.roundings.values() if owner is None else ()):
            word = self._words[number // 63]
            bit = self.emit("arith.andi", [word, self.constant(1 << number % 63, word.type)], word.type)
            self._switches.update(dict.fromkeys(ops, self.equals(bit, 0)))

    def visit(self, op: Op) -> None:
        exact = self.copy(op).results
        if op in self._switches:
            type = exact[0].type
            bits = self.emit("arith.bitcast", exact, Type(Integer(type.element.bits), type.shape))
            rounded = self.emit("arith.bitcast", [bits], type)  # A bitcast sees the declared format.
            self.copies[op.results[0]] = self.select(self._switches[op], rounded, exact[0])


def _rounding_of(op: Op) -> Rounding | None:
    name = re.sub(r"^\w+\.(precise_)?", "", op.name)
    if len(op.results) != 1 or op.regions or not (computes(op) or _NOUNS.get(name) == "cast"):
        return None
    element = op.results[0].type.element
    is_rounded = isinstance(element, FloatFormat) and element.bits in (16, 32)
    return Rounding(op.line, _NOUNS.get(name, name), element.name) if is_rounded else None  # type: ignore[union-attr]


_NARROWERS: WeakKeyDictionary[Kernel, _Narrower] = WeakKeyDictionary()


class _Mixed(Lined, ReadingMode):
    """Every op rounds to its declared format, except the `wide` ones. With None, all are wide."""

    def __init__(self, wide: Collection[Rounding] | None = ()) -> None:
        super().__init__()
        self._wide = wide
        self.seen: dict[Rounding, list[SourceLine]] = {}
        """Each rounding, with the lines that chose its format."""

    def rewrite_launch(self, kernel: Kernel, arguments: Sequence[Any]) -> tuple[Kernel, Sequence[Any]]:
        kernel, arguments = super().rewrite_launch(kernel, arguments)
        if kernel not in _NARROWERS:
            _NARROWERS[kernel] = _Narrower(kernel)
        narrower = _NARROWERS[kernel]
        if self._wide is None:
            sources = Accesses(kernel).sources
            self.seen |= {each: _declarations(ops[0], sources) for each, ops in narrower.roundings.items()}
        return narrower.built, [*arguments, *narrower.arguments(self.seen if self._wide is None else self._wide)]

    def settle(self, call: Call, values: Tensor, dtype: torch.dtype) -> None:
        if self.stack and dtype.itemsize in (2, 4) and (call.op.name in CASTS or not is_copy(call)):
            rounding = Rounding(self.stack[0], _NOUNS.get(call.op.name, call.op.name.strip("_")), dtype_name(dtype))
            self.seen.setdefault(rounding, _chosen_at(call, dtype))
            if self._wide is not None and rounding not in self._wide:
                values.copy_(values.to(dtype))

    def produced(self, call: Call, tensor: Tensor) -> None:
        """A 16-bit tensor remembers the line that asked for its dtype."""
        asks = call.op.name in CASTS or not call.floats
        setattr(tensor.untyped_storage(), _CHOSEN_AT, list(self.stack[:1]) if asks else _chosen_at(call, tensor.dtype))


def _chosen_at(call: Call, dtype: torch.dtype) -> list[SourceLine]:
    narrow = (each for each in call.floats if each.dtype is dtype and dtype.itemsize == 2)
    return [line for each in narrow for line in getattr(each.untyped_storage(), _CHOSEN_AT, ())][:1]


class _RecordedNarrow(Recording, _Mixed):
    """Records a run with every rounding in place."""


def _declarations(op: Op, sources: dict[Value, list[Value]]) -> list[SourceLine]:
    """The casts and the first values of loops from which a 16-bit op has its format."""
    element, lines = op.results[0].type.element, []
    reached = [value for value in op.operands if value.type.element == element and element.bits == 16]
    for value in reached:
        maker = value.producer
        is_start = maker is not None and maker.name == "arith.constant" and maker.line != op.line
        if maker is not None and (is_start or maker.name == "arith.truncf"):
            lines.append(maker.line)
        elif maker is None or maker.name != "tt.load":
            reached += [each for each in sources[value] if is_float(each) and each not in reached]
    return lines


def needed(
    items: Sequence[Rounding], suffices: Callable[[set[Rounding]], bool], given: set[Rounding]
) -> list[Rounding]:
    """By halving, a least part of `items` that suffices with `given`, if all of them do and none does not."""
    if len(items) == 1:
        return list(items)
    first, second = items[: len(items) // 2], items[len(items) // 2 :]
    for half in (first, second):
        if suffices(given | set(half)):
            return needed(half, suffices, given)
    of_second = needed(second, suffices, given | set(first))
    return needed(first, suffices, given | set(of_second)) + of_second


def locate_precision(sides: Sides, oracle: Oracle) -> Location | None:
    """None unless the op is wrong with its roundings and right without them."""

    def suffices(wide: Collection[Rounding]) -> bool:
        return oracle.accepts(sides.launch(_Mixed(wide)))

    survey = _Mixed(None)
    if not oracle.accepts(sides.launch(survey)) or not survey.seen or suffices(()):
        return None
    # The narrowest first: where several sets would do, theirs is the one to name.
    ordered = sorted(survey.seen, key=lambda each: (each.format == "float32", each))
    culprits = needed(ordered, suffices, set())
    before, after = (oracle.yardsticks(sides.launch(_Mixed(wide))) for wide in ((), culprits))
    remarks: dict[SourceLine, str] = {}
    for line in dict.fromkeys(each.line for each in culprits):
        remarks[line] = "loses the accuracy: " + ", ".join(str(each) for each in culprits if each.line == line)
    declared = [line for each in culprits for line in survey.seen[each]]
    remarks = dict.fromkeys(declared, "chooses the format") | remarks
    overflows = _overflows(sides)
    remarks |= {line: f"{words}; {remarks[line]}" if line in remarks else words for line, words in overflows.items()}
    named = [f"{each} at {each.line}" for each in culprits[:_NAMED]] + ["others"] * (len(culprits) > _NAMED)
    left = "it is right" if after is None else f"the error is {after:.2g} yardsticks"
    fell = f", down from {before:.3g}" if before is not None and after is not None and before < 1e9 else ""
    return Location(
        ranked=tuple(dict.fromkeys((*declared[:1], *(each.line for each in culprits), *overflows, *declared))),
        remarks=remarks,
        words=f"With only {' and '.join(named)} in float64, {left}{fell}.",
        op_errors=_op_errors(sides, oracle, culprits, ordered),
    )


def _op_errors(
    sides: Sides, oracle: Oracle, culprits: Sequence[Rounding], every: Sequence[Rounding]
) -> tuple[OpError, ...]:
    """What each rounding costs when all the others are wide."""
    errors = []
    for rounding in sorted(list(dict.fromkeys((*culprits, *every)))[:_MEASURED]):
        run = sides.launch(_Mixed(set(every) - {rounding}))
        if (yardsticks := oracle.yardsticks(run)) is None:
            return ()
        errors.append(
            OpError(
                line=rounding.line,
                name=str(rounding).removeprefix("the "),
                state="right" if oracle.accepts(run) else "wrong",
                error=yardsticks if math.isfinite(yardsticks) else None,
                unit="yardsticks",
                limit=LIMIT,
            )
        )
    return tuple(errors)


def _overflows(sides: Sides) -> dict[SourceLine, str]:
    tape, seen = record(sides, Nudge(), _RecordedNarrow)
    if not isinstance(seen, Observation) or tape.is_full:
        return {}
    misses = Goal(sides.golden(Nudge()).values, seen.values).misses(seen.values)
    return first_non_finite(follow(tape, misses, None), Scores(tape))
