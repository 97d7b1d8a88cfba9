"""Signs that the times of a case are not those of its work."""

import statistics
from collections.abc import Iterator, Sequence

from kassay.results import Finding, Verdict
from kassay.timing.figures import Metric, Side
from kassay.timing.protocol import Closing
from kassay.timing.sampling import Sampler

_OVERHANG_US, _OVERHANG_SHARE = 20.0, 0.1
_FLOOR_MARGIN = 0.9
"""For memory that is clocked above its stated rate."""


def doubts(sampler: Sampler, closings: Sequence[Closing]) -> Iterator[Finding]:
    """With any but a note, the case has no timing."""
    yield from _background(sampler)
    yield from _side_stream(sampler)
    for metric, samples in sampler.metrics.items():
        for side in sampler.setup.sides:
            if not (least := min(samples.times(side, metric))) > 0:
                message = f"The {metric} clock gave {least:g} µs for the {side} side, so it does not see that work."
                yield Finding(kind="under-floor", verdict=Verdict.UNCHECKED, message=message)
                return
    yield from _under_floor(sampler, closings)


def _background(sampler: Sampler) -> Iterator[Finding]:
    """A pool may start a thread on any one call, so it must happen on most."""
    runs = len(sampler.timed.rounds)
    count = max(sum(batch.background for batch in batches) for batches in zip(*sampler.timed.batches, strict=True))
    if count > runs / 2:
        message = (
            f"The op returns while another thread is still at work, in {count} of {runs} timed runs. That work would "
            f"not be timed, and the caller may read the result before it is written. Wait for the thread."
        )
        yield Finding(kind="background-thread", verdict=Verdict.WRONG, message=message)


def _side_stream(sampler: Sampler) -> Iterator[Finding]:
    if Metric.EVENT not in sampler.metrics:
        return
    timed = sampler.timed
    seen = statistics.median(timed.times(Side.CUSTOM, Metric.EVENT))
    # The host's delays only ever lengthen a wait, so the shorter ones are the true ones.
    ours, idle = (sorted(timed.of(side, "overhang_us"))[len(timed.rounds) // 4] for side in (Side.CUSTOM, Side.GOLDEN))
    if ours - idle > _OVERHANG_US + _OVERHANG_SHARE * seen:
        message = (
            f"The op leaves work on another stream: the current stream is done after {seen:.3g} µs, and the device "
            f"{ours - idle:.3g} µs later. Call torch.cuda.current_stream().wait_stream(other) before returning."
        )
        yield Finding(kind="side-stream", verdict=Verdict.WRONG, message=message)


def _under_floor(sampler: Sampler, closings: Sequence[Closing]) -> Iterator[Finding]:
    """A gather need not read all of its inputs, so only what was written makes a floor that is certain."""
    if (memory := sampler.setup.memory) is None:
        return
    medians = {metric: statistics.median(each.times(Side.CUSTOM, metric)) for metric, each in sampler.metrics.items()}
    metric = min(medians, key=medians.__getitem__)
    written = max(closing.written_bytes for closing in closings)
    whole = max(closing.written_bytes + closing.input_bytes for closing in closings)
    for size, verdict, task, conclusion in (
        (written, Verdict.UNCHECKED, "write its results", "The clock does not see all of its work."),
        (whole, Verdict.PASSED, "move its inputs and results", "It can need only part of its inputs."),
    ):
        floor_us = (size - memory.cache_bytes) / memory.bytes_a_second * 1e6
        if medians[metric] < floor_us * _FLOOR_MARGIN:
            message = (
                f"The op's {metric} time is {medians[metric]:.3g} µs, but this device needs {floor_us:.3g} µs to "
                f"{task}: {size:,} bytes at {memory.bytes_a_second / 1e9:.0f} GB/s, less what its cache holds. "
            )
            yield Finding(kind="under-floor", verdict=verdict, message=message + conclusion)
            return
