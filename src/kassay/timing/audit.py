"""Check the result of every timed call.

The judge costs some fifteen runs of the golden, so it sees a few rounds only. In all others the op's result must be
about as near to the timed golden's as it was in a round that the judge accepted, or else the judge sees that round too.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor

from kassay.errors import CaseFailed
from kassay.judge.arguments import Place, Snapshot, identical
from kassay.judge.calls import Call, Run
from kassay.judge.expectations import is_code, numbers, same
from kassay.judge.oracle import Golden, Oracle
from kassay.judge.outputs import Mismatch, as_tensor, leaves, pair
from kassay.judge.stages import CUSTOM_OP
from kassay.judge.yardstick import LIMIT, rms
from kassay.results import Finding, Verdict
from kassay.tracing.modes import untraced

Effects = tuple[Any, Mapping[Place, Tensor]]
"""A call's output, and the inputs that it changed."""

_ALWAYS_JUDGED = {1, 16, 256}
_SLACK = 2.0
_NEAR_MISS = 3 * LIMIT


class Audit:
    def __init__(self, call: Call) -> None:
        self._call, self._team = call, call.rig.team
        self._calls = 0
        self._accepted: dict[object, float] = {}
        """The largest distance of each kind that the judge has accepted."""
        self.in_doubt = False
        """The last round was a near miss, and one more must tell whether that was chance."""
        self.findings: list[Finding] = []

    def see(self, values: Snapshot, custom: Effects, golden: Effects) -> None:
        """Raises `CaseFailed` if the op was wrong on `values`."""
        self._calls += 1
        with untraced():
            distances = dict(_distances(custom, golden))
        far = any(distance > _SLACK * self._accepted.get(key, 0.0) for key, distance in distances.items())
        if not (self.in_doubt or self._calls in _ALWAYS_JUDGED or self._team.any(far)):
            return
        run, oracle = self._put_to_judge(values, custom)
        faults = [each for each in oracle.judge(run) if each.verdict.exit_code()]
        if not faults:
            self.in_doubt = False
            for key, distance in distances.items():
                self._accepted[key] = max(self._accepted.get(key, 0.0), distance if distance < math.inf else 0.0)
            return
        fault = max(faults, key=lambda each: each.verdict.gravity)
        if self.in_doubt or not self._may_be_chance(values, run, oracle, fault):
            message = f"The op passed the check, but not on call {self._calls} of the timing.\n{fault.message}"
            kind = "timed-run" if fault.verdict is Verdict.WRONG else fault.kind
            raise CaseFailed(replace(fault, kind=kind, message=message), CUSTOM_OP)
        self.in_doubt = True

    def accepts(self, values: Snapshot, effects: Effects) -> bool:
        run, oracle = self._put_to_judge(values, effects)
        return oracle.accepts(run)

    def _put_to_judge(self, values: Snapshot, effects: Effects) -> tuple[Run, Oracle]:
        call, (output, changed) = self._call, effects
        run = Run(
            conditions=call.conditions,
            session=call.session,
            allocations=frozenset(),
            output=output,
            changed=changed,
            restored=frozenset(changed if call.plan is not None and call.plan.before_custom else ()),
            input_stores=dict.fromkeys(changed, ()),
        )
        return run, Oracle(Golden(call, values, with_gradients=False), changed)

    def _may_be_chance(self, values: Snapshot, run: Run, oracle: Oracle, fault: Finding) -> bool:
        """In hundreds of draws a right op will once pass its limit by a little, or meet one that cannot be judged."""
        if fault.verdict is Verdict.UNCHECKED:
            return True
        if fault.kind != "wrong-values" or self._team.any((oracle.yardsticks(run) or 0.0) > _NEAR_MISS):
            return False
        tensors = [tensor for _, leaf in leaves(run.tensors) if (tensor := as_tensor(leaf)) is not None]
        if self._team.all(self._call.rig.tolerance is None and not any(is_code(each.dtype) for each in tensors)):
            return True
        # Nothing says by how much it missed. An op that does the same again has at least not skipped its work.
        self._call.refill(values)
        if not self._team.all(identical(self._call.launch().output, run.output)):
            return False
        message = f"Right as declared, but not on the values of call {self._calls} of the timing.\n{fault.message}"
        self.findings[:] = self.findings or [
            replace(fault, kind="rare-values", verdict=Verdict.FRAGILE, message=message)
        ]
        return True


def _distances(custom: Effects, golden: Effects) -> Iterator[tuple[object, float]]:
    """An infinite one is never accepted, so the judge sees each round that has it."""
    yield from ((("changes", place), 1.0) for place in custom[1].keys() - golden[1].keys())
    yield from ((("leaves", place), 1.0) for place in golden[1].keys() - custom[1].keys())
    ours, theirs = (
        (output, {key: changed[key] for key in custom[1] if key in golden[1]}) for output, changed in (custom, golden)
    )
    expected = dict(leaves(theirs))
    for item in pair(ours, theirs):
        if isinstance(item, Mismatch):
            yield "structure", math.inf
            continue
        path, leaf = item
        given, wanted = as_tensor(leaf), as_tensor(expected[path])
        if given is None or wanted is None:
            yield path, 0.0 if repr(leaf) == repr(expected[path]) else math.inf
        elif given.numel():
            yield from (((path, kind), distance) for kind, distance in _gaps(given.to(wanted.device), wanted))


def _gaps(given: Tensor, wanted: Tensor) -> Iterator[tuple[str, float]]:
    exact, given, wanted = is_code(given.dtype), numbers(given), numbers(wanted)
    if (agree := same(given, wanted)).all():
        return
    errors = (given - wanted).double().abs_().nan_to_num_(math.inf, math.inf).masked_fill_(agree, 0.0)
    worst = float(errors.max())
    # A tie can move an index any distance, and that must not excuse the next one.
    yield "worst", math.inf if exact and worst > 1 else worst
    yield "rms", rms(errors) if worst < math.inf else math.inf
    if errors.dim() > 1:  # Or else a large row would hide a small one.
        sizes = wanted.double().abs().nan_to_num_(0.0, 0.0).amax(-1)
        yield "row", float((errors.amax(-1) / sizes).nan_to_num_(0.0, 0.0).max())
