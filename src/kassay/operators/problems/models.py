"""Make a problem's model and an answer's into two functions of their inputs alone."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import Module

from kassay.operators.problems.problem import Doubt, Setting, note
from kassay.operators.problems.reweighting import Reweighting, is_learned
from kassay.operators.problems.weights import Built, Sharing, tensors_of
from kassay.results import Finding, Verdict
from kassay.tracing.modes import Arguments, Keywords, OpMode, tensors_in
from kassay.tracing.ops import Op

_MOST_WAYS = 128
_SURELY_SAME = 1e-6
_TRIAL_SEED = 1
_NORMS = nn.modules.batchnorm._NormBase
_Choice = TypeVar("_Choice")


@dataclass(frozen=True, kw_only=True)
class Models:
    golden: Callable[..., Any]
    answer: Callable[..., Any]
    notes: Sequence[Finding]
    not_checked: Sequence[str]
    doubts: Sequence[Doubt]
    reweighted: Callable[[], tuple[Callable[..., Any], Callable[..., Any]]] | None
    """Makes the golden and the answer with other values for the weights that start as constants."""


class _Dropouts(OpMode):
    seen = False

    def handle(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        self.seen |= op.name in ("native_dropout", "bernoulli", "rrelu_with_noise")
        return op.overload(*args, **kwargs)


def make_models(
    problem: Callable[[], Module], answer: Callable[[], Module], inputs: Callable[[], Sequence[Any]], setting: Setting
) -> Models:
    """`problem` and `answer` construct a model from the same seed each time. The answer runs here only to choose
    between several ways of giving it the weights, and then on inputs of their own."""
    built = Built(problem)
    has_norms = any(isinstance(module, _NORMS) and module.track_running_stats for module in built.model.modules())

    def tried(model: Module, dropout: bool) -> list[Tensor] | None:
        setting.reseed(_TRIAL_SEED)
        with suppress(Exception), torch.no_grad():  # The check itself will meet the exception again, and report it.
            return tensors_in(_in_mode(model.to(setting.device), dropout, has_norms)(*inputs()))
        return None

    probe, dropouts = problem().to(setting.device), _Dropouts()
    before = {name: (tensor, tensor._version) for name, _, _, tensor in tensors_of(probe)}
    with dropouts:
        expected = {True: tried(probe, True)}
    carried = {
        name: before[name][0].shape
        for name, module, _, tensor in tensors_of(probe)
        if name in before
        and not isinstance(module, _NORMS)
        and (tensor is not before[name][0] or tensor._version != before[name][1])
    }
    if dropouts.seen:
        expected = {False: tried(problem(), False), **expected}

    sharing = Sharing(built, answer)
    ways = list(itertools.islice(sharing.ways(), _MOST_WAYS + 1))
    choices = [(way, dropout) for dropout in expected for way in ways]
    (way, dropout), least = _closest(choices, lambda x: _gap(tried(sharing.build(x[0]), x[1]), expected[x[1]]))

    doubts = []
    if all(strays := sharing.strays()):
        ours, theirs = map(_listed, strays)
        words = f"The answer's weights {ours} have no counterpart among the problem's {theirs}, so they differ."
        doubts.append(Doubt((Verdict.WRONG,), f"{words} Give them the same shapes."))
    elif len(ways) > _MOST_WAYS and least > _SURELY_SAME:
        words = (
            f"The answer's weights can be paired with the problem's in over {_MOST_WAYS} ways, and not all were tried."
        )
        doubts.append(Doubt((Verdict.WRONG,), f"{words} Give them the same names."))

    def as_function(model: Module) -> Callable[..., Any]:
        return _as_function(_in_mode(model.to(setting.device), dropout, has_norms), carried)

    constant = {
        name: tensor
        for name, _, field, tensor in tensors_of(built.model)
        if is_learned(field, tensor) and not (name in built.weights and built.weights[name].draws)
    }
    varied: list[str] = []
    if constant:
        reweighting = Reweighting(problem, answer, sharing.overwritten(way))
        others = {name: tensor for name, _, _, tensor in tensors_of(reweighting.problem())}
        varied = [name for name, tensor in constant.items() if not torch.equal(tensor.cpu(), others[name].cpu())]

    def reweighted() -> tuple[Callable[..., Any], Callable[..., Any]]:
        golden, wanted = reweighting.problem(), tried(reweighting.problem(), dropout)
        answers = list(itertools.islice(reweighting.answers(), _MOST_WAYS))
        best, _ = _closest(answers, lambda each: _gap(tried(sharing.build(way, each, golden), dropout), wanted))
        custom = sharing.build(way, best, golden)
        return as_function(golden), as_function(custom)

    kept = [name for name in constant if name not in varied]
    not_checked = [f"other values of the weights that start as constants ({_listed(kept)})"] * bool(kept)
    not_checked += ["the state that forward leaves, such as running statistics"] * bool(has_norms or carried)
    custom = sharing.build(way)
    return Models(
        golden=as_function(built.model),
        answer=as_function(custom),
        reweighted=reweighted if varied else None,
        notes=[] if dropout else [note("dropout", "Dropout is switched off in both models, since it is random.")],
        not_checked=not_checked + ["dropout"] * (not dropout),
        doubts=doubts,
    )


def _closest(choices: Sequence[_Choice], gap: Callable[[_Choice], float]) -> tuple[_Choice, float]:
    """The only choice is not tried."""
    best, least = choices[0], math.inf
    for choice in choices if len(choices) > 1 else ():
        if (found := gap(choice)) < least:
            best, least = choice, found
        if least <= _SURELY_SAME:
            break
    return best, least


def _in_mode(model: Module, dropout: bool, has_norms: bool) -> Module:
    """KernelBench leaves models in training mode, where batch norm uses the batch's own statistics. That stays."""
    for module in () if dropout else model.modules():
        if not has_norms or isinstance(module, nn.modules.dropout._DropoutNd | nn.RNNBase | nn.MultiheadAttention):
            module.training = False
    return model


def _as_function(model: Module, carried: Mapping[str, torch.Size]) -> Callable[..., Any]:
    """Each call starts from the state that the problem's forward carries on, as it was made. Whatever else an
    answer keeps between calls stays, so that a cached result shows."""
    state = [
        (module, field, tensor.detach().clone())
        for name, module, field, tensor in tensors_of(model)
        if name in carried or (tensor.shape in carried.values() and not isinstance(tensor, nn.Parameter))
    ]

    @functools.wraps(model.forward)
    def call(*args: Any, **kwargs: Any) -> Any:
        for module, field, tensor in state:
            setattr(
                module, field, nn.Parameter(tensor.clone(), False) if field in module._parameters else tensor.clone()
            )
        with torch.no_grad():
            return model(*args, **kwargs)

    return call


def _gap(ours: Sequence[Tensor] | None, theirs: Sequence[Tensor] | None) -> float:
    if not ours or not theirs or [each.shape for each in ours] != [each.shape for each in theirs]:
        return math.inf
    first, second = (
        torch.cat([each.flatten().float() for each in side]).nan_to_num(0, 0, 0) for side in (ours, theirs)
    )
    return float((first - second).norm() / second.norm().clamp_min(1e-30))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
