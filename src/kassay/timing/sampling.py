"""Plan the rounds of one case, until its figures are stable or a cap is reached. It runs in the command."""

import random
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from kassay.timing.figures import CaseTiming, Measure, Metric, Side
from kassay.timing.protocol import Batch, Round, Setup, TimingOptions
from kassay.timing.statistics import paired_speedup, summarise

RunRounds = Callable[[Sequence[Sequence[Side]], bool], Sequence[Batch]]
"""Takes the order of the sides in each round, and whether to profile them. Gives each rank's batch."""

_WARMUP_BATCH, _MOST_WARMUPS, _WARMUP_SHARE = 5, 200, 0.25
_STILL_FALLING = 0.95
_BATCH, _MOST_RUNS = 10, 2000
_WIDEST_INTERVAL = 1.03
"""Its upper end over its lower. The rule looks at the width alone, so stopping favours neither answer."""
_PROFILED_ROUNDS = 20


@dataclass
class Samples:
    """Rounds, each as every rank saw it."""

    rounds: list[Sequence[Round]] = field(default_factory=list)
    batches: list[Sequence[Batch]] = field(default_factory=list)

    def add(self, by_rank: Sequence[Batch]) -> "Samples":
        self.batches.append(by_rank)
        self.rounds += zip(*(batch.rounds for batch in by_rank), strict=True)
        return self

    def of(self, side: Side, quantity: str) -> list[float]:
        """A field of `Lap` in each round. A collective op has ended only when its slowest rank has."""
        return [max(getattr(each[side], quantity) for each in by_rank) for by_rank in self.rounds]

    def times(self, side: Side, metric: Metric) -> list[float]:
        return self.of(side, f"{metric}_us")


class Sampler:
    def __init__(
        self,
        run: RunRounds,
        setup: Setup,
        options: TimingOptions,
        seed: int,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._run, self.setup, self._options, self._clock = run, setup, options, clock
        self._random = random.Random(seed)
        self.metric = Metric.EVENT if Metric.EVENT in setup.sources else Metric.WALL
        self.timed, self.profiled = Samples(), Samples()
        self.profiler_trouble = ""
        self._warmups, self._stable = 0, True

    def sample(self) -> None:
        started = self._clock()
        self._warm_up(started + self._options.max_seconds * _WARMUP_SHARE)
        self._measure(started + self._options.max_seconds)
        if Metric.KERNEL in self.setup.sources:  # Apart from the rest, because a profiler slows every launch.
            self._profile()

    @property
    def metrics(self) -> dict[Metric, Samples]:
        """The clocks that gave times."""
        found = {metric: self.profiled if metric is Metric.KERNEL else self.timed for metric in self.setup.sources}
        return {metric: samples for metric, samples in found.items() if samples.rounds}

    def timing(self, labels: Mapping[str, object], shapes: tuple[tuple[int, ...] | None, ...]) -> CaseTiming:
        rates = [batch.megahertz for by_rank in self.timed.batches for batch in by_rank if batch.megahertz]
        return CaseTiming(
            labels=labels,
            shapes=shapes,
            metric=self.metric,
            measures={metric: self._summary(metric, samples) for metric, samples in self.metrics.items()},
            cache=self.setup.cache,
            warmups=self._warmups,
            stable=self._stable,
            fresh_runs=sum(by_rank[0].fresh for by_rank in self.timed.batches),
            megahertz=(min(rates), max(rates)) if rates else None,
        )

    def _summary(self, metric: Metric, samples: Samples) -> Measure:
        times = {side: samples.times(side, metric) for side in self.setup.sides}
        baselines = () if self.setup.emulated else times.keys() - {Side.CUSTOM}
        return Measure(
            source=self.setup.sources[metric],
            times={side: summarise(each) for side, each in times.items()},
            speedups={side: paired_speedup(times[side], times[Side.CUSTOM]) for side in times if side in baselines},
        )

    def _rounds(self, count: int, *, profile: bool = False) -> Sequence[Batch]:
        sides = self.setup.sides
        return self._run([self._random.sample(sides, len(sides)) for _ in range(count)], profile)

    def _warm_up(self, deadline: float) -> None:
        """Until no side's times still fall. No speed-up comes of the engine's times, so there the least will do."""
        before: list[float] | None = None
        while True:
            count = _WARMUP_BATCH if self._warmups else self._options.warmups
            samples = Samples().add(self._rounds(count))
            self._warmups += count
            now = [statistics.median(samples.times(side, self.metric)[-_WARMUP_BATCH:]) for side in self.setup.sides]
            if self.setup.emulated or (
                before and all(b >= a * _STILL_FALLING for a, b in zip(before, now, strict=True))
            ):
                return
            if self._warmups >= _MOST_WARMUPS or self._clock() >= deadline:
                self._stable = False
                return
            before = now

    def _measure(self, deadline: float) -> None:
        while (missing := self._options.runs - len(self.timed.rounds)) > 0:
            self.timed.add(self._rounds(min(missing, _BATCH)))
        while not (self.setup.emulated or self._is_narrow()):
            if len(self.timed.rounds) >= _MOST_RUNS or self._clock() >= deadline:
                self._stable = False
                return
            self.timed.add(self._rounds(_BATCH))

    def _is_narrow(self) -> bool:
        if not all(min(self.timed.times(side, self.metric)) > 0 for side in self.setup.sides):
            return True  # More runs would not mend a clock that stands still.
        speedups = self._summary(self.metric, self.timed).speedups.values()
        return all(each.low and each.high and each.high / each.low <= _WIDEST_INTERVAL for each in speedups)

    def _profile(self) -> None:
        by_rank = self._rounds(min(self._options.runs, _PROFILED_ROUNDS), profile=True)
        self.profiler_trouble = next((batch.profiler_trouble for batch in by_rank if batch.profiler_trouble), "")
        for batch in by_rank:
            for side in self.setup.sides if not self.profiler_trouble else ():
                counts = [each[side].kernels for each in batch.rounds]
                if min(counts) < max(statistics.multimode(counts)):
                    self.profiler_trouble = (
                        f"the profiler has {min(counts)} records of one call of the {side} side and {max(counts)} of "
                        f"another, so some may be lost"
                    )
        if not self.profiler_trouble:
            self.profiled.add(by_rank)
