"""The plan of rounds, on simulated times."""

import random
from collections import Counter

import pytest

from kassay.devices.laps import Lap
from kassay.errors import UsageError
from kassay.timing.figures import Metric, Reading, Side
from kassay.timing.protocol import Batch, Setup, TimingOptions
from kassay.timing.sampling import Sampler

SETUP = Setup(sides=(Side.GOLDEN, Side.CUSTOM), sources={Metric.WALL: "made up"}, emulated=False, cache="", memory=None)


def sample(time_of, seed=0, **options):
    """`time_of(side, call, place)` is in microseconds. Each round takes a hundredth of a second."""
    calls = []

    def run(orders, profile):
        rounds = []
        for order in orders:
            calls.append(order)
            rounds.append({side: Lap(wall_us=time_of(side, len(calls), place)) for place, side in enumerate(order)})
        return [Batch(rounds=tuple(rounds))]

    sampler = Sampler(run, SETUP, TimingOptions(**options), seed, clock=lambda: len(calls) / 100)
    sampler.sample()
    return sampler.timing({}, ())


def readings(gap, trials):
    """With a drift, heavy tails, and a cost for going first."""
    found = Counter()
    for seed in range(trials):
        noise = random.Random(-seed - 1)

        def time_of(side, call, place, noise=noise):
            spike = 5 if noise.random() < 0.05 else 1
            return (
                (100 + call / 10)
                * noise.lognormvariate(0, 0.1)
                * spike
                * (1.1 - place / 10)
                * gap ** (side is Side.GOLDEN)
            )

        found[sample(time_of, seed, max_seconds=2).headline.speedups[Side.GOLDEN].reading] += 1
    return found


def test_an_op_against_itself_is_seldom_called_faster_or_slower():
    assert readings(1.0, 100)[Reading.CANNOT_TELL] >= 95


def test_a_gap_of_a_tenth_is_found():
    assert readings(1.1, 100)[Reading.FASTER] >= 90


def test_steady_times_need_only_the_least_runs():
    timing = sample(lambda *_: 10.0)
    assert (timing.warmups, timing.headline.times[Side.CUSTOM].runs, timing.stable) == (10, 50, True)


def test_the_warm_up_lasts_while_times_fall():
    timing = sample(lambda side, call, place: max(10.0, 1000 * 0.9**call))
    assert timing.warmups >= 44
    assert timing.headline.times[Side.CUSTOM].max_us == 10


def test_noise_is_sampled_up_to_the_cap_and_called_unstable():
    noise = random.Random(0)
    timing = sample(lambda *_: noise.lognormvariate(3, 1), max_seconds=3)
    assert (timing.warmups + timing.headline.times[Side.CUSTOM].runs, timing.stable) == (
        pytest.approx(300, abs=10),
        False,
    )


def test_a_slow_warm_up_does_not_cut_the_runs():
    assert sample(lambda *_: 10.0, max_seconds=0).headline.times[Side.CUSTOM].runs == 50


@pytest.mark.parametrize(
    "options", [{"runs": 0}, {"warmups": -1}, {"max_seconds": float("nan")}, {"cache": "hot"}, {"baseline": "x"}]
)
def test_senseless_options_are_refused(options):
    with pytest.raises(UsageError, match=f"^--{next(iter(options)).replace('_', '-')} "):
        TimingOptions(**options)
