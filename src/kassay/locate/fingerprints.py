"""Every value that the golden computed in float64. One so precise is a fingerprint, whatever its layout or tiling."""

import math
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch._decomp import decomposition_table

from kassay.locate.recording import LinedMode
from kassay.locate.tape import MOST_BYTES
from kassay.results import SourceLine
from kassay.tracing.families import SINGLE, is_copy
from kassay.tracing.modes import Arguments, Keywords, OpMode, tensors_in, untraced
from kassay.tracing.ops import Op, Route
from kassay.tracing.wide import Call

_TOLERANCE = 2e-10
"""Relative. With a million values in the pool, about one stranger in ten thousand then matches by chance."""
_SIMPLE_BITS = 16
_SAMPLE = 48
_BASIC = {*SINGLE, "neg", "exp", "log", "rsqrt", "tanh", "erf", "sin", "cos", "sum", "mm", "bmm", "pow", "cumsum"}

# What kernels compute on the way to an op that torch takes in one step.
_ON_THE_WAY: dict[str, Callable[..., object]] = {
    "sigmoid": lambda x: (1 + torch.exp(-x), 1 + torch.exp(x)),
    "tanh": lambda x: (torch.sigmoid(2 * x), torch.exp(2 * x) - 1),
    "rsqrt": lambda x: x.sqrt(),
    "sqrt": lambda x: x.rsqrt(),
    "mean": lambda x, dim=None, *_: x.sum(dim),
    "var": lambda x, dim=None, *_: (x - x.mean(dim, keepdim=True)).square().mean(dim),
    "var_mean": lambda x, dim=None, *_: (x - x.mean(dim, keepdim=True)).square().mean(dim),
    "_softmax": lambda x, dim, _: x.logsumexp(dim),
    "_log_softmax": lambda x, dim, _: (x.logsumexp(dim), x.softmax(dim)),
}


def informative(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Numbers of few digits match by chance, and so say nothing."""
    return np.isfinite(values) & (values.view(np.int64) & ((1 << 53 - _SIMPLE_BITS) - 1) != 0)


@dataclass(eq=False)
class Print:
    """One tensor that the golden computed."""

    line: SourceLine | None
    values: NDArray[np.float64]
    """Sorted magnitudes."""
    parents: list["Print"]
    found: bool = False
    """Whether the custom op had its values too."""


class FingerprintMode(LinedMode):
    def __init__(self) -> None:
        super().__init__()
        self.prints: list[Print] = []
        self.numbers: set[float] = set()
        """The Python numbers that the golden computed with."""
        self.size = 0
        self._makers: dict[torch.UntypedStorage, list[Print]] = {}

    def evaluate(self, call: Call) -> Any:
        with untraced():
            before = [each.clone() if each is call.args[0] and call.op.in_place else each for each in call.args]
        self._note_inputs(tensors_in(call.args))
        if not is_copy(call) and self.size <= MOST_BYTES:
            _Decomposing(self).look_inside(call.op, tuple(before), call.kwargs)
        result = super().evaluate(call)
        self.note(call.args, call.kwargs, result, copies=is_copy(call))
        return result

    def note(self, args: Arguments, kwargs: Keywords, result: Any, *, copies: bool) -> None:
        self.numbers.update(float(each) for each in (*args, *kwargs.values()) if type(each) in (int, float))
        with untraced():
            parents = [each for tensor in tensors_in(args) for each in self._makers.get(tensor.untyped_storage(), ())]
            for tensor in tensors_in(result):
                made = parents if copies else self._print(tensor, self.stack[0] if self.stack else None, parents)
                self._makers[tensor.untyped_storage()] = list(dict.fromkeys(made))

    def _note_inputs(self, tensors: Iterable[Tensor]) -> None:
        with untraced():
            for tensor in tensors:
                if (storage := tensor.untyped_storage()) not in self._makers and tensor.dtype is torch.float64:
                    self._makers[storage] = self._print(tensor.as_strided((storage.nbytes() // 8,), (1,), 0), None, [])

    def _print(self, tensor: Tensor, line: SourceLine | None, parents: list[Print]) -> list[Print]:
        self.size += 24 * tensor.numel()  # The values, their place in the pool, and their owner.
        if tensor.dtype is not torch.float64 or self.size > MOST_BYTES:
            return parents
        values = np.abs(tensor.detach().numpy()).ravel()
        self.prints.append(Print(line, np.unique(values[informative(values)]), parents))
        return self.prints[-1:]


class _Decomposing(OpMode):
    """Runs a compound op once more as basic ones, only for the values on the way."""

    def __init__(self, owner: FingerprintMode) -> None:
        super().__init__()
        self._owner, self._open = owner, set[Op]()

    def look_inside(self, op: Op, args: Arguments, kwargs: Keywords) -> None:
        if op in self._open or op.in_place or op.outs or op.route is not Route.COMPUTE:
            return
        self._open.add(op)
        # A decomposition may refuse arguments that the op itself takes. The golden then only has fewer fingerprints.
        with suppress(Exception), self:
            if op.name in _ON_THE_WAY:
                _ON_THE_WAY[op.name](*args)
            if op.name not in _BASIC and op.name not in _ON_THE_WAY.keys() - {"_softmax", "_log_softmax"}:
                decomposition_table.get(op.overload, tuple)(*args, **kwargs)
        self._open.discard(op)

    def handle(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        copies = is_copy(Call(op, args, kwargs, [], ()))
        if not copies:
            self.look_inside(op, args, kwargs)
        result = op.overload(*args, **kwargs)
        if op.route is Route.COMPUTE:
            self._owner.note(args, kwargs, result, copies=copies)
        return result


class Pool:
    def __init__(self, prints: list[Print], numbers: Collection[float]) -> None:
        """`numbers` are both sides' constants."""
        self.prints, self._numbers = prints, numbers
        values = np.concatenate([*(each.values for each in prints), [0.0, math.inf]])
        owners = np.repeat(np.arange(len(prints) + 1), [*(each.values.size for each in prints), 2])
        order = np.argsort(values, kind="stable")  # Of equal values, the first that was computed comes first.
        self._values, self._owners = values[order], owners[order]

    def owners(self, values: NDArray[np.float64]) -> NDArray[np.int64]:
        """For each of some informative values, the number of a print that has it, or -1."""
        sizes = np.abs(values)
        places = np.searchsorted(self._values, sizes * (1 - _TOLERANCE))
        return np.where(self._values[places] <= sizes * (1 + _TOLERANCE), self._owners[places], -1)

    def mark_found(self, values: NDArray[np.float64]) -> None:
        """`values` are all that the custom op had, sorted magnitudes."""
        for each in self.prints:
            sample = each.values[:: max(each.values.size // _SAMPLE, 1)]
            places = np.searchsorted(values, sample * (1 - _TOLERANCE)).clip(max=values.size - 1)
            each.found = not sample.size or np.isclose(values[places], sample, _TOLERANCE, 0).mean() > 0.9

    def has_scaled(self, values: NDArray[np.float64]) -> bool:
        """Whether these are the golden's values but for a constant factor, or their reciprocals."""
        sample = values[:: max(values.size // _SAMPLE, 1)]
        with np.errstate(all="ignore"):
            scaled = np.nan_to_num(np.vstack([np.outer(self._factors, sample), 1 / sample]), posinf=0.0)
        return sample.size > 1 and bool((((self.owners(scaled) >= 0) & (scaled != 0)).mean(axis=1) > 0.9).any())

    @cached_property
    def _factors(self) -> list[float]:
        numbers = {2.0, *(abs(each) for each in self._numbers if 1e-4 < abs(each) < 1e6)}
        bases = {number * base for number in (1.0, *numbers) for base in (1.0, math.log2(math.e), math.log(2))}
        return sorted((bases | {1 / each for each in bases}) - {1.0})
