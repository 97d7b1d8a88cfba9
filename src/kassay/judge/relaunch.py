"""Call the op again with new values in the same buffers, to catch results that it kept from before."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kassay.errors import CaseFailed
from kassay.judge.arguments import Snapshot, identical, input_tensors, is_plain, map_inputs, tensors_of
from kassay.judge.calls import Call, Run
from kassay.judge.inputs import disturb
from kassay.judge.oracle import Golden, Oracle
from kassay.results import Finding, Verdict
from kassay.tracing.modes import Arguments, Keywords, OpMode
from kassay.tracing.ops import Op

KEPT_RESULTS = "results kept from an earlier call"
"""How each note starts which says that the op's result may not follow its inputs."""
_MOVES = {"copy_", "clone", "detach", "alias", "view", "_unsafe_view", "slice", "select", "_to_copy", "empty_like"}


class _Arithmetic(OpMode):
    """Notices any torch op that does more than move values."""

    seen = False

    def handle(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        self.seen |= op.overload.overloadpacket.__name__ not in _MOVES
        return op.overload(*args, **kwargs)


class Relaunch:
    """The later launches of one call. They are made at once, and judged when the golden may run."""

    def __init__(self, call: Call, first: Run, redrawn: Snapshot | None) -> None:
        """`first` is the call's first launch. `redrawn` holds other valid values, if the file can make any."""
        self._call, self._first = call, first
        self._idle = False
        self.not_checked: list[str] = []
        original, team = call.values, call.rig.team
        self._repeated = None if call.plan is None else self._repeat()
        fits = team.all(redrawn is not None and not call.plan_changes_inputs and redrawn.fits(original))
        self._valid = fits and redrawn is not None and team.any(original.differences(redrawn.copy()))
        self._values = self._refill(redrawn if self._valid else None)
        self._run = call.launch() if team.any(original.differences(call.inputs)) else None
        self._stale = self._run is not None and team.all(identical(self._run.tensors[:2], first.tensors[:2]))
        self._precomputed = self._idle and team.all(self._outputs_were_ready())
        self._oracle: Oracle | None = None

    def _repeat(self) -> Run:
        call, arithmetic = self._call, _Arithmetic()
        call.refill(call.values)
        launches = call.session.launches
        run = call.launch(arithmetic)
        self._idle = call.rig.team.all(not arithmetic.seen and call.session.launches == launches)
        return run

    def _refill(self, values: Snapshot | None) -> Snapshot:
        call = self._call
        call.refill(values or call.values)
        if values is None:
            disturb(call.inputs)
        for hook in ("before_golden", "before_custom"):  # Either may put the first values back.
            call.run_hook(hook)
        if call.plan is None and any(tensor.is_floating_point() for tensor in input_tensors(call.inputs).values()):
            # Libraries keep what they derive from a tensor of lengths for as long as they are given the same object.
            call.inputs = map_inputs(
                call.inputs, lambda _, tensor: tensor if tensor.is_floating_point() else tensor.data
            )
        call.values = Snapshot(call.inputs)
        return call.values

    def consult_golden(self) -> None:
        """Do this while the call lasts."""
        # Disturbed values may be invalid, and then only a result that did not move says anything.
        if self._run is not None and (self._valid or self._stale):
            golden = Golden(self._call, self._values, with_gradients=self._call.rig.operator.gradients)
            with suppress(*() if self._valid else (CaseFailed,)):
                self._oracle = Oracle(golden, self._run.changed)

    def judge(self, first: Oracle, rerun: Callable[[Snapshot], Run]) -> list[Finding]:
        """`first` judges the first values. `rerun` makes a new call, with new buffers, on the values it is given."""
        call, run, oracle, stale = self._call, self._run, self._oracle, self._stale
        if self._precomputed:
            return [_precomputed()]
        if self._repeated is not None and not first.accepts(self._repeated):
            fault = max(first.judge(self._repeated), key=lambda finding: finding.verdict.gravity)
            cause = "The plan's launch is right only the first time. before_custom can reset what it accumulates in."
            return [replace(fault, kind="later-call", message=f"{cause}\n{fault.message}")]
        if run is None:
            self.not_checked.append(f"{KEPT_RESULTS} (the inputs could not be given new values)")
        if run is None or oracle is None:
            return []
        faults = [finding for finding in oracle.judge(run) if finding.verdict.gravity > Verdict.UNCHECKED.gravity]
        if not faults:
            return []
        if stale and call.plan is None:
            message = (
                "The op returned its earlier result after new values were put in the same input tensors. "
                "It caches results, by address or by shape."
            )
            return [Finding(kind="stale-result", verdict=Verdict.WRONG, message=message)]
        if stale and self._idle:
            return [_precomputed()]
        if not self._valid or oracle.accepts(rerun(self._values)):
            if call.plan is not None:
                self.not_checked.append(f"{KEPT_RESULTS} (build_plan keeps copies of the inputs)")
                return []
            cause = "The op is wrong when it is called again with new values in the same tensors: it keeps state."
            return [replace(faults[0], kind="stale-result", message=f"{cause}\n{faults[0].message}")]
        return [replace(fault, message=f"With a second draw of the inputs: {fault.message}") for fault in faults]

    def _outputs_were_ready(self) -> bool:
        call = self._call
        inputs = {tensor.untyped_storage() for tensor in input_tensors(call.inputs).values() if is_plain(tensor)}
        outputs = [tensor for tensor in tensors_of(call.plan and call.plan.outputs).values() if is_plain(tensor)]
        own = any(tensor.numel() and tensor.untyped_storage() not in inputs for tensor in outputs)
        return own and identical(call.outputs_before_launch, self._first.output)


def _precomputed() -> Finding:
    message = (
        "The plan's launch computes nothing: its result was made beforehand, by build_plan or an earlier call, and "
        "does not follow the inputs. Do the work in launch."
    )
    return Finding(kind="stale-result", verdict=Verdict.WRONG, message=message)
