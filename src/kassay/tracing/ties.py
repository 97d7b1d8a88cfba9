"""The ops at which a rounding error can change a result by a whole step: comparisons, roundings and rankings.

The true run writes its decisions on a tape. A noisy run is held to them, so that its error stays smooth, and measures
how far each deciding value moves. A leaning run then pushes each deciding value that far, and so shows which outputs
hang on a near tie and what else they may rightly be.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor

from kassay.tracing.modes import tensors_in
from kassay.tracing.noise import FEW_ELEMENTS
from kassay.tracing.ops import CASTS
from kassay.tracing.wide import Call


class Kind(Enum):
    COMPARISON = auto()
    """Decided by the difference of two operands, which is exactly zero where both are the same value."""
    QUOTIENT = auto()
    STEP = auto()
    """Decided by one operand; the result is a code, no longer a rounded quantity."""
    GATE = auto()
    """Decided by one operand, which lets another through."""
    KINK = auto()
    """Continuous, but its gradient is a gate."""
    RANKING = auto()


# fmt: off
_DECISIONS: dict[str, tuple[Kind, int]] = {
    **dict.fromkeys(("gt", "ge", "lt", "le", "eq", "ne"), (Kind.COMPARISON, 0)),
    **dict.fromkeys(("round", "floor", "ceil", "trunc", "sign", "sgn", "signbit", "heaviside"), (Kind.STEP, 0)),
    **dict.fromkeys(("threshold_backward", "leaky_relu_backward", "hardtanh_backward"), (Kind.GATE, 1)),
    **dict.fromkeys(("argmax", "argmin", "max", "min", "topk", "sort"), (Kind.RANKING, 0)),
    "floor_divide": (Kind.QUOTIENT, 0), "bucketize": (Kind.STEP, 0), "histc": (Kind.STEP, 0),
    "searchsorted": (Kind.STEP, 1), "threshold": (Kind.KINK, 0), "hardshrink": (Kind.KINK, 0),
}
"""The kind of each op, and the position of the operand that decides."""
# fmt: on


def decision_of(call: Call) -> tuple[Kind, int] | None:
    name = call.op.name
    found = _DECISIONS.get(name)
    if name in CASTS and call.dtypes[0] is not torch.bool:
        dtype = call.dtypes[0]
        coarse = dtype.itemsize < 2 or not (dtype.is_floating_point or dtype.is_complex)
        found = (Kind.STEP, int(name == "copy")) if coarse else None
    elif name == "div" and call.kwargs.get("rounding_mode"):
        found = Kind.QUOTIENT, 0
    elif name == "relu" and call.floats and call.floats[0].requires_grad:
        found = Kind.KINK, 0
    if found is None or (found[0] is Kind.RANKING and torch.int64 not in call.dtypes):
        return None
    operand = call.args[found[1]]
    return found if isinstance(operand, Tensor) and operand.dtype is torch.float64 and operand.numel() else None


@dataclass(eq=False)
class Decision:
    """One op's deciding values in the true run, and what the noisy runs did to them."""

    name: str
    values: Tensor
    sizes: Tensor
    """The magnitudes that the errors of `values` are relative to."""
    moved: Tensor
    """The farthest that each has moved."""
    indices: Tensor | None = None
    """What a ranking chose."""
    dim: int | None = None
    """What it ranked along; None for all the elements."""

    def margins(self) -> Tensor:
        """How far rounding may move each value: as far as any in its row moved, or any at all in proportion."""
        moved = self.moved
        long_rows = moved.dim() and moved.shape[-1] >= FEW_ELEMENTS
        absolute = moved.amax(-1, keepdim=True) if long_rows else moved.max()
        proportion = (moved / self.sizes).nan_to_num_(0.0, 0.0).max()
        return torch.minimum(absolute, proportion * self.sizes).nan_to_num_(0.0).maximum(moved) * (moved > 0)

    def allows(self, indices: Tensor) -> Tensor:
        """Which of another ranking's indices are as right as the true ones. It may stop short along `dim`."""
        assert self.indices is not None
        values, margins, dim = self.values, self.margins(), self.dim
        if dim is None or not values.dim():
            values, margins, dim = values.flatten(), margins.flatten(), 0
        shape = [-1 if axis == dim % values.dim() else size for axis, size in enumerate(values.shape)]
        given = indices.reshape(shape)
        true = self.indices.reshape(shape).narrow(dim, 0, given.shape[dim])
        chosen = given.clamp(0, values.shape[dim] - 1)
        ours, theirs = values.gather(dim, true), values.gather(dim, chosen)
        tied = (ours == theirs) | ((ours - theirs).abs() <= margins.gather(dim, true) + margins.gather(dim, chosen))
        uses = torch.zeros_like(values, dtype=torch.int32).scatter_add_(dim, chosen, torch.ones_like(chosen).int())
        return ((given == true) | (tied & (given == chosen) & (uses.gather(dim, chosen) == 1))).reshape(indices.shape)


class Recorder:
    """Decides as the op does, and writes the tape."""

    def __init__(self) -> None:
        self.tape: list[Decision] = []

    def decide(self, call: Call, kind: Kind, position: int) -> Any:
        values = _deciding_values(call, kind, position).clone()
        sizes = call.args[0].abs().expand_as(values) if kind is Kind.COMPARISON else values.abs()
        decision = Decision(call.op.name, values, sizes, torch.zeros_like(values))
        self.tape.append(decision)
        result = call.run()
        if kind is Kind.RANKING and not call.kwargs.get("stable"):
            decision.indices, decision.dim = tensors_in(result)[-1].clone(), _ranked_dim(call)
        return result


class _Replayer:
    def __init__(self, tape: list[Decision]) -> None:
        self._tape: Iterator[Decision] = iter(tape)

    def decide(self, call: Call, kind: Kind, position: int) -> Any:
        values, decision = _deciding_values(call, kind, position), next(self._tape, None)
        if decision is None or decision.name != call.op.name or decision.values.shape != values.shape:
            self._tape = iter(())  # This run has taken another path.
            return call.run()
        if (changed := self.change(call, kind, values, decision)) is None:
            return call.run()
        if kind is Kind.RANKING:
            indices = tensors_in(call.with_argument(0, changed).run())[-1].clone()
            result = call.run()
            tensors_in(result)[-1].copy_(indices)
            return result
        if position in call.op.in_place:
            changed = call.args[position].copy_(changed)
        call = call.with_argument(position, changed)
        if kind in (Kind.COMPARISON, Kind.QUOTIENT):
            neutral = 0.0 if kind is Kind.COMPARISON else 1.0
            call = call.with_argument(1, changed.new_tensor(neutral) if torch.is_tensor(call.args[1]) else neutral)
        return call.run()

    def change(self, call: Call, kind: Kind, values: Tensor, decision: Decision) -> Tensor | None:
        """The values to decide by, or None to leave them."""
        raise NotImplementedError


class Holder(_Replayer):
    """Decides as the true run did."""

    def change(self, call: Call, kind: Kind, values: Tensor, decision: Decision) -> Tensor | None:
        torch.maximum(decision.moved, (values - decision.values).abs_().nan_to_num_(0.0, 0.0), out=decision.moved)
        return None if kind is Kind.KINK else decision.values


class Leaner(_Replayer):
    """Pushes the deciding values up in run 0, down in 1, away from zero in 2, towards it in 3, and then at random."""

    def __init__(self, tape: list[Decision], run: int) -> None:
        super().__init__(tape)
        self._run = run
        self._random = random.Random(run)

    def change(self, call: Call, kind: Kind, values: Tensor, decision: Decision) -> Tensor | None:
        margins = decision.margins()
        if kind is Kind.RANKING and not call.kwargs.get("stable"):
            margins += values.abs().nan_to_num_(0.0, 0.0) * 2.0**-40 + 2.0**-1000  # An exact tie may go either way.
        if self._run >= 4 or (kind is Kind.RANKING and self._run >= 2):
            generator = torch.Generator().manual_seed(self._random.getrandbits(63))
            margins *= (torch.randint(2, values.shape, generator=generator) * 2 - 1).to(values)
        elif kind is Kind.RANKING:
            margins *= self._demotions(call, values)
        else:
            margins *= (-1.0) ** self._run * (values.sign() if self._run >= 2 else 1.0)
        if kind is Kind.KINK:
            edge = 0.0 if call.op.name == "relu" else call.args[1] if len(call.args) > 1 else 0.5
            margins *= (values.abs() - abs(edge)).abs() <= margins.abs()
        if call.op.name not in CASTS:
            return values + margins
        # No right kernel lets a code that is in range wrap around.
        limits = (torch.finfo if call.dtypes[0].is_floating_point else torch.iinfo)(call.dtypes[0])
        true = decision.values
        return (values + margins).clamp_(true.clamp(max=float(limits.min)), true.clamp(min=float(limits.max)))

    def _demotions(self, call: Call, values: Tensor) -> Tensor:
        """Push back every other place in the ranking, so that each pair of neighbours can swap in one of two runs."""
        name, args, dim = call.op.name, call.args, _ranked_dim(call)
        ranked, dim = (values.flatten(), 0) if dim is None or not values.dim() else (values, dim)
        if name == "topk":
            places, descending = args[1], args[3] if len(args) > 3 else True
        elif name == "sort":
            places, descending = ranked.shape[dim], args[2] if len(args) > 2 else call.kwargs.get("descending", False)
        else:
            places, descending = 1, name.endswith("max")
        if places == 1:
            chosen = (ranked.argmax if descending else ranked.argmin)(dim, keepdim=True)
        else:
            chosen = ranked.topk(places, dim, largest=descending).indices
        demoted = chosen.movedim(dim, 0)[self._run :: 2].movedim(0, dim)
        return torch.zeros_like(ranked).scatter_(dim, demoted, -2.0 if descending else 2.0).view(values.shape)


def _deciding_values(call: Call, kind: Kind, position: int) -> Tensor:
    if kind is Kind.COMPARISON:
        left, right = call.args[:2]
        difference = left - (right.double() if isinstance(right, Tensor) else float(right))
        return difference.masked_fill_(left == right, 0.0)  # Equal infinities have no difference.
    return call.args[0] / call.args[1] if kind is Kind.QUOTIENT else call.args[position]


def _ranked_dim(call: Call) -> int | None:
    position = 2 if call.op.name == "topk" else 1
    default = -1 if call.op.name in ("topk", "sort") else None
    return call.args[position] if len(call.args) > position else call.kwargs.get("dim", default)
