"""One run of a golden in float64, which follows where each value came from and may add noise to it."""

from collections.abc import Iterable
from enum import IntFlag, auto
from typing import Any

import torch
from torch import Tensor

from kassay.tracing.families import UPDATING, is_copy
from kassay.tracing.modes import Arguments, Keywords, tensors_in
from kassay.tracing.noise import Noise, significant_bits
from kassay.tracing.ops import CASTS, Op, Route
from kassay.tracing.shadows import forget, has_shadow, round_into, shadow
from kassay.tracing.ties import Holder, Kind, Leaner, Recorder, decision_of
from kassay.tracing.wide import Call, WideMode

_ORIGIN = "_kassay_origin"


class Origin(IntFlag):
    """What has gone into the values of a storage."""

    CONSTANT = 0
    INPUT = auto()
    """A float input."""
    COMPUTED = auto()
    """Arithmetic, and not only copying and choosing."""
    UNSEEN = auto()
    """Values from outside the run, such as a table made earlier or a result from NumPy."""


_FOREIGN = int(Origin.COMPUTED | Origin.UNSEEN)
_INPUT, _COMPUTED = int(Origin.INPUT), int(Origin.COMPUTED)


class GoldenRun(WideMode):
    """Leaves everything as it is until `begin`, so that the inputs are made as in a plain run."""

    def __init__(self, decider: Recorder | Holder | Leaner, noise: Noise | None = None) -> None:
        super().__init__()
        self._decider, self._noise = decider, noise
        self._begun = False
        self._token = object()
        self._origin = 0
        """That of the results of the current op."""
        self._exact = True
        self._before: Tensor | None = None

    def begin(self, inputs: Iterable[Tensor]) -> None:
        for tensor in inputs:
            forget(tensor)
            self._set_origin(tensor, _INPUT)
        self._begun = True

    def origin(self, tensor: Tensor) -> Origin:
        return Origin(self._origin_of(tensor))

    def handle(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        if not self._begun:
            return op.overload(*args, **kwargs)
        if op.route is Route.COLLECTIVE:
            self._prepare_collective(op, args)
        result = super().handle(op, args, kwargs)
        if op.route is Route.ALLOCATE and not op.in_place and result.layout is torch.strided:
            self._set_origin(result, Origin.UNSEEN)  # A kernel may write it.
        return result

    def evaluate(self, call: Call) -> Any:
        origin = 0
        for tensor in call.floats:
            origin |= self._origin_of(tensor)
        self._exact, self._before = is_copy(call), None
        self._origin = origin if self._exact else origin | _COMPUTED
        if (decision := decision_of(call)) is not None:
            kind, position = decision
            self._exact = kind is not Kind.GATE or self._exact
            if kind in (Kind.STEP, Kind.QUOTIENT, Kind.COMPARISON):
                self._origin &= ~_INPUT
            if origin & _COMPUTED or kind is Kind.RANKING:
                return self._decider.decide(call, kind, position)
        elif self._noise is not None and not self._exact:
            if call.op.name in UPDATING:
                self._before = call.args[0].clone()
            if origin & _INPUT:
                call = self._noise.disturb_operands(call)
        return call.run()

    def settle(self, call: Call, values: Tensor, dtype: torch.dtype) -> None:
        noise = self._noise
        if noise is None or dtype.itemsize < 2:
            return
        if self._exact:
            # A cast matters only if it is to fewer bits than the values have had so far.
            kept = noise.precision.between_ops if self._origin & _INPUT else 24
            if call.op.name in CASTS and significant_bits(dtype) < kept:
                noise.disturb_inexact(values, dtype)
            return
        unchanged = None if self._before is None else values == self._before
        if self._origin & _INPUT:
            noise.disturb_result(call, values, dtype)
        else:
            noise.disturb_inexact(values, dtype)
        if unchanged is not None and self._before is not None:
            values.copy_(torch.where(unchanged, self._before, values))

    def produced(self, call: Call, tensor: Tensor) -> None:
        self._set_origin(tensor, self._origin)

    def _prepare_collective(self, op: Op, args: Arguments) -> None:
        """A collective can bring any of its tensors into any other, and a reduction may add in any order."""
        tensors = [tensor for tensor in tensors_in(args) if has_shadow(tensor.dtype)]
        origin = _COMPUTED  # What the other ranks have done is unknown.
        for tensor in tensors:
            origin |= self._origin_of(tensor)
        for tensor in tensors:
            self._set_origin(tensor, origin)
            if self._noise is not None and origin & _INPUT and "reduce" in op.name:
                self._noise.disturb_terms(values := shadow(tensor))
                round_into(tensor, values)

    def _origin_of(self, tensor: Tensor) -> int:
        token, origin = getattr(tensor.untyped_storage(), _ORIGIN, (None, 0))
        return origin if token is self._token else _FOREIGN

    def _set_origin(self, tensor: Tensor, origin: int) -> None:
        setattr(tensor.untyped_storage(), _ORIGIN, (self._token, origin))
