"""Make a problem's model and an answer's into two functions of their inputs alone."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import Module

from kassay.operators.problems.problem import Doubt, Setting, note
from kassay.operators.problems.weights import Built, Sharing, tensors_of
from kassay.results import Finding, Verdict
from kassay.tracing.modes import Arguments, Keywords, OpMode, tensors_in
from kassay.tracing.ops import Op

_MOST_WAYS = 128
_SURELY_SAME = 1e-6
_TRIAL_SEED = 1
_NORMS = nn.modules.batchnorm._NormBase


@dataclass(frozen=True, kw_only=True)
class Models:
    golden: Callable[..., Any]
    answer: Callable[..., Any]
    notes: Sequence[Finding]
    not_checked: Sequence[str]
    doubts: Sequence[Doubt]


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
    (way, dropout), least = choices[0], math.inf
    for choice in choices if len(choices) > 1 else ():
        if (gap := _gap(tried(choice[0](), choice[1]), expected[choice[1]])) < least:
            (way, dropout), least = choice, gap
        if least <= _SURELY_SAME:
            break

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
    constant = [name for name, weight in built.weights.items() if not weight.draws]
    not_checked = [f"other values of the weights that start as constants ({_listed(constant)})"] * bool(constant)
    not_checked += ["the state that forward leaves, such as running statistics"] * bool(has_norms or carried)
    golden, custom = (_in_mode(each.to(setting.device), dropout, has_norms) for each in (built.model, way()))
    return Models(
        golden=_as_function(golden, carried),
        answer=_as_function(custom, carried),
        notes=[] if dropout else [note("dropout", "Dropout is switched off in both models, since it is random.")],
        not_checked=not_checked + ["dropout"] * (not dropout),
        doubts=doubts,
    )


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
