"""What the golden does to one set of inputs, and how a run of the op measures up to it."""

import math
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from kassay.engine.session import EngineOptions
from kassay.errors import CaseFailed
from kassay.judge.arguments import Place, Snapshot, View, bits, identical, input_tensors, is_plain, tensors_of
from kassay.judge.calls import Call, Run
from kassay.judge.compare import compare
from kassay.judge.gradients import gradients
from kassay.judge.memory import TOO_LARGE
from kassay.judge.outputs import ROOT
from kassay.judge.reference import Mark, measure
from kassay.judge.rig import seed_generators
from kassay.judge.stages import GOLDEN
from kassay.judge.yardstick import LIMIT, MOST_SLACK
from kassay.results import Finding, Verdict
from kassay.tracing.modes import Arguments, Keywords, OpMode
from kassay.tracing.ops import Op
from kassay.tracing.wide import is_wide
from operator_api import InputBundle


@dataclass(frozen=True)
class Survey:
    """The outline of the golden's result, without its values."""

    finite: bool
    empty: bool
    ops: int
    """How many torch ops it ran."""
    changed: frozenset[Place]
    returned: frozenset[Place]
    """The inputs that are among its outputs, or that an output is a view of."""


class _Counter(OpMode):
    def __init__(self, most: float) -> None:
        super().__init__()
        self.count, self._most = 0, most

    def handle(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        self.count += 1
        if self.count > self._most:
            message = f"the golden takes over {self._most:,} torch ops"
            raise CaseFailed(Finding(kind=TOO_LARGE, verdict=Verdict.UNCHECKED, message=message), GOLDEN)
        return op.overload(*args, **kwargs)


class Golden:
    """The golden, ready to be called any number of times on copies of `values`, while `call` lasts."""

    def __init__(self, call: Call, values: Snapshot, *, with_gradients: bool) -> None:
        self.call = call
        self.with_gradients = with_gradients
        call.refill(values)
        self.values = (Snapshot(call.inputs) if call.run_hook("before_golden") else values).compacted()

    def survey(self, most_ops: float = math.inf) -> Survey:
        with self.call.rig.stage(GOLDEN), _Counter(most_ops) as counter:
            inputs, output, found = self.run()
        changed = self.values.differences(inputs)
        results = [tensor for tensor in tensors_of((output, found, changed)).values() if is_plain(tensor)]
        storages = {tensor.untyped_storage() for tensor in tensors_of(output).values() if is_plain(tensor)}
        return Survey(
            finite=all(bool(tensor.double().isfinite().all()) for tensor in results if tensor.is_floating_point()),
            empty=bool(results) and not any(tensor.numel() for tensor in results),
            ops=counter.count,
            changed=frozenset(changed),
            returned=frozenset(place for place, tensor in changed.items() if tensor.untyped_storage() in storages),
        )

    def run(self, mark: Mark = lambda _: None) -> tuple[InputBundle, Any, dict[Place, Tensor]]:
        rig, plan = self.call.rig, self.call.plan
        if plan is not None and plan.before_golden is not None:  # It may also set up state besides the inputs.
            plan.before_golden()
        inputs = self.values.copy()
        seed_generators(rig.device, self.call.seed)
        mark(list(input_tensors(inputs).values()))
        recording = torch.enable_grad() if self.with_gradients else nullcontext()
        arithmetic = "wide" if rig.device.emulated and is_wide() else "native"  # A golden may launch kernels too.
        with (
            rig.device.watch(EngineOptions(arithmetic=arithmetic, target=rig.device.target, tuning_runs=False)),
            recording,
        ):
            output = rig.operator.golden(*inputs.args, **inputs.kwargs)
            seed, expand = self.call.seed, self.call.conditions.expands_upstream
            return inputs, output, gradients(output, inputs, seed, mark, expand=expand) if self.with_gradients else {}


class _Results(dict[str, object]):
    """The output together with gradients and updated inputs, each under the words that name it."""

    def reworded(self, finding: Finding) -> Finding:
        heat = finding.heat_map and replace(finding.heat_map, name=self._named(finding.heat_map.name))
        return replace(
            finding, message=self._named(finding.message), subject=self._named(finding.subject), heat_map=heat
        )

    def _named(self, message: str) -> str:
        for name in self:
            message = message.replace(f"{ROOT}[{name!r}]", name)
        return message


class Oracle:
    """Make one only after the runs that it is to judge, so that the op cannot find the answer in memory."""

    def __init__(self, golden: Golden, changed_by_op: Collection[Place]) -> None:
        self._rig, self._values, self._with_gradients = golden.call.rig, golden.values, golden.with_gradients
        self.survey = golden.survey()
        plan = golden.call.plan
        golden_alone_restores = plan is not None and plan.before_golden is not None and plan.before_custom is None
        # What the golden writes to an input is a result, unless there is a sign that it only needed the room.
        self._updated = [
            place
            for place in input_tensors(golden.call.inputs)
            if place in self.survey.changed
            and (place in changed_by_op or not (place in self.survey.returned or golden_alone_restores))
        ]

        def run_golden(mark: Mark) -> object:
            inputs, output, found = golden.run(mark)
            return self._results(output, found, input_tensors(inputs))

        # Hardware cannot be told to give up TF32, so there the yardstick takes it on.
        tf32 = not (golden.call.conditions.engine.tf32 or self._rig.device.emulated)
        with self._rig.stage(GOLDEN):
            self._reference = measure(run_golden, tf32=tf32)
        # As after a gather to one rank, the others may have no result.
        self._abstains = self._rig.team.any(self._reference.native is not None) and self._reference.native is None
        self._judged: list[tuple[Run, list[Finding]]] = []

    def judge(self, run: Run) -> list[Finding]:
        """The faults of a run, and notes on it."""
        if run.faults:
            return list(run.faults)
        return self._rig.team.pool(
            [] if self._abstains and run.output is None and not run.changed else self._judge(run)
        )

    def _judge(self, run: Run) -> list[Finding]:
        for earlier, findings in self._judged:
            if identical(earlier.tensors, run.tensors):
                return findings
        findings = self._changed_inputs(run) + self._compare(run)
        self._judged.append((run, findings))
        return findings

    def accepts(self, run: Run) -> bool:
        return not any(finding.verdict.exit_code() for finding in self.judge(run))

    def yardsticks(self, run: Run) -> float | None:
        """The largest error of any result, or None if none is measured in yardsticks."""
        figures = compare(self.both_sides(run)[0], self._reference).figures
        errors = [error for each in figures for error in (each.rms_yardsticks, each.worst_yardsticks)]
        return max((error for error in errors if error is not None), default=None)

    def is_marginal(self, run: Run) -> bool:
        """Whether every result's RMS error is within the limit, and no element's is far past it."""
        if run.faults:
            return False
        figures = compare(self.both_sides(run)[0], self._reference, tolerance=self._rig.tolerance).figures
        return all(
            not each.wrong_elements
            if each.rms_yardsticks is None or each.worst_yardsticks is None
            else each.rms_yardsticks <= LIMIT and each.worst_yardsticks <= MOST_SLACK
            for each in figures
        )

    def both_sides(self, run: Run) -> tuple[object, object]:
        """The op's results and the golden's, in one form."""
        if run.faults:
            return None, self._reference.native
        unchanged = input_tensors(self._values.copy()) if set(self._updated) - run.changed.keys() else {}
        return self._results(run.output, run.gradients, {**unchanged, **run.changed}), self._reference.native

    def _compare(self, run: Run) -> list[Finding]:
        missed = [place for place in self._updated if place not in run.changed]
        results, _ = self.both_sides(run)
        findings = list(compare(results, self._reference, tolerance=self._rig.tolerance).findings)
        if isinstance(results, _Results):
            findings = [results.reworded(finding) for finding in findings]
        if self.survey.empty:
            return [finding for finding in findings if finding.verdict is not Verdict.UNCHECKED]
        if missed and any(finding.verdict is Verdict.WRONG for finding in findings):
            message = (
                f"The golden updates its input {', '.join(map(self._rig.name_of, missed))}, and the op does not. "
                f"If the golden only uses it as scratch space, let the golden work on a clone."
            )
            return [Finding(kind="input-not-updated", verdict=Verdict.WRONG, message=message)]
        return findings

    def _results(self, output: Any, found: Any, inputs: dict[Place, Tensor]) -> object:
        name_of = self._rig.name_of
        extras = {f"The gradient of {name_of(place)}": found[place] for place in found if self._with_gradients}
        extras |= {f"The input {name_of(place)}": inputs[place] for place in self._updated}
        return _Results({ROOT: output, **extras}) if extras else output

    def _changed_inputs(self, run: Run) -> list[Finding]:
        operator = self._rig.operator
        unexpected = run.changed.keys() - self._updated - run.restored
        if not unexpected:
            return []
        before = input_tensors(self._values.copy())
        allowed = [place for place in before if operator.is_among(place[0], operator.overwrites)]
        shared = {before[place].untyped_storage() for place in allowed if is_plain(before[place])}
        places = [
            place for place in run.changed if place in unexpected and before[place].untyped_storage() not in shared
        ]
        if not places:
            return []
        changes = (f"{self._rig.name_of(place)} ({_change(before[place], run.changed[place])})" for place in places)
        keys = [name if (name := operator.name_of(key)).isidentifier() else key for key, _ in places]
        message = (
            f"The op changes its input {' and '.join(changes)}, and the golden does not. "
            f"If it is meant to, declare OVERWRITES = {tuple(dict.fromkeys((*operator.overwrites, *keys)))!r}."
        )
        stores = tuple(dict.fromkeys(line for place in places for line in run.input_stores[place]))
        return [Finding(kind="changed-input", verdict=Verdict.WRONG, message=message, suspects=stores)]


def _change(before: Tensor, after: Tensor) -> str:
    if (before.shape, before.dtype) != (after.shape, after.dtype):
        return f"now {View.of(after).dtype} of shape {tuple(after.shape)}"
    count = int((bits(before.contiguous()) != bits(after.contiguous())).any(-1).sum())
    return f"{count} of {before.numel()} elements" if count else "its strides"
