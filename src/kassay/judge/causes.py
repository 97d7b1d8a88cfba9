"""Put a failed run down to its cause, by running it again with one thing changed."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kassay.devices.team import Team
from kassay.guests import triton_owner
from kassay.judge.arguments import is_plain, tensors_of
from kassay.judge.calls import Conditions, Run
from kassay.judge.oracle import Oracle
from kassay.results import Finding, SourceLine, Verdict


@dataclass(frozen=True)
class Inquiry:
    """These runs come after the golden's, so they only ever explain a failure. None of them can excuse it."""

    rerun: Callable[[Conditions], Run]
    oracle: Oracle
    first: Run
    team: Team

    def explain(self, run: Run) -> list[Finding]:
        """The findings for a run that failed. It is the first, or else the first passed."""
        findings = self.oracle.judge(run)
        faults = [finding for finding in findings if finding.verdict.exit_code()]
        if all(fault.verdict is Verdict.UNCHECKED or fault.kind == "changed-input" for fault in faults):
            return findings
        if (late := run.conditions.late_rank) is not None and not run.faults:
            race = (
                f"The op is wrong if rank {late} starts late, so the ranks use each other's memory without waiting. "
                f"Put a barrier between one rank's write and another's read."
            )
            return [replace(_because("rank-race", race, faults), verdict=Verdict.UNSAFE)]
        if run is not self.first and not self._passes(self.first.conditions):
            return [_because("later-call", "The op is right at first, and wrong on a later call like it.", faults)]
        if self._passes(run.conditions):
            return [
                _because(
                    "unrepeatable", "The same call is right on some runs only: suspect a race, or kept state.", faults
                )
            ]
        if run.conditions.engine.poisoned_loads:
            return [self._masked_lanes(run, faults)]
        if run.conditions.engine.reverse_order and not run.faults:
            lines = tuple(sorted(run.session.signals))
            order = (
                f"The op is right only if its programs run in the order of their ids, which a GPU does not promise. "
                f"They see each other's progress at {_listed(lines)}.\nIn another order:"
            )
            return [replace(_because("program-order", order, faults, lines, joint=" "), verdict=Verdict.UNSAFE)]
        cause = self._tuning(run, faults) or self._config(run, faults) or self._uninitialised(run, faults)
        return findings if cause is None else [cause]

    def _passes(self, conditions: Conditions) -> bool:
        return self.oracle.accepts(self.rerun(conditions))

    def _passes_with(self, run: Run, **options: object) -> bool:
        return self._passes(replace(run.conditions, engine=replace(run.conditions.engine, **options)))  # type: ignore[arg-type]

    def _config(self, run: Run, faults: list[Finding]) -> Finding | None:
        index = run.conditions.engine.config_index
        others = (other for other in range(config_count(run)) if other != index)
        if not any(self._passes_with(run, config_index=other, tuning_runs=False) for other in others):
            return None
        tuned = {line: each[index % len(each)] for line, each in run.session.tuned.items() if len(each) > 1}
        chosen = " and ".join(f"{config} at {line}" for line, config in tuned.items())
        cause = f"The op is right with some autotune configs only. It fails when the tuner picks {chosen}."
        return _because("autotune-config", cause, faults, (*faults[0].suspects, *tuned))

    def _masked_lanes(self, run: Run, faults: list[Finding]) -> Finding:
        loads = run.conditions.engine.poisoned_loads
        lines = culprits(loads, lambda some: not self._passes_with(run, poisoned_loads=some))
        message = (
            f"The result depends on the masked-off lanes of the load at {_listed(lines)}, which has no `other`. "
            f"NVIDIA GPUs happen to give zeros there, but Triton does not promise it and Ascend does not. "
            f"Add other=0.\nWith poison in those lanes: {faults[0].message}"
        )
        is_forgiven = (guest := triton_owner()) is None or guest.zeroes_masked_lanes
        verdict = Verdict.FRAGILE if is_forgiven else Verdict.WRONG
        return replace(faults[0], kind="masked-lanes", verdict=verdict, message=message, suspects=lines)

    def _tuning(self, run: Run, faults: list[Finding]) -> Finding | None:
        if not run.session.tuned or not self._passes_with(run, tuning_runs=False):
            return None
        lines = tuple(run.session.tuned)
        cause = (
            f"The autotuner at {_listed(lines)} launches the kernel several times on the first call, and the results "
            f"pile up in a tensor that the kernel updates. Without those launches the op is right. Name that "
            f"argument in reset_to_zero or restore_value."
        )
        return _because("autotune-reruns", cause, faults, lines)

    def _uninitialised(self, run: Run, faults: list[Finding]) -> Finding | None:
        if not run.allocations:
            return None

        def poisoning(lines: frozenset[SourceLine]) -> Run:
            return self.rerun(replace(run.conditions, poisoned_allocations=lines))

        zeroed = poisoning(frozenset())
        cured = self.oracle.accepts(zeroed)

        def differs(other: Run) -> bool:
            return not self.oracle.accepts(other) if cured else self.team.any(_far_apart(zeroed, other))

        if not differs(run) or differs(poisoning(frozenset())):
            return None
        lines = culprits(run.allocations, lambda some: differs(poisoning(some)))
        cause = (
            f"The result depends on uninitialised memory: {_listed(lines)} allocates a tensor, and part of it is "
            f"never written, or is read before it is written. "
        )
        cause += "It is right only where that memory happens to hold zeros." if cured else "Zeroing it is not enough."
        suspects = (*lines, *run.output_stores) if cured else (*run.output_stores[:1], *lines, *run.output_stores)
        return _because("uninitialised", f"{cause}\nWith poison in that memory:", faults, suspects, joint=" ")


def config_count(run: Run) -> int:
    return max(map(len, run.session.tuned.values()), default=1)


def _because(
    kind: str, cause: str, faults: list[Finding], lines: Sequence[SourceLine] = (), joint: str = "\n"
) -> Finding:
    worst = max(faults, key=lambda fault: fault.verdict.gravity)
    suspects = tuple(dict.fromkeys((*lines, *worst.suspects)))
    return replace(worst, kind=kind, message=cause + joint + worst.message, suspects=suspects)


def _listed(lines: Sequence[SourceLine]) -> str:
    return " and ".join(map(str, lines))


def culprits(lines: Collection[SourceLine], spoils: Callable[[frozenset[SourceLine]], bool]) -> tuple[SourceLine, ...]:
    """By halving, the lines that spoil the result, given that all of them together do."""
    ordered = sorted(lines)
    if len(ordered) == 1:
        return tuple(ordered)
    halves = ordered[: len(ordered) // 2], ordered[len(ordered) // 2 :]
    found = tuple(line for half in halves if spoils(frozenset(half)) for line in culprits(half, spoils))
    return found or tuple(ordered)


def _far_apart(first: Run, second: Run) -> bool:
    """Whether two runs differ by more than the order of atomics could explain."""
    if first.faults or second.faults:
        return bool(first.faults) != bool(second.faults)
    ours, theirs = tensors_of(first.tensors), tensors_of(second.tensors)
    return any(_differ(ours[path], theirs[path]) for path in ours.keys() & theirs.keys())


def _differ(first: Tensor, second: Tensor) -> bool:
    if first.shape != second.shape or not (first.numel() and is_plain(first)) or first.is_complex():
        return first.shape != second.shape
    first, second = first.double(), second.double()
    slack = 0.02 * float(first.nan_to_num(0, 0, 0).abs().max())
    return not bool(torch.isclose(first, second, rtol=0, atol=slack, equal_nan=True).all())
