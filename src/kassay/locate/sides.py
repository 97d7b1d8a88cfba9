"""Run an operator's custom op or its golden whole in another arithmetic, on one case."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace

import numpy
import torch
from torch import Tensor

from kassay.engine.session import Session
from kassay.errors import CaseFailed
from kassay.judge.arguments import Allocator, Place, Snapshot, allocate, input_tensors, is_plain, tensors_of
from kassay.judge.calls import Call, Conditions, Run, prepare
from kassay.judge.gradients import gradients
from kassay.judge.outputs import as_tensor, leaves
from kassay.judge.rig import Rig, seed_generators
from kassay.judge.stages import CUSTOM_OP, GOLDEN
from kassay.locate.equivalence import Nudge, Observation
from kassay.locate.gaps import Values
from kassay.locate.observing import Observing
from kassay.locate.reading import ReadingMode
from kassay.tracing.modes import untraced
from kassay.tracing.shadows import has_shadow, round_into, shadow, shadow_storage
from operator_api import InputBundle, OperatorCase

_Effects = tuple[object, Mapping[Place, Tensor], Mapping[Place, Tensor], Collection[Place]]
"""The output, the gradients, the changed inputs, and those of them that may be only scratch space."""


@dataclass(frozen=True)
class Results:
    """One run's outputs, gradients and changed inputs, under the words that name them."""

    tensors: Mapping[str, Tensor]
    others: Mapping[str, str]
    scratch: frozenset[str]
    session: Session


@dataclass(frozen=True)
class Sides:
    rig: Rig
    case: OperatorCase
    values: Snapshot
    seed: int
    poison: int = 0
    """Two ops need different ones, or else they agree on what neither writes."""
    names: Mapping[Place, str] = field(default_factory=dict)
    """What the other side calls the inputs."""
    launch_seconds: float | None = None
    _nudged: dict[Nudge, Snapshot] = field(default_factory=dict, init=False)

    def custom_op(self, nudge: Nudge, mode: ReadingMode | None = None) -> Observation:
        return self._observe(nudge, mode or ReadingMode(nudge.constants), golden=False)

    def golden(self, nudge: Nudge, mode: ReadingMode | None = None) -> Observation:
        return self._observe(nudge, mode or ReadingMode(nudge.constants), golden=True)

    def launch(self, mode: Observing) -> Run:
        """One run of the custom op, with its results rounded to their declared dtypes."""
        with self._prepared(self.values, mode) as call:
            return call.launch()

    def results(self, mode: Observing, nudge: Nudge, *, golden: bool) -> Results:
        def name_of(place: Place) -> str:
            return self.names.get(place) or self.rig.name_of(place)

        if nudge.inputs and nudge not in self._nudged:
            self._nudged.clear()
            self._nudged[nudge] = _Nudged(self.values.copy(), nudge)
        with self._prepared(self._nudged[nudge] if nudge.inputs else self.values, mode) as call:
            output, found, changed, scratch = self._run_golden(call) if golden else self._run_op(call)
            results = dict(leaves(output))
            results |= {f"the gradient of {name_of(place)}": tensor for place, tensor in found.items()}
            results |= {f"the input {name_of(place)}": tensor for place, tensor in changed.items()}
            tensors = {name: tensor for name, leaf in results.items() if (tensor := as_tensor(leaf)) is not None}
            mode.see_results(tensors)
            with untraced():  # A clean-up may free or reuse their memory.
                tensors = {name: mode.kept(tensor) for name, tensor in tensors.items()}
        others = {name: repr(leaf) for name, leaf in results.items() if name not in tensors}
        return Results(tensors, others, frozenset(f"the input {name_of(place)}" for place in scratch), call.session)

    @contextmanager
    def _prepared(self, values: Snapshot, mode: Observing) -> Iterator[Call]:
        engine = replace(
            mode.engine,
            target=self.rig.device.target,
            tuning_runs=False,
            rewrite_launch=mode.rewrite_launch,
            recorder=mode.receive,
            launch_seconds=self.launch_seconds,
        )
        conditions = Conditions(engine=engine, poison=self.poison)
        with mode, prepare(self.rig, self.case, values, conditions, self.seed) as call:
            yield call

    def _observe(self, nudge: Nudge, mode: ReadingMode, *, golden: bool) -> Observation:
        results = self.results(mode, nudge, golden=golden)
        return Observation(
            values={name: _numbers(tensor) for name, tensor in results.tensors.items()},
            others=results.others,
            scratch=results.scratch,
            opaque=frozenset(mode.unwidened),
            tables=frozenset(mode.tables),
            thresholds=frozenset(mode.thresholds | results.session.thresholds),
            kernels=frozenset(results.session.kernels),
            tuned=any(len(configs) > 1 for configs in results.session.tuned.values()),
        )

    def _run_op(self, call: Call) -> _Effects:
        run, operator = call.launch(), self.rig.operator
        if run.faults:
            raise CaseFailed(run.faults[0], CUSTOM_OP)
        allowed = {place for place in run.changed if operator.is_among(place[0], operator.overwrites)}
        return run.output, run.gradients, run.changed, allowed | run.restored

    def _run_golden(self, call: Call) -> _Effects:
        operator, inputs = self.rig.operator, call.inputs
        hooked = call.run_hook("before_golden")
        before = Snapshot(inputs)
        seed_generators(self.rig.device, self.seed)
        with self.rig.stage(GOLDEN), torch.enable_grad() if operator.gradients else nullcontext():
            output = operator.golden(*inputs.args, **inputs.kwargs)
            found = gradients(output, inputs, self.seed) if operator.gradients else {}
        changed = before.differences(inputs)
        returned = {tensor.untyped_storage() for tensor in tensors_of(output).values() if is_plain(tensor)}
        restores_alone = hooked and call.plan is not None and call.plan.before_custom is None
        scratch = [place for place, each in changed.items() if restores_alone or each.untyped_storage() in returned]
        return output, found, changed, scratch


class _Nudged(Snapshot):
    """Inputs moved by less than their dtype may be able to hold, so that each copy gets its shadows too."""

    def __init__(self, inputs: InputBundle, nudge: Nudge) -> None:
        generator = numpy.random.default_rng(nudge.draw)
        self._shadows: dict[Place, Tensor] = {}
        with untraced():
            for place, tensor in input_tensors(inputs).items():
                if is_plain(tensor) and tensor.is_floating_point() and tensor.dtype.itemsize > 1 and tensor.numel():
                    values = shadow(stored := _stored(tensor))
                    # Whole numbers alone are most likely masks or positions, which the op may test for equality.
                    if bool((values.frac().abs() > 0).any()):
                        shifts = generator.uniform(-nudge.inputs, nudge.inputs, tuple(values.shape))
                        round_into(stored, values.mul_(torch.from_numpy(numpy.asarray(1 + shifts))))
                        self._shadows[place] = shadow_storage(tensor)
        super().__init__(inputs)

    def copy(self, allocator: Allocator = allocate) -> InputBundle:
        inputs = super().copy(allocator)
        tensors = input_tensors(inputs)
        with untraced():
            for place, values in self._shadows.items():
                shadow_storage(tensors[place]).copy_(values)
        return inputs


def _stored(tensor: Tensor) -> Tensor:
    """Without the repeats of a broadcast."""
    return tensor.detach()[tuple(slice(None) if stride else slice(1) for stride in tensor.stride())]


def _numbers(tensor: Tensor) -> Values:
    with untraced():
        if has_shadow(tensor.dtype):
            return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).numpy()
        return (tensor.view(torch.uint8) if tensor.is_floating_point() else tensor).to(torch.int64, copy=True).numpy()
