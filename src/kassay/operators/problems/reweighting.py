"""Give other values to the weights that start as one constant, such as a norm's ones, in two models alike.

The values go in while a constructor runs, so that what it derives from them follows. They depend on a weight's size
and constant, and on its name only where both models have the same names, so the weights need not be paired.
"""

import itertools
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.nn import Module
from torch.nn.modules import module as modules

from kassay.operators.problems.weights import is_draw, is_whole, made_by, sources_of, tensors_of
from kassay.tracing.modes import Arguments, Keywords, OpMode, untraced
from kassay.tracing.ops import Op

Constructor = Callable[[], Module]
_Constant = tuple[int, str]
"""The number of elements, and their one value to the digits that every dtype keeps."""
_STATISTICS = ("running_mean", "running_var")
_LEAST_CHANGE, _MOST_CHANGE = 0.1, 0.5


@dataclass(frozen=True)
class _Write:
    step: int
    constant: _Constant | None
    sources: frozenset[UntypedStorage | None]
    """All other memory that it came from. None stands for a random draw."""


@dataclass(frozen=True)
class _Slot:
    """Memory that a constructor fills with constants, which it takes from no weight."""

    name: str
    """Empty if the model keeps only what is derived from it."""
    is_weight: bool
    steps: Mapping[_Constant, int] = field(compare=False)
    """The last op that gave it each of its constants, the latest last."""

    @property
    def constant(self) -> _Constant:
        return next(reversed(list(self.steps)))


class _Filling(OpMode):
    """Numbers the ops that write, notes what each leaves, and puts `given` values in after some."""

    def __init__(self, given: Mapping[int, Tensor]) -> None:
        super().__init__()
        self._given, self._steps = given, itertools.count()
        self.writes: dict[UntypedStorage, list[_Write]] = defaultdict(list)

    def handle(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        result = op.overload(*args, **kwargs)
        for tensor in [result] if op.name == "lift_fresh" else made_by(op, result):
            step, storage = next(self._steps), tensor.untyped_storage()
            read = {each.untyped_storage() for each in sources_of(op, args, kwargs)}
            earlier = (write.sources for each in read for write in self.writes[each][-1:])
            sources = frozenset({*read, *[None] * is_draw(op)}.union(*earlier) - {storage})
            self.writes[storage].append(_Write(step, None if None in sources else _constant(tensor), sources))
            if step in self._given and self._given[step].numel() == tensor.numel():
                tensor.detach().copy_(self._given[step].view(tensor.shape))
        return result


def _constant(tensor: Tensor) -> _Constant | None:
    with untraced():
        if not (tensor.is_floating_point() and tensor.numel() and is_whole(tensor)):
            return None
        least, most = map(float, tensor.float().aminmax())
    return (tensor.numel(), f"{least + 0.0:.2g}") if least == most and abs(least) < 1e6 else None


def _slots(construct: Constructor) -> list[_Slot]:
    """The hooks also see the weights of a layer that the constructor folds into another and drops."""
    weights: set[UntypedStorage] = set()

    def register(_: Module, name: str, tensor: Tensor | None) -> None:
        if tensor is not None and is_learned(name, tensor):
            weights.add(tensor.untyped_storage())

    with (
        modules.register_module_parameter_registration_hook(register),
        modules.register_module_buffer_registration_hook(register),
        _Filling({}) as filling,
    ):
        model = construct()
    names = {tensor.untyped_storage(): name for name, _, _, tensor in tensors_of(model)}
    slots = []
    for storage, writes in filling.writes.items():
        if storage in weights or storage in names:
            own = [each for each in writes if not each.sources & (weights | names.keys())]
            steps = {each.constant: each.step for each in own if each.constant is not None}
            if own and own[-1].constant is not None:
                in_order = dict(sorted(steps.items(), key=lambda pair: pair[1]))
                slots.append(_Slot(names.get(storage, ""), storage in weights, in_order))
    return slots


def is_learned(name: str, tensor: Tensor) -> bool:
    """Other tensors, such as a mask, are part of the formula."""
    if tensor.layout is not torch.strided or torch.nn.parameter.is_lazy(tensor):
        return False
    return name in _STATISTICS or (isinstance(tensor, torch.nn.Parameter) and tensor.requires_grad)


class Reweighting:
    """`overwritten` names the answer's weights that get the problem's values after its constructor."""

    def __init__(self, problem: Constructor, answer: Constructor, overwritten: Collection[str]) -> None:
        self._problem, self._answer = problem, answer
        theirs = [slot for slot in _slots(problem) if slot.is_weight]
        wanted = {slot.constant for slot in theirs}
        slots = [slot for slot in _slots(answer) if slot.name not in overwritten] if theirs else []
        self._ours = [(slot, each[-1]) for slot in slots if (each := [x for x in slot.steps if x in wanted])]
        if any(slot.is_weight and not wanted & slot.steps.keys() for slot in slots):
            # The answer may hold the others packed or scaled, where the new values cannot be put.
            wanted = {constant for _, constant in self._ours}
        self._theirs = [(slot, slot.constant) for slot in theirs if slot.constant in wanted]

    def problem(self) -> Module:
        return self._constructor(self._problem, self._theirs)()

    def answers(self) -> Iterator[Constructor]:
        """The likeliest first. Ones or zeros with no namesake may be a weight, or may stand in for an absent one."""
        named = {(slot.name, constant) for slot, constant in self._theirs if slot.name}
        doubtful = [each for each in self._ours if (each[0].name, each[1]) not in named]
        doubtful.sort(key=lambda each: each[0].is_weight)
        for count in range(len(doubtful) + 1):
            for left in itertools.combinations(doubtful, count):
                yield self._constructor(self._answer, [x for x in self._ours if not any(x is each for each in left)])

    def _constructor(self, construct: Constructor, slots: Collection[tuple[_Slot, _Constant]]) -> Constructor:
        given = {slot.steps[constant]: self._values(slot.name, constant) for slot, constant in slots}

        def reweighted() -> Module:
            with _Filling(given):
                return construct()

        return reweighted

    def _values(self, name: str, constant: _Constant) -> Tensor:
        """They keep the constant's sign, as a variance must."""
        ours, theirs = ({slot.name for slot, x in side if x == constant} for side in (self._ours, self._theirs))
        key = repr((constant, name if ours == theirs and "" not in ours else ""))
        with untraced():
            generator = torch.Generator().manual_seed(zlib.crc32(key.encode()))
            noise = torch.rand(constant[0], generator=generator, dtype=torch.float32, device="cpu") * 2 - 1
            change = noise.sign() * _LEAST_CHANGE + noise * (_MOST_CHANGE - _LEAST_CHANGE)
            return (value := float(constant[1])) + (value or 1.0) * change
