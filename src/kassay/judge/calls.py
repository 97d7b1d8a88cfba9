"""One prepared call of the custom op: its own inputs, its resources, and what each launch did."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from kassay.engine.session import EngineOptions, Session
from kassay.errors import CaseFailed, OutOfStep, UsageError
from kassay.judge.arguments import PLAIN_TYPES, Place, Snapshot, allocate, is_plain, map_tensors, tensors_of
from kassay.judge.gradients import gradients
from kassay.judge.guards import GuardBands
from kassay.judge.rig import Rig, seed_generators
from kassay.judge.stages import CLEAN_UP, CUSTOM_OP
from kassay.results import Finding, SourceLine, Verdict
from kassay.tracing.poison import poisoned
from operator_api import LaunchPlan, OperatorCase, PrepareContext

_POOLED = (
    "tuned",
    "kernels",
    "tf32_dots",
    "scalar_differences",
    "signals",
    "undefined_loads",
    "block_sizes",
    "thresholds",
)


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """All that may differ between runs on the same inputs. A right op gives the same result under any."""

    engine: EngineOptions
    expands_upstream: bool = False
    poison: int = 0
    poisoned_allocations: frozenset[SourceLine] | None = None
    """None is all of them. The others get zeros."""
    late_rank: int | None = None
    """A rank that starts the op well after the others."""
    lateness_seconds: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Run:
    """What one launch did. Its tensors are copies, taken as soon as it returned."""

    conditions: Conditions
    session: Session
    allocations: frozenset[SourceLine]
    faults: tuple[Finding, ...] = ()
    """What makes its result not worth comparing."""
    output: Any = None
    gradients: Mapping[Place, Tensor] = field(default_factory=dict)
    changed: Mapping[Place, Tensor] = field(default_factory=dict)
    """The inputs that it changed, as it left them."""
    restored: frozenset[Place] = frozenset()
    """Those of them that `before_custom` puts back."""
    input_stores: Mapping[Place, tuple[SourceLine, ...]] = field(default_factory=dict)
    output_stores: tuple[SourceLine, ...] = ()
    """The kernels' lines that wrote to each changed input, and to the outputs."""

    @property
    def tensors(self) -> tuple[object, ...]:
        return self.output, dict(self.gradients), dict(self.changed)


@contextmanager
def prepare(rig: Rig, case: OperatorCase, values: Snapshot, conditions: Conditions, seed: int) -> Iterator["Call"]:
    """A call on a fresh copy of `values`. Its clean-up functions run when the block ends, however it ends."""
    deferred = ExitStack()
    with rig.device.watch(conditions.engine) as session:
        try:
            yield Call(rig, case, values, conditions, seed, session, deferred)
        except OutOfStep:  # A clean-up may hold a barrier, to which the other ranks would never come.
            raise
        except BaseException:
            with suppress(Exception):  # The first failure is the one to report.
                deferred.close()
            raise
        with rig.stage(CLEAN_UP):
            deferred.close()


class Call:
    def __init__(
        self,
        rig: Rig,
        case: OperatorCase,
        values: Snapshot,
        conditions: Conditions,
        seed: int,
        session: Session,
        deferred: ExitStack,
    ) -> None:
        self.rig, self.conditions, self.seed, self.session = rig, conditions, seed, session
        self._allocations: set[SourceLine] = set()
        self._guards = None if rig.device.emulated else GuardBands()
        self.inputs = values.copy(allocate if self._guards is None else self._guards.allocate)
        self.values = values
        """What the inputs hold, before either side's hook."""
        self.outputs_before_launch: Any = None
        self.plan = self._build_plan(case, deferred)
        self.plan_changes_inputs = self.plan is not None and bool(values.differences(self.inputs))
        if self.plan is not None:
            self.values = Snapshot(self.inputs)

    def refill(self, values: Snapshot) -> None:
        """Put `values` in the buffers that the op has already seen."""
        values.write_to(self.inputs)
        self.values = values

    def run_hook(self, name: str) -> bool:
        """Call the plan's `before_custom` or `before_golden`. False if there is none."""
        hook = getattr(self.plan, name, None)
        if self.plan is not None and self.rig.team.any(hook is not None):
            with self.rig.stage(name):
                if hook is not None:
                    hook()
        return hook is not None

    def launch(self, observer: Any = None) -> Run:
        """Launch the op once, inside the context manager `observer`."""
        try:
            effects = self._launch(observer or nullcontext())
            faults = []
        except CaseFailed as failure:
            effects, faults = {}, [failure.finding]
        # The engine's own record comes first, since the user's code may have caught its exception or raised another.
        team = self.rig.team
        seen = team.pool(finding for finding in self.session.findings if finding.verdict.exit_code())
        damage = [] if self._guards is None or faults else team.pool(self._guards.findings())
        if team.size > 1:
            self._pool_observations()
        return Run(
            conditions=self.conditions,
            session=self.session,
            allocations=frozenset(self._allocations),
            faults=tuple(seen or faults or damage),
            **effects,
        )

    def _pool_observations(self) -> None:
        """Further runs are chosen by what the engine saw, so every rank must have seen the same."""
        session = self.session
        notes = [finding for finding in session.findings if not finding.verdict.exit_code()]
        seen = self.rig.team.gather(({name: getattr(session, name) for name in _POOLED}, notes, self._allocations))
        session.tuned = {}
        for facts, notes, allocations in seen:
            for line, configs in facts["tuned"].items():
                session.tuned[line] = max(session.tuned.get(line, ()), configs, key=len)
            for name in _POOLED[1:]:
                getattr(session, name).update(facts[name])
            for note in notes:
                session.report(note)
            self._allocations |= allocations

    def _launch(self, observer: Any) -> dict[str, Any]:
        with self._fresh_memory():
            hooked = self.run_hook("before_custom")
        before = Snapshot(self.inputs) if hooked else self.values
        if self.plan is not None and self.outputs_before_launch is None:
            self.outputs_before_launch = _kept(self.plan.outputs)
        seed_generators(self.rig.device, self.seed)
        with_gradients = self.rig.operator.gradients
        with self.rig.stage(CUSTOM_OP), torch.enable_grad() if with_gradients else nullcontext():
            if self.conditions.late_rank == self.rig.team.rank:
                time.sleep(self.conditions.lateness_seconds)
            with self._fresh_memory(), observer:
                output = self.invoke()
            self.rig.device.synchronize()
            kept = _kept(output)
            with self._fresh_memory():
                expand = self.conditions.expands_upstream
                found = gradients(output, self.inputs, self.seed, expand=expand) if with_gradients else {}
        if self._guards is not None:
            with self.rig.team.together(CUSTOM_OP):
                self._refuse_strays(before)
        differences = before.differences(self.inputs)
        changed = {place: tensor.detach().clone() for place, tensor in differences.items()}
        restores = self.rig.team.any(changed) and self.run_hook("before_custom")
        restored = changed.keys() - before.differences(self.inputs) if restores else ()
        return {
            "output": kept,
            "gradients": _kept(found),
            "changed": changed,
            "restored": frozenset(restored),
            "input_stores": {place: self._stores(tensor) for place, tensor in differences.items()},
            "output_stores": self._stores((output, found)),
        }

    def _refuse_strays(self, before: Snapshot) -> None:
        if strays := before.strays(self.inputs):
            message = f"The op stores outside the view {self.rig.name_of(strays[0])}, into the rest of its storage."
            raise CaseFailed(Finding(kind="outside-view", verdict=Verdict.UNSAFE, message=message), CUSTOM_OP)

    def _stores(self, nested: object) -> tuple[SourceLine, ...]:
        addresses = [tensor.untyped_storage().data_ptr() for tensor in tensors_of(nested).values() if is_plain(tensor)]
        return tuple(sorted({line for address in addresses for line in self.session.stores.get(address, ())}))

    def invoke(self) -> Any:
        """Call the op and nothing else."""
        if self.plan is not None:
            self.plan.launch()
            return self.plan.outputs
        assert self.rig.operator.custom_op is not None
        return self.rig.operator.custom_op(*self.inputs.args, **self.inputs.kwargs)

    def _build_plan(self, case: OperatorCase, deferred: ExitStack) -> LaunchPlan | None:
        operator = self.rig.operator
        if operator.build_plan is None:
            return None
        context = PrepareContext(
            case=case,
            inputs=self.inputs,
            runtime=self.rig.runtime,
            _dtype=operator.dtype,
            _shmem=operator.shmem,
            _allocate_shared=self.rig.device.allocate_shared,
            _deferred=deferred,
        )
        seed_generators(self.rig.device, self.seed)
        with self.rig.stage("build_plan"), self._fresh_memory():
            plan = operator.build_plan(context)
        if not isinstance(plan, LaunchPlan):
            raise UsageError(f"build_plan must return a LaunchPlan(launch, outputs), not a {type(plan).__name__}.")
        if not callable(plan.launch):
            raise UsageError(f"A LaunchPlan's launch must be a function, not a {type(plan.launch).__name__}.")
        if plan.cleanup is not None:
            deferred.callback(plan.cleanup)
        return plan

    @contextmanager
    def _fresh_memory(self) -> Iterator[None]:
        guards = nullcontext() if self._guards is None else self._guards
        with guards, poisoned(self.conditions.poison, self.conditions.poisoned_allocations) as allocations:
            try:
                yield
            finally:
                self._allocations.update(allocations)


def _kept(output: Any) -> Any:
    """A subclass of Tensor is left as it is, for the comparison to refuse."""
    return map_tensors(output, lambda _, each: each.detach().clone() if type(each) in PLAIN_TYPES else each)
