"""Time one case on one rank: rounds of one call of each side, on new values."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import torch

from kassay.devices.clock import Clock, ProfilerFailed
from kassay.devices.laps import Lap
from kassay.engine.session import EngineOptions
from kassay.errors import CaseFailed
from kassay.judge.arguments import Snapshot, bits, input_tensors, is_plain, map_inputs, tensors_of
from kassay.judge.calls import Call, Conditions, prepare
from kassay.judge.cases import Outcome
from kassay.judge.relaunch import KEPT_RESULTS
from kassay.judge.rig import seed_generators
from kassay.judge.stages import CUSTOM_OP, GOLDEN
from kassay.judge.trial import Trial
from kassay.timing.audit import Audit, Effects
from kassay.timing.figures import Metric, Side
from kassay.timing.protocol import Batch, Closing, Round, Setup, TimingOptions
from kassay.timing.tampering import Threads, Timers
from operator_api import InputBundle

_STAGES = {Side.CUSTOM: CUSTOM_OP, Side.GOLDEN: GOLDEN, Side.COMPILED: "The golden under torch.compile"}
_FIRST_DRAW = 2
"""The check has used the draws before it."""


def forward_only(trial: Trial) -> Trial:
    return replace(trial, rig=replace(trial.rig, operator=replace(trial.rig.operator, gradients=False)))


@contextmanager
def timing(
    trial: Trial, checked: Outcome, options: TimingOptions, clock: Clock, timers: Timers
) -> Iterator["TimedCase"]:
    """`checked` is what the check made of this case. The block raises `CaseFailed` if the op fails in it."""
    skipped = ["the time of the backward pass"] * trial.rig.operator.gradients
    trial, exact = forward_only(trial), checked.excused
    values = trial.draw(_FIRST_DRAW)
    assert values is not None
    engine = EngineOptions(checks=False, target=trial.rig.device.target, tf32=not exact, exact_scalars=exact)
    with prepare(trial.rig, trial.case, values, Conditions(engine=engine), trial.seed) as call:
        follows_inputs = not any(note.startswith(KEPT_RESULTS) for note in checked.not_checked)
        yield TimedCase(trial, call, options, clock, timers, follows_inputs=follows_inputs, skipped=skipped)


class TimedCase:
    def __init__(
        self,
        trial: Trial,
        call: Call,
        options: TimingOptions,
        clock: Clock,
        timers: Timers,
        *,
        follows_inputs: bool,
        skipped: Sequence[str],
    ) -> None:
        self._trial, self._call, self._rig, self._clock, self._timers = trial, call, call.rig, clock, timers
        self._first = self._latest = call.values
        self._redraws = follows_inputs and not self._rig.team.any(call.plan_changes_inputs)
        self._draws = itertools.count(_FIRST_DRAW + 1)
        self._cold = clock.memory is not None and options.cache == "cold"
        self._audit = Audit(call)
        outputs = tensors_of(call.plan and call.plan.outputs).values()
        self._outputs = InputBundle(tuple(tensor for tensor in outputs if is_plain(tensor)))
        self._outputs_as_planned = Snapshot(self._outputs)
        self._written_bytes: int | None = None
        self._profiler_trouble = ""
        self._functions: dict[Side, Callable[[], Any]] = {
            Side.GOLDEN: lambda: self._rig.operator.golden(*call.inputs.args, **call.inputs.kwargs),
            Side.CUSTOM: call.invoke,
        }
        if options.baseline == "compile" and (reason := self._add_compiled()):
            skipped = [*skipped, f"the torch.compile baseline ({reason})"]
        sources = {Metric.WALL: clock.wall_source, Metric.EVENT: clock.event_source, Metric.KERNEL: clock.kernel_source}
        self.setup = Setup(
            sides=tuple(self._functions),
            sources={metric: source for metric, source in sources.items() if source},
            emulated=self._rig.device.emulated,
            cache="uncontrolled" if clock.memory is None else options.cache,
            memory=clock.memory,
            not_checked=tuple(skipped),
        )

    def rounds(self, orders: Sequence[Sequence[Side]], profile: bool) -> Batch:
        rounds, fresh, background = [], 0, 0
        for order in orders:
            laps, is_fresh = self._round(order, profile=profile)
            rounds.append(laps)
            fresh, background = fresh + is_fresh, background + self._left_a_thread
            while self._audit.in_doubt:
                self._round(order, profile=False)
            if profile and self._rig.team.any(self._profiler_trouble):
                break
        self._require_timers()
        return Batch(
            rounds=tuple(rounds),
            fresh=fresh,
            background=background,
            megahertz=self._clock.megahertz(),
            profiler_trouble=self._profiler_trouble,
        )

    def closing(self) -> Closing:
        inputs = {
            bits(each).data_ptr(): bits(each).nbytes
            for each in input_tensors(self._call.inputs).values()
            if is_plain(each)
        }
        return Closing(
            findings=tuple(self._audit.findings),
            input_bytes=sum(inputs.values()),
            written_bytes=self._written_bytes or 0,
        )

    def _require_timers(self) -> None:
        for finding in self._rig.team.pool(self._timers.findings()):
            raise CaseFailed(finding, CUSTOM_OP)

    def _round(self, order: Sequence[Side], *, profile: bool) -> tuple[Round, bool]:
        values, is_fresh = self._next_values()
        laps, kept = {}, {}
        for side in order:
            if not is_fresh:  # Or else a launch that does nothing would find the right result still in place.
                self._outputs_as_planned.write_to(self._outputs)
            laps[side], kept[side] = self._time(side, values, profile=profile)
        self._audit.see(values, _effects(kept[Side.CUSTOM]), _effects(kept[Side.GOLDEN]))
        return laps, is_fresh

    def _next_values(self) -> tuple[Snapshot, bool]:
        call, team = self._call, self._rig.team
        drawn = self._trial.draw(next(self._draws)) if self._redraws else None
        values = drawn if team.all(drawn is not None and drawn.fits(self._first)) and drawn else self._first
        if call.plan is None:
            # Libraries keep what they derive from a tensor of lengths for as long as they are given the same object.
            moved = values.differences(call.inputs)
            call.inputs = map_inputs(
                call.inputs, lambda place, each: each.data if place in moved and not each.is_floating_point() else each
            )
        call.refill(values)
        # Either hook may put earlier values back, and both sides must get the same.
        if [hook for hook in ("before_golden", "before_custom") if call.run_hook(hook)]:
            values = Snapshot(call.inputs)
        is_fresh = team.any(self._latest.differences(call.inputs))
        self._latest = values
        return values, is_fresh

    def _time(self, side: Side, values: Snapshot, *, profile: bool) -> tuple[Lap, Snapshot]:
        """All but the call itself is the same for every side. The result is kept where `gc` finds no tensor."""
        call, rig = self._call, self._rig
        call.refill(values)
        before = (
            Snapshot(call.inputs)
            if call.run_hook("before_custom" if side is Side.CUSTOM else "before_golden")
            else values
        )
        seed_generators(rig.device, call.seed)
        with rig.stage(_STAGES[side]):
            threads = Threads()
            if self._cold:
                self._clock.flush()
            rig.device.synchronize()
            rig.team.barrier()
            output, lap = self._profile(side) if profile else self._clock.time(self._functions[side])
            threads.note_return()
            kept = Snapshot(InputBundle((output, before.differences(call.inputs))))
        if side is Side.CUSTOM:
            self._left_a_thread = threads.were_at_work(lap.wall_us or 0.0)
            if self._written_bytes is None:
                self._written_bytes = self._bytes_written(output)
            # The op may have caught the engine's exception.
            for fault in rig.team.pool(each for each in call.session.findings if each.verdict.exit_code()):
                raise CaseFailed(fault, CUSTOM_OP)
        return lap, kept

    def _profile(self, side: Side) -> tuple[Any, Lap]:
        """The call is made once even if the profiler fails, since the other ranks make it."""
        once = cache(self._functions[side])
        try:
            return self._clock.profile(once)
        except ProfilerFailed as failure:
            self._profiler_trouble = str(failure)
        return self._clock.time(once)

    def _bytes_written(self, output: Any) -> int:
        """By the first call, for certain. A view of an input costs nothing, and a broadcast little."""
        if self._call.plan is not None:
            pairs = zip(self._outputs.args, self._outputs_as_planned.copy().args, strict=True)
            alike = (pair for pair in pairs if pair[0].shape == pair[1].shape)
            return max(
                (int((bits(now) != bits(then)).any(-1).sum()) * now.element_size() for now, then in alike), default=0
            )
        inputs = {each.untyped_storage() for each in input_tensors(self._call.inputs).values() if is_plain(each)}
        plain = (each for each in tensors_of(output).values() if is_plain(each))
        sizes = {each.untyped_storage(): min(bits(each).nbytes, each.untyped_storage().nbytes()) for each in plain}
        return sum(size for storage, size in sizes.items() if storage not in inputs)

    def _add_compiled(self) -> str:
        """Why there can be no such baseline, if there cannot."""
        if self._rig.device.emulated:
            return "it needs hardware"
        try:
            with self._rig.stage(_STAGES[Side.COMPILED]):
                torch.compiler.reset()  # After a few shapes Dynamo stops compiling a function, and runs it eagerly.
                compiled, call = torch.compile(self._rig.operator.golden, dynamic=False), self._call
            self._functions[Side.COMPILED] = lambda: compiled(*call.inputs.args, **call.inputs.kwargs)
            _, kept = self._time(Side.COMPILED, self._first, profile=False)
            reason = "" if self._audit.accepts(self._first, _effects(kept)) else "its result is not the golden's"
        except CaseFailed as failure:
            reason = failure.finding.message.splitlines()[0][:200]
        if reason:
            self._functions.pop(Side.COMPILED, None)
        return reason


def _effects(kept: Snapshot) -> Effects:
    output, changed = kept.copy().args
    return output, changed
