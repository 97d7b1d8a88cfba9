"""Run an operator's custom op or its golden whole on payloads, on one case."""

import torch
from torch import Tensor

from kassay.engine.session import EngineOptions
from kassay.errors import CaseFailed
from kassay.judge.arguments import Place
from kassay.judge.calls import Conditions, prepare
from kassay.judge.outputs import as_tensor, dtype_name, leaves
from kassay.locate.payloads import PayloadObservation
from kassay.locate.sides import Sides
from kassay.locate.usage import UsageMode
from kassay.numerics.fpsan.algebra import Algebra, Word
from kassay.numerics.fpsan.releases import Rules
from kassay.tracing.modes import untraced
from kassay.tracing.payload_tensors import LAYOUTS, payloads_of, words_of


def observe_payloads(sides: Sides, *, golden: bool, homomorphic_casts: bool) -> PayloadObservation:
    """The inputs are the case's own floats, whose payloads are as good as random. It raises `CaseFailed`."""

    def name_of(place: Place) -> str:
        return sides.names.get(place) or sides.rig.name_of(place)

    device, release = sides.rig.device, sides.rig.device.fpsan()
    assert release is not None
    rules = Rules(release, homomorphic_casts, extended=device.emulated)
    mode = UsageMode(rules)
    engine = EngineOptions(
        arithmetic="fpsan", fpsan=rules, target=device.target, tuning_runs=False, rewrite_launch=mode.see_launch
    )
    conditions = Conditions(engine=engine, poison=sides.poison)
    try:
        with mode, prepare(sides.rig, sides.case, sides.values, conditions, sides.seed) as call:
            output, found, changed, scratch = sides._run_golden(call) if golden else sides._run_op(call)
            results = dict(leaves(output))
            results |= {f"the gradient of {name_of(place)}": tensor for place, tensor in found.items()}
            results |= {f"the input {name_of(place)}": tensor for place, tensor in changed.items()}
            tensors = {name: tensor for name, leaf in results.items() if (tensor := as_tensor(leaf)) is not None}
            values = {name: _numbers(tensor, mode.algebra) for name, tensor in tensors.items()}
    except CaseFailed:
        if not mode.usage.formless:
            raise
        return PayloadObservation(rules=rules, usage=mode.usage)
    return PayloadObservation(
        rules=rules,
        usage=mode.usage,
        values=values,
        dtypes={name: dtype_name(x.dtype) for name, x in tensors.items() if x.is_floating_point() or x.is_complex()},
        others={name: repr(leaf) for name, leaf in results.items() if name not in tensors},
        scratch=frozenset(f"the input {name_of(place)}" for place in scratch),
    )


def _numbers(tensor: Tensor, algebra: Algebra) -> Word:
    with untraced():
        tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
        if tensor.dtype in LAYOUTS:
            return payloads_of(tensor, algebra).reshape(tensor.shape)
        return words_of(tensor if tensor.is_floating_point() else tensor.long()).reshape(tensor.shape).copy()
