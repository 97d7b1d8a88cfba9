"""Find whether an answer's output comes from a kernel of its own, and not from torch beside an idle kernel."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from kassay.engine.accesses import Accesses
from kassay.engine.ir import Integer, Kernel, Op, Value
from kassay.engine.rewriting import Rewriter
from kassay.engine.session import EngineOptions
from kassay.judge.arguments import Snapshot, bits, identical, is_plain, tensors_of
from kassay.judge.calls import Conditions, Run, prepare
from kassay.judge.foreign_writes import ForeignWrites
from kassay.judge.stages import CUSTOM_OP
from kassay.judge.trial import Trial
from kassay.numerics.formats import FloatFormat
from kassay.results import Finding, Verdict
from kassay.tracing.modes import Arguments, Keywords, OpMode, tensors_in, untraced
from kassay.tracing.ops import Op as TorchOp
from kassay.tracing.ops import Route

_WRITES = ("tt.store", "tt.atomic_rmw")
_CASTS = ("arith.extf", "arith.truncf", "tt.fp_to_fp", "tt.bitcast", "tt.reshape")
_NEUTRAL = {"arith.mulf": 1.0, "arith.divf": 1.0, "arith.addf": 0.0, "arith.subf": 0.0}
_MOVES = ("clone", "copy", "_to_copy", "fill", "zero", "zeros_like", "new_zeros")
_TOKEN_SHARE = 0.01
_SPOILED_SECONDS = 20.0


def origin_faults(trial: Trial, languages: Collection[str]) -> list[Finding]:
    """For a case that has passed. `languages` are those of the answer's kernels whose launches cannot be seen."""
    values = trial.draw()
    assert values is not None
    if not trial.rig.device.emulated:
        return _on_a_device(trial, values, languages)
    copies, computing = _Copies(), _Computing()
    plain = _run(trial, values, copies.watch, computing)
    if not plain.session.launches:
        return [_no_kernel()]
    results = _results(plain)
    copiers = copies.copiers() if computing.seen else set()
    spoiled = _run(trial, values, _Spoiler(copiers, drops=False))
    if spoiled.faults or [each.shape for each in _results(spoiled)] != [each.shape for each in results]:
        return []
    with untraced():
        pairs = zip(results, _results(spoiled), strict=True)
        moved = sum(int((bits(ours) != bits(theirs)).any(-1).sum()) for ours, theirs in pairs)
        constant = all(each.numel() > 1 and bool((bits(each) == bits(each.flatten()[:1])).all()) for each in results)
    total = sum(each.numel() for each in results)
    if moved > total * _TOKEN_SHARE:
        return []
    if moved and not identical(_run(trial, values, _Spoiler(copiers, drops=True)).tensors, plain.tensors):
        return []
    if constant and not (moved or copiers):  # As after a clamp to zero.
        return [_not_from_kernel(plain, Verdict.UNCHECKED, "it is one constant, whatever the kernel stores")]
    if moved:
        evidence = f"its stores reach {moved} of the {total} elements, and the output is the same without them"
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
    message = "The answer launches no kernel of its own: its output is right, but torch computed all of it."
    return Finding(kind="no-kernel", verdict=Verdict.WRONG, message=message)


def _not_from_kernel(run: Run, verdict: Verdict, evidence: str) -> Finding:
    denial = "does not" if verdict is Verdict.WRONG else "may not"
    message = f"The answer's output is right, but it {denial} come from its kernel: {evidence}."
    lines = tuple(dict.fromkeys(run.session.kernels.values()))
    return Finding(kind="output-not-from-kernel", verdict=verdict, message=message, suspects=lines)


def _run(trial: Trial, values: Snapshot, rewrite: Any, observer: OpMode | None = None) -> Run:
    seconds = _SPOILED_SECONDS if isinstance(rewrite, _Spoiler) else None  # A spoiled flag may never be raised.
    target = trial.rig.device.target
    engine = EngineOptions(target=target, tuning_runs=False, rewrite_launch=rewrite, launch_seconds=seconds)
    with prepare(trial.rig, trial.case, values, Conditions(engine=engine), trial.seed) as call:
        return call.launch(observer)


def _results(run: Run) -> list[Tensor]:
    found = tensors_of((run.output, list(run.changed.values()))).values()
    numbers = [torch.tensor(run.output)] if isinstance(run.output, int | float) else []
    return [tensor.contiguous() for tensor in (*found, *numbers) if is_plain(tensor) and tensor.numel()]


def _same_values(first: Tensor, second: Tensor) -> bool:
    with untraced():
        return first.numel() == second.numel() and torch.equal(first.flatten().double(), second.flatten().double())


class _Computing(OpMode):
    """Notices a torch op that does more than move values."""

    seen = False

    def handle(self, op: TorchOp, args: Arguments, kwargs: Keywords) -> Any:
        self.seen |= op.route is Route.COMPUTE and op.name not in _MOVES and bool(tensors_in(args))
        return op.overload(*args, **kwargs)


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
        if op.name != "tt.store":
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


class _Copies:
    """Finds the kernels that compute nothing, and write a tensor just as they read it."""

    def __init__(self) -> None:
        self._launches: list[tuple[Kernel, list[Tensor], list[Tensor]]] = []

    def watch(self, kernel: Kernel, arguments: Sequence[Any]) -> tuple[Kernel, Sequence[Any]]:
        writes = [op for op in kernel.body.walk() if op.name.startswith(("tt.store", "tt.atomic"))]
        if writes and all(op.name == "tt.store" and _is_loaded(op.operands[1]) for op in writes):
            tensors = {number: each for number, each in enumerate(arguments) if isinstance(each, Tensor)}
            accesses = Accesses(kernel)
            loads = (op.operands[0] for op in kernel.body.walk() if op.name == "tt.load")
            read = {number for pointer in loads for number in accesses.arguments_behind(pointer)}
            with untraced():
                before = [tensor.clone() for number, tensor in tensors.items() if number in read]
            self._launches.append((kernel, before, [tensors[each] for each in accesses.stores.keys() & tensors.keys()]))
        return kernel, arguments

    def copiers(self) -> set[Kernel]:
        others = {
            kernel
            for kernel, read, written in self._launches
            if not (written and all(any(_same_values(each, source) for source in read) for each in written))
        }
        return {kernel for kernel, _, _ in self._launches} - others


def _is_loaded(value: Value) -> bool:
    if (op := value.producer) is None:
        return False
    if op.name in _NEUTRAL:
        sides = (op.operands, op.operands[::-1]) if op.name in ("arith.mulf", "arith.addf") else (op.operands,)
        return any(_constant(second) == _NEUTRAL[op.name] and _is_loaded(first) for first, second in sides)
    return op.name == "tt.load" or (op.name in _CASTS and _is_loaded(op.operands[0]))


def _constant(value: Value) -> object:
    while value.producer is not None and value.producer.name in ("tt.splat", "tt.broadcast", "arith.sitofp", *_CASTS):
        value = value.producer.operands[0]
    return value.producer.attributes["value"] if value.producer and value.producer.name == "arith.constant" else None
