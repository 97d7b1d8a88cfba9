"""Build an answer's model with the weights of the problem's model.

The values are put in as its constructor draws them, so that what it derives from them, such as a transposed copy,
follows. Weights pair up by name, and the rest by shape, which may leave several ways to pair them.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from kassay.tracing.modes import Arguments, Keywords, OpMode, tensors_in, untraced
from kassay.tracing.ops import Op, Route

Pairing = Mapping[str, str]
"""The problem's name for each of the answer's weights."""


@dataclass(frozen=True)
class _Draw:
    kind: object
    """Equal for draws from one distribution, of one shape."""
    values: Tensor


@dataclass(frozen=True)
class _Weight:
    tensor: Tensor
    draws: tuple[int, ...]
    """Those that it was made from."""


@dataclass(frozen=True)
class Way:
    """One way to give the answer the problem's weights."""

    pairing: Pairing
    as_drawn: bool
    """Whether a weight keeps what its constructor did to it, if it starts as the problem's does."""


class _Drawing(OpMode):
    def __init__(self, given: Mapping[int, Tensor]) -> None:
        super().__init__()
        self._given = given
        self.draws: list[_Draw] = []
        self.origins: dict[torch.UntypedStorage, tuple[int, ...]] = defaultdict(tuple)

    def handle(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        result = op.overload(*args, **kwargs)
        if not (made := made_by(op, result)):
            return result
        origins = {draw for each in sources_of(op, args, kwargs) for draw in self.origins[each.untyped_storage()]}
        if is_draw(op):
            if len(self.draws) in self._given:
                made[0].copy_(_shaped(self._given[len(self.draws)], made[0]))
            origins.add(len(self.draws))
            numbers = tuple(each for each in args if isinstance(each, int | float))
            self.draws.append(_Draw((op.name, numbers, _axes(made[0])), made[0].detach().clone()))
        for tensor in made:
            self.origins[tensor.untyped_storage()] = tuple(sorted(origins))
        return result


def made_by(op: Op, result: Any) -> list[Tensor]:
    """The tensors to which an op gave values."""
    made = [each for each in tensors_in(result) if each.layout is torch.strided]
    return [] if op.route in (Route.LAYOUT, Route.ALLOCATE) else made


def sources_of(op: Op, args: Arguments, kwargs: Keywords) -> list[Tensor]:
    """The tensors whose values can be in what an op leaves."""
    operands = [each for each in tensors_in((*args, *kwargs.values())) if each.layout is torch.strided]
    overwrites = is_draw(op) or op.name in ("copy", "fill", "zero") or op.name.endswith("_like")
    overwrites |= op.name.startswith("new_")
    return operands[1:] if overwrites and operands and (not op.in_place or is_whole(operands[0])) else operands


def is_draw(op: Op) -> bool:
    return torch.Tag.nondeterministic_seeded in op.overload.tags and op.route is Route.NATIVE


def is_whole(tensor: Tensor) -> bool:
    return tensor.nbytes == tensor.untyped_storage().nbytes()


class Built:
    """A model, and where its weights came from. They are its parameters, and any other tensor that is random."""

    def __init__(self, construct: Callable[[], Module], given: Mapping[int, Tensor] | None = None) -> None:
        with _Drawing(given or {}) as drawing:
            self.model = construct()
        self.draws = drawing.draws
        self.weights: dict[str, _Weight] = {}
        for name, _, _, tensor in tensors_of(self.model):
            draws = drawing.origins[tensor.untyped_storage()]
            if draws or isinstance(tensor, torch.nn.Parameter):
                self.weights[name] = _Weight(tensor, draws)


def tensors_of(model: Module) -> Iterator[tuple[str, Module, str, Tensor]]:
    """Each parameter, buffer and tensor attribute: its full name, its module, its name there, and itself."""
    for prefix, module in model.named_modules():
        for name, value in {**module._parameters, **module._buffers, **vars(module)}.items():
            if isinstance(value, Tensor) and value.layout is torch.strided and not torch.nn.parameter.is_lazy(value):
                yield f"{prefix}.{name}".lstrip("."), module, name, value


class Sharing:
    """The ways to give the answer that `construct` makes the weights of `problem`."""

    def __init__(self, problem: Built, construct: Callable[[], Module]) -> None:
        self._problem, self._construct = problem, construct
        self._answer = Built(construct)
        ours, theirs = self._answer.weights, problem.weights
        self._named = {name: name for name in ours.keys() & theirs.keys() if _size(ours[name]) == _size(theirs[name])}
        unpaired = [name for name in theirs if name not in self._named]
        seen = {ours[name].draws for name in self._named}
        self._groups: dict[int, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        twinned: list[str] = []
        for name, weight in ours.items():
            if name in self._named or (weight.draws and weight.draws in seen):  # It is derived from another.
                continue
            seen.add(weight.draws)
            if (twin := next((each for each in unpaired if _same_constant(weight, theirs[each])), None)) is not None:
                unpaired.remove(twin)
                twinned.append(name)
            else:
                # Of more zeros than the problem has, any may be the one that stands for a random weight.
                alike = [each for each in twinned if _same_constant(weight, ours[each])]
                twinned = [each for each in twinned if each not in alike]
                self._groups[_size(weight)][0].extend([*alike, name])
        for name in unpaired:
            self._groups[_size(theirs[name])][1].append(name)

    def pairings(self) -> Iterator[Pairing]:
        """The likeliest first."""

        def extended(pairing: Pairing, groups: Sequence[tuple[list[str], list[str]]]) -> Iterator[Pairing]:
            if not groups:
                yield pairing
                return
            (ours, theirs), *rest = groups
            if not (ours and theirs):
                yield from extended(pairing, rest)
                return
            for partner in sorted(theirs, key=lambda each: self._unlikeness(ours[0], each, pairing)):
                others = [each for each in theirs if each != partner]
                yield from extended({**pairing, ours[0]: partner}, [(ours[1:], others), *rest])
            if len(ours) > len(theirs):
                yield from extended(pairing, [(ours[1:], theirs), *rest])

        return extended(self._named, list(self._groups.values()))

    def ways(self) -> Iterator[Way]:
        for pairing in self.pairings():
            yield (way := Way(pairing, as_drawn=True))
            # A constructor may scale a weight, to fold a constant in or only to start from other values.
            weights = Built(self._construct, self._given(way)).weights
            kept = pairing.keys() - self.overwritten(way)
            if any(not _is_equal(self._problem.weights[pairing[name]].tensor, weights[name].tensor) for name in kept):
                yield Way(pairing, as_drawn=False)

    def overwritten(self, way: Way) -> set[str]:
        """The answer's weights that get the problem's values once its constructor has ended."""

        def starts_alike(ours: str, theirs: str) -> bool:
            is_random = self._answer.weights[ours].draws or self._problem.weights[theirs].draws
            return not is_random or self._is_drawn_alike(ours, theirs)

        return {name for name, partner in way.pairing.items() if not (way.as_drawn and starts_alike(name, partner))}

    def build(self, way: Way, construct: Callable[[], Module] | None = None, problem: Module | None = None) -> Module:
        """The answer anew. `construct` and `problem` stand in for the first ones, with other constants."""
        built = Built(construct or self._construct, self._given(way))
        theirs = {name: tensor for name, _, _, tensor in tensors_of(problem or self._problem.model)}
        with torch.no_grad():
            for name in sorted(self.overwritten(way)):
                tensor = built.weights[name].tensor
                tensor.copy_(_shaped(theirs[way.pairing[name]], tensor))
        return built.model

    def strays(self) -> tuple[list[str], list[str]]:
        """The random weights of the answer and of the problem that have no counterpart."""
        pairing, (ours, theirs) = next(self.pairings()), (self._answer, self._problem)
        copied = self._copied_draws(pairing)
        known = {*copied, *(draw for name in pairing for draw in ours.weights[name].draws)}
        used = {*copied.values(), *(draw for name in pairing.values() for draw in theirs.weights[name].draws)}
        return (
            [name for name, weight in ours.weights.items() if not known.issuperset(weight.draws)],
            [name for name, weight in theirs.weights.items() if not used.issuperset(weight.draws)],
        )

    def _unlikeness(self, ours: str, theirs: str, pairing: Pairing) -> tuple[bool, ...]:
        (owner, _, field), (other_owner, _, other_field) = ours.rpartition("."), theirs.rpartition(".")
        owners = {(one.rpartition(".")[0], other.rpartition(".")[0]) for one, other in pairing.items()}
        alike = self._is_drawn_alike(ours, theirs)
        return not alike, field != other_field, (owner, other_owner) not in owners

    def _is_drawn_alike(self, ours: str, theirs: str) -> bool:
        first, second = (
            [built.draws[draw].kind for draw in built.weights[name].draws]
            for built, name in ((self._answer, ours), (self._problem, theirs))
        )
        return bool(first) and first == second

    def _copied_draws(self, pairing: Pairing) -> dict[int, int]:
        """The problem's draw for each of the answer's that has one. Those of no pair go by their kind, in order."""
        ours, theirs, copied, taken = self._answer, self._problem, dict[int, int](), set[int]()
        for name, partner in pairing.items():
            taken.update(theirs.weights[partner].draws)
            if self._is_drawn_alike(name, partner):
                copied.update(zip(ours.weights[name].draws, theirs.weights[partner].draws, strict=True))
        paired = {draw for name in pairing for draw in ours.weights[name].draws}
        spare = sorted({draw for weight in theirs.weights.values() for draw in weight.draws} - taken)
        for draw in sorted({draw for weight in ours.weights.values() for draw in weight.draws} - paired):
            for match in itertools.islice(
                (each for each in spare if theirs.draws[each].kind == ours.draws[draw].kind), 1
            ):
                copied[draw] = match
            spare = [each for each in spare if each != copied.get(draw)]
        return copied

    def _given(self, way: Way) -> dict[int, Tensor]:
        pairing = way.pairing
        given = {draw: self._problem.draws[match].values for draw, match in self._copied_draws(pairing).items()}
        for name, partner in pairing.items():
            weight, values = self._answer.weights[name], self._problem.weights[partner].tensor
            is_one_draw = (
                len(weight.draws) == 1 and self._answer.draws[weight.draws[0]].values.numel() == values.numel()
            )
            if is_one_draw and not (way.as_drawn and self._is_drawn_alike(name, partner)):
                given[weight.draws[0]] = values.detach()
        return given


def _size(weight: _Weight) -> int:
    return weight.tensor.numel()


def _axes(tensor: Tensor) -> tuple[int, ...]:
    return tuple(size for size in tensor.shape if size != 1)


def _shaped(values: Tensor, like: Tensor) -> Tensor:
    is_transposed = len(_axes(like)) == 2 and _axes(values) == _axes(like)[::-1] != _axes(like)
    return (values.squeeze().T if is_transposed else values).reshape(like.shape)


def _is_equal(first: Tensor, second: Tensor) -> bool:
    with untraced():
        return first.numel() == second.numel() and torch.equal(_shaped(first, second).to(second), second)


def _same_constant(ours: _Weight, theirs: _Weight) -> bool:
    return not (ours.draws or theirs.draws) and _is_equal(theirs.tensor, ours.tensor)
