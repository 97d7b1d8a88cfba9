"""Count the work of both sides of a case on the engine, and find the least traffic that the case needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kassay.engine.session import EngineOptions
from kassay.errors import CaseFailed
from kassay.judge.arguments import input_tensors, is_plain, tensors_of
from kassay.judge.calls import Conditions, prepare
from kassay.judge.stages import CUSTOM_OP, GOLDEN
from kassay.judge.trial import Trial
from kassay.pretend import streams
from kassay.results import Finding, Verdict
from kassay.timing.figures import Counts, Work
from kassay.timing.footprint import Footprint
from kassay.timing.kernel_counts import KernelCounter
from kassay.timing.roofline import floor
from kassay.timing.torch_counts import TorchCounter, distinct_bytes
from kassay.tracing.modes import untraced

_SIDE_STREAM = Finding(
    kind="side-stream",
    verdict=Verdict.WRONG,
    message=(
        "The op leaves work on another stream, and nothing waits for it. On a GPU the caller could read the result "
        "too early. Call torch.cuda.current_stream().wait_stream(other) before returning."
    ),
)


def count(trial: Trial) -> Counts:
    """Of the second call, since a first may fill tables. An autotuned kernel takes its first config.

    Every op and launch is seen, so this is also where work that is left on another stream shows.
    """
    rig, kernels = trial.rig, KernelCounter()
    engine = EngineOptions(
        checks=False,
        target=rig.device.target,
        tuning_runs=False,
        rewrite_launch=kernels.rewrite_launch,
        recorder=kernels.receive,
    )

    @contextmanager
    def counting(work: Work, footprint: Footprint) -> Iterator[None]:
        kernels.into = work, footprint
        streams.wait_for_device()
        try:
            with TorchCounter(work, footprint):
                yield
        finally:
            kernels.into = None

    values = trial.draw()
    assert values is not None
    with prepare(rig, trial.case, values, Conditions(engine=engine), trial.seed) as call:
        values, inputs = call.values, input_tensors(call.inputs).values()
        custom, golden, ours, theirs = Work(), Work(), Footprint(inputs), Footprint(inputs)
        for observer in (None, counting(custom, ours)):
            call.refill(values)
            for fault in call.launch(observer).faults:
                raise CaseFailed(fault, CUSTOM_OP)
            for fault in rig.team.pool([_SIDE_STREAM] * bool(observer and streams.has_stray_work())):
                raise CaseFailed(fault, CUSTOM_OP)
        call.refill(values)
        call.run_hook("before_golden")
        with rig.stage(GOLDEN), counting(golden, theirs):
            output = rig.operator.golden(*call.inputs.args, **call.inputs.kwargs)
        least = _least_bytes(output, ours, theirs)
    return Counts(custom=custom, golden=golden, least_bytes=least, floor=floor(custom, least, rig.device.target))


def _least_bytes(output: Any, ours: Footprint, theirs: Footprint) -> int:
    """Both sides are right, so what either leaves untouched in an input is not needed."""
    inputs = sum(
        min(ours.touched(address, written=written), theirs.touched(address, written=written))
        for address in ours.sizes
        for written in (False, True)
    )
    with untraced():
        plain = (tensor for tensor in tensors_of(output).values() if is_plain(tensor))
        results = {
            each.data_ptr(): distinct_bytes(each)
            for each in plain
            if each.untyped_storage().data_ptr() not in ours.sizes
        }
    return inputs + sum(results.values())
