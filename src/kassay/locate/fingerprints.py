"""Every value that the golden computed in float64. One so precise is a fingerprint, whatever its layout or tiling."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from kassay.locate.equivalence import Nudge
from kassay.locate.interiors import interior_of
from kassay.locate.recording import RecordingMode, is_elementwise
from kassay.locate.sides import Sides
from kassay.locate.tape import MOST_BYTES, Tape
from kassay.results import SourceLine
from kassay.tracing.families import is_copy
from kassay.tracing.modes import Arguments, Keywords, OpMode, tensors_in, untraced
from kassay.tracing.ops import Op, Route
from kassay.tracing.wide import Call

_TOLERANCE = 2e-10
"""Relative. With a million values in the pool, about one stranger in ten thousand then matches by chance."""
_SIMPLE_BITS = 16
_SAMPLE = 48
_ZEROING = ("mul", "select", "where", "masked", "tril", "triu")


def informative(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Numbers of few digits match by chance, and so say nothing."""
    return np.isfinite(values) & (values.view(np.int64) & ((1 << 53 - _SIMPLE_BITS) - 1) != 0)


def among(sizes: NDArray[np.float64], table: NDArray[np.float64]) -> NDArray[np.bool_]:
    """`table` is sorted and not empty."""
    places = np.searchsorted(table, sizes * (1 - _TOLERANCE)).clip(max=table.size - 1)
    return np.abs(table[places] - sizes) <= _TOLERANCE * sizes


def masked(values: NDArray[np.float64], name: str) -> NDArray[np.bool_]:
    """Where an elementwise op has given what masks fill in. A difference or a rounding that is 0 is no mask."""
    return ((values == 0) & any(word in name for word in _ZEROING)) | np.isinf(values) | (values < -1e4)


@dataclass(eq=False)
class Print:
    """One tensor that the golden computed."""

    line: SourceLine | None
    """None for an input, and for what a library's code computed, such as a contract's golden."""
    values: NDArray[np.float64]
    """In the tensor's shape."""
    parents: list["Print"]
    is_elementwise: bool = False
    is_input: bool = False
    found: bool = False
    """Whether the custom op had its values too."""

    unused: NDArray[np.bool_] | None = None
    """The elements that the golden went on to mask."""

    def mask(self, where: NDArray[np.bool_]) -> None:
        """Mark elements of this, and of what it was made from element by element."""
        if where.size == self.values.size and (self.unused is None or not self.unused.ravel()[where.ravel()].all()):
            self.unused = where.reshape(self.values.shape) | (False if self.unused is None else self.unused)
            for parent in self.parents if self.is_elementwise else ():
                parent.mask(where)

    @cached_property
    def sizes(self) -> NDArray[np.float64]:
        return np.abs(self.values[informative(self.values)])


@dataclass(frozen=True, kw_only=True)
class Reference:
    """One run of the side that is taken to be right."""

    prints: list[Print]
    numbers: set[float]
    is_whole: bool
    """False if there was too much to record."""
    is_golden: bool = False
    """False for the custom op of another file."""
    results: Mapping[str, Any]
    scratch: frozenset[str]


def prints_of(tape: Tape) -> list[Print]:
    """One for each site that computed, and for each shape that it had."""
    tiles = defaultdict(list)
    for step in tape.steps:
        if step.values is not None and step.site.computes:
            tiles[step.site, step.shape].append(step.values)
    return [Print(next(iter(site.stack), None), np.stack(each), []) for (site, _), each in tiles.items()]


def wide_reference(sides: Sides, nudge: Nudge, *, golden: bool = True) -> Reference:
    mode = _FingerprintMode()
    with sdpa_kernel(SDPBackend.MATH):  # The fused forms hide their scores and weights.
        seen = (sides.golden if golden else sides.custom_op)(nudge, mode)
    return Reference(
        prints=mode.prints + prints_of(mode.tape),
        numbers=mode.numbers | mode.tape.numbers,
        is_whole=mode.size + 4 * mode.tape.size <= MOST_BYTES,
        is_golden=golden,
        results=seen.values,
        scratch=seen.scratch,
    )


class _FingerprintMode(RecordingMode):
    """Its tape has the kernels alone. Of torch ops it keeps the values inside them too."""

    def __init__(self) -> None:
        super().__init__()
        self.prints: list[Print] = []
        self.numbers: set[float] = set()
        """The Python numbers that the golden computed with."""
        self.size = 0
        self._makers: dict[torch.UntypedStorage, list[Print]] = {}

    def record(self, op: Op, args: Arguments, kwargs: Keywords, results: list[Tensor]) -> None:
        """`evaluate` has."""

    def evaluate(self, call: Call) -> Any:
        self._note_inputs(tensors_in(call.args))
        if not is_copy(call) and self.size <= MOST_BYTES:
            _Decomposing(self).look_inside(call.op, call.args, call.kwargs)
        result = super().evaluate(call)
        self.note(call, result)
        return result

    def note(self, call: Call, result: Any) -> None:
        self.numbers.update(float(each) for each in (*call.args, *call.kwargs.values()) if type(each) in (int, float))
        line, copies = self.stack[0] if self.stack else None, is_copy(call)
        with untraced():
            parents = [each for x in tensors_in(call.args) for each in self._makers.get(x.untyped_storage(), ())]
            for tensor in tensors_in(result):
                made = parents if copies else self._print(tensor, line, parents, is_elementwise(call.op))
                self._makers[tensor.untyped_storage()] = list(dict.fromkeys(made))
                if is_elementwise(call.op) and tensor.dtype is torch.float64 and self.size <= MOST_BYTES:
                    for parent in parents if (gone := masked(tensor.detach().numpy(), call.op.name)).any() else ():
                        parent.mask(np.asarray(gone))

    def _note_inputs(self, tensors: Iterable[Tensor]) -> None:
        with untraced():
            for tensor in tensors:
                if (storage := tensor.untyped_storage()) not in self._makers and tensor.dtype is torch.float64:
                    self._makers[storage] = self._print(tensor.as_strided((storage.nbytes() // 8,), (1,), 0), None, [])
                    for each in self._makers[storage]:
                        each.is_input = True

    def _print(
        self, tensor: Tensor, line: SourceLine | None, parents: list[Print], elementwise: bool = False
    ) -> list[Print]:
        self.size += 32 * tensor.numel()  # The values, their sizes, and those sorted, with their owners.
        if tensor.dtype is not torch.float64 or self.size > MOST_BYTES:
            return parents
        self.prints.append(Print(line, np.atleast_1d(tensor.detach().numpy()).copy(), parents, elementwise))
        return self.prints[-1:]


class _Decomposing(OpMode):
    """Runs a compound op once more as basic ones, only for the values on the way."""

    def __init__(self, owner: _FingerprintMode) -> None:
        super().__init__()
        self._owner, self._open = owner, set[Op]()

    def look_inside(self, op: Op, args: Arguments, kwargs: Keywords) -> None:
        if op in self._open or op.in_place or op.outs or (interior := interior_of(op)) is None:
            return
        self._open.add(op)
        # It may refuse arguments that the op itself takes. The golden then only has fewer fingerprints.
        with suppress(Exception), self:
            interior(*args, **kwargs)
        self._open.discard(op)

    def handle(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        if not is_copy(call := Call(op, args, kwargs, [], ())):
            self.look_inside(op, args, kwargs)
        result = op.overload(*args, **kwargs)
        if op.route is Route.COMPUTE:
            self._owner.note(call, result)
        return result


class Pool:
    def __init__(self, reference: Reference, ours: Collection[float]) -> None:
        """`ours` are the custom op's constants."""
        self.prints = prints = reference.prints
        self._goldens, self._numbers = reference.numbers, {*reference.numbers, *ours}
        values = np.concatenate([*(each.sizes for each in prints), [0.0, math.inf]])
        owners = np.repeat(np.arange(len(prints) + 1), [*(each.sizes.size for each in prints), 2])
        order = np.argsort(values, kind="stable")  # Of equal values, the first that was computed comes first.
        self._values, self._owners = values[order], owners[order]

    def owners(self, values: NDArray[np.float64]) -> NDArray[np.int64]:
        """For each of some informative values, the number of a print that has it, or -1."""
        sizes = np.nan_to_num(np.abs(values))
        places = np.searchsorted(self._values, sizes * (1 - _TOLERANCE))
        return np.where(self._values[places] <= sizes * (1 + _TOLERANCE), self._owners[places], -1)

    def mark_found(self, values: NDArray[np.float64]) -> None:
        """`values` are all that the custom op had, sorted magnitudes."""
        for each in self.prints:
            sample = each.sizes[:: max(each.sizes.size // _SAMPLE, 1)]
            each.found = not sample.size or bool(among(sample, values).mean() > 0.9)

    def factor_of(self, values: NDArray[np.float64]) -> float | None:
        """What makes some informative values the golden's: 1, or one of either side's constants."""
        sample = values[:: max(values.size // _SAMPLE, 1)]
        shares = (self.owners(np.outer(self._factors, sample)) >= 0).mean(axis=1) if sample.size > 1 else np.zeros(1)
        return next((factor for factor, share in zip(self._factors, shares, strict=False) if share > 0.9), None)

    def has_scaled(self, values: NDArray[np.float64]) -> bool:
        """Whether these are the golden's values but for a constant factor, or their reciprocals."""
        return self.factor_of(values) is not None or self.factor_of(1 / values) == 1

    def has_relations(self, pairs: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Whether the golden has neighbours with the ratio or the difference of each pair.

        It then has these values but for a factor or an offset of their row, as in an online softmax.
        """
        with np.errstate(all="ignore"):
            wanted = np.abs([pairs[0] / pairs[1], pairs[0] - pairs[1]])
            order = np.argsort(wanted, axis=None)
            table, seen = np.append(wanted.ravel()[order], math.inf), np.zeros(wanted.size + 1, dtype=bool)
            for each in self.prints:
                for rows in (each.values, each.values.swapaxes(-1, -2)) if each.values.ndim > 1 else ():
                    for relation in (rows[..., :-1] / rows[..., 1:], rows[..., :-1] - rows[..., 1:]):
                        sizes = np.abs(relation[np.isfinite(relation)])
                        starts = np.searchsorted(table, sizes * (1 - _TOLERANCE))
                        for start in np.unique(starts[table[starts] <= sizes * (1 + _TOLERANCE)]):
                            seen[start : np.searchsorted(table, table[start] * (1 + _TOLERANCE), "right")] = True
        found = np.zeros(wanted.size, dtype=bool)
        found[order] = seen[:-1]
        return np.logical_or(*(found.reshape(wanted.shape) & informative(wanted)))

    def knows(self, number: float) -> bool:
        """Whether the golden computes with a constant, perhaps inverted or folded with log2(e)."""
        bases = abs(number) * np.array([1, math.log(2), 1 / math.log(2)])
        forms = np.array([bases, 1 / bases, 1 - bases, np.sqrt(bases)])
        return bool(np.isclose(np.abs(forms).reshape(-1, 1), [1.0, *map(abs, self._goldens)], 1e-7, 0).any())

    @cached_property
    def _factors(self) -> list[float]:
        numbers = {2.0, *(abs(each) for each in self._numbers if 1e-4 < abs(each) < 1e6)}
        bases = {number * base for number in (1.0, *numbers) for base in (1.0, math.log2(math.e), math.log(2))}
        return [1.0, *sorted((bases | {1 / each for each in bases}) - {1.0})]
