"""Run one case in every way that could show a fault, and decide."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from kassay.engine.session import EngineOptions
from kassay.errors import CaseFailed
from kassay.judge.arguments import Snapshot, stored_bytes
from kassay.judge.calls import Conditions, Run, prepare
from kassay.judge.cases import INAPPLICABLE, Case, Outcome, Variation
from kassay.judge.causes import Inquiry, config_count
from kassay.judge.excuses import excuses
from kassay.judge.gradients import require_gradients
from kassay.judge.inputs import make_inputs, vary
from kassay.judge.memory import TOO_LARGE, GoldenBudget, shortage_for_inputs
from kassay.judge.oracle import Golden, Oracle
from kassay.judge.relaunch import Relaunch
from kassay.judge.rig import Rig, seed_generators
from kassay.judge.saving import save_failure
from kassay.judge.stages import GOLDEN
from kassay.results import Finding, Verdict
from kassay.tracing.poison import poisoned
from operator_api import OperatorCase

_REHEARSED_ELEMENTS = range(2**16, 2**27)
"""Smaller inputs seldom grow past the memory. On larger ones the op's own run is worth most: offsets overflow there."""
_POISONED_INPUT_BYTES = 2**26
_GOLDEN_OPS = 10_000
"""A golden that loops in Python would take minutes on the longest generated cases."""
_REPEATS_ON_HARDWARE = 4
_CONFIGS_OF_GENERATED_CASES = 4
_LATENESS_SECONDS = (0.05, 1.0)


@dataclass(frozen=True, kw_only=True)
class Trial:
    rig: Rig
    case: OperatorCase
    seed: int
    variation: Variation | None = None
    """Set for a generated case, whose `case` already has its sizes."""
    declared: Outcome | None = None
    """For a generated case, what came of the declared case that it is made from."""
    save_to: Path | None = None
    """A file for the inputs and both outputs, should it fail."""

    def run(self) -> Outcome:
        own = shortage_for_inputs(self.rig.operator, Case.of(self.case).elements, self.rig.device.free_bytes())
        for shortage in self.rig.team.pool(filter(None, [own])):
            return Outcome(declined=shortage.message) if self.variation else Outcome(findings=(shortage,))
        try:
            self._rehearse_golden()
            values = self.draw()
            if values is None:
                return Outcome(declined=INAPPLICABLE)
            if self.variation is not None and not self._golden_takes(values):
                return Outcome(declined="the golden gives NaN or infinities")
            outcome = self._excusing_defaults(values)
        except CaseFailed as failure:
            if self.variation is not None:
                return Outcome(declined=failure.finding.message)
            return Outcome(findings=(failure.finding,))
        if self.variation is not None and outcome.verdict in (Verdict.ERROR, Verdict.UNCHECKED):
            return Outcome(declined=outcome.faults[0].message)
        return outcome

    def _rehearse_golden(self) -> None:
        """Raise if the golden needs too much memory. It has other values than the op, which may not find its answer."""
        if self.variation or self.rig.team.size > 1 or Case.of(self.case).elements not in _REHEARSED_ELEMENTS:
            return
        values = self.draw(2)
        assert values is not None
        try:
            with prepare(self.rig, self.case, values, self._conditions(exact=False), self.seed) as call:
                golden = Golden(call, call.values, with_gradients=self.compares_gradients)
                with self.rig.stage(GOLDEN), GoldenBudget(self.rig.device.free_bytes()):
                    golden.run()
        except CaseFailed as failure:
            if failure.finding.kind == TOO_LARGE:  # Any other failure is reported in its turn.
                raise

    def draw(self, number: int = 0) -> Snapshot | None:
        """The inputs, or None if the variation applies to none of them."""
        rig = self.rig
        seed_generators(self.rig.device, self.seed + number)
        with rig.stage("input_factory" if rig.operator.input_factory else "Making the inputs"):
            inputs = make_inputs(rig.operator, self.case, rig.runtime)
        # A factory's torch.empty is fresh memory too, but to poison a huge storage would touch all its pages.
        if rig.operator.input_factory and rig.team.all(stored_bytes(inputs) <= _POISONED_INPUT_BYTES):
            seed_generators(self.rig.device, self.seed + number)
            with rig.stage("input_factory"), poisoned(0):
                inputs = make_inputs(rig.operator, self.case, rig.runtime)
        if self.variation is not None and rig.team.size > 1:
            # A factory may have given every rank the same input, and then the new values must be the same too.
            seed_generators(
                rig.device, rig.team.gather(self.seed + number)[0 if rig.operator.input_factory else rig.team.rank]
            )
        varied = vary(rig.operator, inputs, self.variation or Variation())
        if rig.team.any(varied is None) or varied is None:
            return None
        values = Snapshot(varied)
        if rig.operator.gradients:  # On a copy, where every tensor is a leaf and is ours to change.
            require_gradients(varied := values.copy())
            values = Snapshot(varied)
        return values

    def oracle(self, values: Snapshot) -> Oracle:
        """A judge for runs that only explain a failure."""
        with prepare(self.rig, self.case, values, self._conditions(exact=True), self.seed) as call:
            planned = call.values
            changed = call.launch().changed
            return Oracle(Golden(call, planned, with_gradients=self.compares_gradients), changed)

    def _golden_takes(self, values: Snapshot) -> bool:
        most = max(_GOLDEN_OPS, 4 * self.declared.golden_ops if self.declared else 0)
        with prepare(self.rig, self.case, values, self._conditions(exact=False), self.seed) as call:
            survey = Golden(call, call.values, with_gradients=self.compares_gradients).survey(most)
        return self.rig.team.all(survey.finite) or not (self.declared is None or self.declared.finite)

    @property
    def compares_gradients(self) -> bool:
        """Where values tie or are zero, a maximum or a norm has many right gradients."""
        return self.rig.operator.gradients and (
            self.variation is None or self.variation.values not in ("tied", "zeros")
        )

    def _conditions(self, *, exact: bool) -> Conditions:
        # Tuning compiles every config, which for a chain of tuned kernels is too dear on each generated case.
        tuning = self.declared is None or self.declared.tuned_kernels <= 1
        engine = EngineOptions(target=self.rig.device.target, tf32=not exact, exact_scalars=exact, tuning_runs=tuning)
        return Conditions(engine=engine, expands_upstream=(self.variation or Variation()).layout == "expanded")

    def _excusing_defaults(self, values: Snapshot) -> Outcome:
        """Accuracy that Triton gives up unasked, to TF32 dots and float32 arguments, is a note and not a fault."""
        if self.declared is not None and self.declared.excused:
            return self._attempt(values, self._conditions(exact=True))
        outcome = self._attempt(values, self._conditions(exact=False))
        by_chance = any(finding.kind in ("unrepeatable", "later-call", "stale-result") for finding in outcome.findings)
        if not outcome.excuses or outcome.verdict not in (Verdict.WRONG, Verdict.FRAGILE) or by_chance:
            return outcome
        exact = self._attempt(values, self._conditions(exact=True))
        if exact.faults or exact.verdict is outcome.verdict:
            return exact if exact.verdict is Verdict.WRONG else outcome
        return replace(exact, findings=(*exact.findings, *outcome.excuses), excused=True)

    def _run(self, values: Snapshot, conditions: Conditions) -> Run:
        with prepare(self.rig, self.case, values, conditions, self.seed) as call:
            return call.launch()

    def _further_conditions(self, first: Run) -> Iterator[Conditions]:
        plain = first.conditions
        configs = config_count(first)
        if self.variation is not None:  # Each config of each kernel is compiled again for new sizes.
            configs = min(configs, _CONFIGS_OF_GENERATED_CASES // max(len(first.session.tuned), 1))
        # Each config runs alone, since the tuner's launches of the others would fill in what it fails to write.
        tuned_first = bool(first.session.tuned) and plain.engine.tuning_runs
        for index in range(0 if tuned_first else 1, configs):
            yield replace(plain, engine=replace(plain.engine, config_index=index, tuning_runs=False))
        if first.session.signals:
            yield replace(plain, engine=replace(plain.engine, reverse_order=True))
        if not self.rig.device.emulated:
            yield from [plain] * _REPEATS_ON_HARDWARE

    def _with_late_ranks(self, values: Snapshot, conditions: Conditions) -> list[Run]:
        """Ranks that start together can get by without the barrier that their shared memory needs."""
        team = self.rig.team
        if team.size == 1 or self.rig.operator.shmem is None or self.variation is not None:
            return []
        started = time.monotonic()
        runs = [self._run(values, conditions)]
        lateness = min(_LATENESS_SECONDS[0] + max(team.gather(time.monotonic() - started)), _LATENESS_SECONDS[1])
        late = (replace(conditions, late_rank=rank, lateness_seconds=lateness) for rank in (0, team.size - 1))
        return runs + [self._run(values, each) for each in late]

    def _worth_poisoning(self, runs: list[Run]) -> list[Run]:
        """The runs to repeat with poison in masked-off lanes. A generated case does not look for a known fault."""
        if self.declared is not None:
            runs = [] if self.declared.verdict is Verdict.FRAGILE else runs[:1]
        return [run for run in runs if run.session.undefined_loads]

    def _attempt(self, values: Snapshot, conditions: Conditions) -> Outcome:
        """Every launch that can earn a pass is made before the golden runs."""
        first = self._run(values, conditions)
        if first.faults:
            self._save(values, first, None)
            return _outcome([first], list(first.faults))
        runs = [first, *(self._run(values, each) for each in self._further_conditions(first))]
        runs += self._with_late_ranks(values, conditions)
        masked = [self._run(values, each) for run in self._worth_poisoning(runs) for each in _poisoning_loads(run)]
        redrawn = self.draw(1) if self.variation is None else None

        with prepare(self.rig, self.case, values, replace(conditions, poison=1), self.seed) as call:
            planned = call.values
            runs.append(call.launch())
            relaunch = Relaunch(call, runs[-1], redrawn) if self.variation is None and not runs[-1].faults else None
            golden = Golden(call, planned, with_gradients=self.compares_gradients)
            oracle = Oracle(golden, {*first.changed, *(self.declared.changed if self.declared else ())})
            failed = next((run for run in runs if not oracle.accepts(run)), None)
            if relaunch is not None and failed is None:
                relaunch.consult_golden()

        later = []
        if relaunch is not None and failed is None:
            later = relaunch.judge(oracle, lambda new: self._run(new, conditions))
        failed = failed or next((run for run in masked if not oracle.accepts(run)), None)
        if failed is None or later:
            findings = oracle.judge(first) + later
        else:
            findings = Inquiry(lambda each: self._run(values, each), oracle, first, self.rig.team).explain(failed)
        outcome = _outcome(runs, findings)
        self._save(values, (failed or first) if outcome.verdict.gravity else None, oracle)
        not_checked = () if relaunch is None else tuple(relaunch.not_checked)
        has_margin = self.variation is not None and failed is not None
        surveys, changed = zip(*self.rig.team.gather((oracle.survey, outcome.changed)), strict=True)
        return replace(
            outcome,
            finite=all(survey.finite for survey in surveys),
            empty=all(survey.empty for survey in surveys),
            golden_ops=max(survey.ops for survey in surveys),
            changed=frozenset().union(*changed),
            marginal=self.rig.team.all(has_margin and all(map(oracle.is_marginal, (*runs, *masked)))),
            not_checked=not_checked,
        )

    def _save(self, values: Snapshot, failed: Run | None, oracle: Oracle | None) -> None:
        if self.save_to is None:
            return
        self.save_to.unlink(missing_ok=True)
        if failed is not None:
            inputs = values.copy()
            custom, golden = (None, None) if oracle is None else oracle.both_sides(failed)
            save_failure(
                self.save_to, {"args": inputs.args, "kwargs": inputs.kwargs, "custom": custom, "golden": golden}
            )


def _poisoning_loads(run: Run) -> Iterator[Conditions]:
    loads = frozenset(run.session.undefined_loads)
    for negative in (False, True):
        yield replace(
            run.conditions, engine=replace(run.conditions.engine, poisoned_loads=loads, negative_poison=negative)
        )


def _outcome(runs: list[Run], findings: list[Finding]) -> Outcome:
    sessions = [run.session for run in runs]
    notes = [finding for finding in sessions[0].findings if not finding.verdict.exit_code()]
    return Outcome(
        findings=(*findings, *notes),
        kernels=frozenset().union(*(session.kernels for session in sessions)),
        changed=frozenset(runs[0].changed),
        tuned_kernels=len(sessions[0].tuned),
        block_sizes=frozenset().union(*(session.block_sizes for session in sessions)),
        thresholds=frozenset().union(*(session.thresholds for session in sessions)),
        excuses=tuple(excuses(sessions)),
    )
