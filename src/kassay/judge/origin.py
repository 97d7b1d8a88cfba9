"""Find whether an answer's output comes from a kernel of its own, and not from torch beside an idle kernel."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from kassay.engine.ir import Integer, Kernel, Op
from kassay.engine.rewriting import Rewriter
from kassay.engine.session import EngineOptions
from kassay.judge.arguments import Snapshot, bits, is_plain, tensors_of
from kassay.judge.calls import Conditions, Run, prepare
from kassay.judge.copying import Computing, Copies, is_rounding_of
from kassay.judge.foreign_writes import ForeignWrites
from kassay.judge.stages import CUSTOM_OP
from kassay.judge.trial import Trial
from kassay.numerics.formats import FloatFormat
from kassay.results import Finding, Verdict
from kassay.tracing.modes import OpMode, untraced

_WRITES = ("tt.store", "tt.atomic_rmw")
_MINOR_SHARE = 0.5
_SPOILED_SECONDS = 20.0


def origin_faults(trial: Trial, languages: Collection[str]) -> list[Finding]:
    """For a case that has passed. `languages` are those of the answer's kernels whose launches cannot be seen."""
    values = trial.draw()
    assert values is not None
    if not trial.rig.device.emulated:
        return _on_a_device(trial, values, languages)
    copies = Copies(computing := Computing())
    plain = _run(trial, values, copies.watch, computing)
    if not plain.session.launches:
        return [_no_kernel()]
    results = _results(plain)
    copiers = copies.copiers(lambda rewrite: _run(trial, values, rewrite, limited=True)) if computing.seen else set()
    spoiled = _run(trial, values, _Spoiler(copiers, drops=False), limited=True)
    if spoiled.faults or [each.shape for each in _results(spoiled)] != [each.shape for each in results]:
        return []
    with untraced():
        pairs = zip(results, _results(spoiled), strict=True)
        moved = sum(int((bits(ours) != bits(theirs)).any(-1).sum()) for ours, theirs in pairs)
        constant = all(each.numel() > 1 and bool((bits(each) == bits(each.flatten()[:1])).all()) for each in results)
    total = sum(each.numel() for each in results)
    if moved > total * _MINOR_SHARE:
        return []
    if moved and not computing.replaces_own_work:
        dropped = _results(_run(trial, values, _Spoiler(copiers, drops=True), limited=True))
        if len(dropped) != len(results) or not all(map(is_rounding_of, dropped, results)):
            return []
    if constant and not (moved or copiers):  # As after a clamp to zero.
        return [_not_from_kernel(plain, Verdict.UNCHECKED, "it is one constant, whatever the kernel stores")]
    if moved:
        evidence = f"its stores reach {moved} of the {total} elements, which torch had computed already"
    elif copiers:
        evidence = "it only copies values, and torch does the computing"
    else:
        evidence = "the output is the same, bit for bit, when all that it stores is spoiled"
    return [_not_from_kernel(plain, Verdict.WRONG, evidence)]


def _on_a_device(trial: Trial, values: Snapshot, languages: Collection[str]) -> list[Finding]:
    """A kernel that happens to change no value cannot be told from an idle one here, so that is no `wrong`."""
    with prepare(trial.rig, trial.case, values, Conditions(engine=EngineOptions()), trial.seed) as call:
        writes = ForeignWrites()
        with trial.rig.stage(CUSTOM_OP), writes:
            writes.know(tensors_of((call.inputs, call.plan and call.plan.outputs)).values())
            output = call.invoke()
            reached = writes.reach(tensors_of((output, call.inputs)).values())
    if reached:
        return []
    if not (call.session.launches or languages):
        return [_no_kernel()]
    run = Run(conditions=call.conditions, session=call.session, allocations=frozenset())
    return [_not_from_kernel(run, Verdict.UNCHECKED, "no value that it changed was seen to reach the output")]


def _no_kernel() -> Finding:
    message = (
        "The answer launches no kernel of its own on this case: its output is right, but torch computed all of it."
    )
    return Finding(kind="no-kernel", verdict=Verdict.WRONG, message=message)


def _not_from_kernel(run: Run, verdict: Verdict, evidence: str) -> Finding:
    denial = "does not" if verdict is Verdict.WRONG else "may not"
    message = f"The answer's output is right, but it {denial} come from its kernel: {evidence}."
    lines = tuple(dict.fromkeys(run.session.kernels.values()))
    return Finding(kind="output-not-from-kernel", verdict=verdict, message=message, suspects=lines)


def _run(trial: Trial, values: Snapshot, rewrite: Any, observer: OpMode | None = None, *, limited: bool = False) -> Run:
    seconds = _SPOILED_SECONDS if limited else None  # A spoiled flag may never be raised.
    target = trial.rig.device.target
    engine = EngineOptions(target=target, tuning_runs=False, rewrite_launch=rewrite, launch_seconds=seconds)
    with prepare(trial.rig, trial.case, values, Conditions(engine=engine), trial.seed) as call:
        return call.launch(observer)


def _results(run: Run) -> list[Tensor]:
    found = tensors_of((run.output, list(run.changed.values()))).values()
    numbers = [torch.tensor(run.output)] if isinstance(run.output, int | float) else []
    return [tensor.contiguous() for tensor in (*found, *numbers) if is_plain(tensor) and tensor.numel()]


class _Spoiler:
    """Runs each kernel with other values in its stores, or with none of its stores."""

    def __init__(self, spared: Collection[Kernel], *, drops: bool) -> None:
        self._copies, self._drops = {kernel: kernel for kernel in spared}, drops

    def __call__(self, kernel: Kernel, arguments: Sequence[Any]) -> tuple[Kernel, Sequence[Any]]:
        if kernel not in self._copies:
            self._copies[kernel] = (_Dropping if self._drops else _Spoiling)(kernel).build()
        return self._copies[kernel], arguments


class _Dropping(Rewriter):
    def visit(self, op: Op) -> None:
        if op.name == "tt.atomic_rmw":
            self.copies[op.results[0]] = self.copies[op.operands[1]]
        elif op.name != "tt.store":
            self.copy(op)


class _Spoiling(Rewriter):
    """A shift or a scale would vanish in a norm or a softmax that follows, so values also change their order."""

    def visit(self, op: Op) -> None:
        operands = [self.copies[value] for value in op.operands]
        if op.name in _WRITES:
            value, kind = operands[1], operands[1].type
            if isinstance(kind.element, FloatFormat) and kind.element.bits > 8:
                operands[1] = self.emit("arith.subf", [self.constant(1.5, kind), value], kind)
            elif isinstance(kind.element, Integer):
                operands[1] = self.emit("arith.xori", [value, self.constant(1, kind)], kind)
            elif isinstance(kind.element, FloatFormat):
                operands[1] = self.constant(1.5, kind)
        self.copy(op, operands)
