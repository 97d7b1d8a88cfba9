import random

import pytest

from kassay.timing.figures import Reading, Speedup
from kassay.timing.statistics import geometric_mean, median_interval, paired_speedup, summarise


# From the sign test's table: at the two-sided 1% level its critical values are 0, 3, 15 and 36.
@pytest.mark.parametrize(
    ("count", "ends"), [(7, (None, None)), (8, (1, 8)), (20, (4, 17)), (50, (16, 35)), (100, (37, 64))]
)
def test_the_interval_of_a_median_is_that_of_the_sign_test(count, ends):
    assert median_interval(range(count, 0, -1)) == ends


def test_a_summary_has_the_four_statistics_and_the_noise():
    times = summarise([5, 1, 2, 3, 9])
    assert (times.min_us, times.max_us, times.median_us, times.average_us, times.noise) == (1, 9, 3, 4, 1)
    assert summarise([2]).noise == 0


@pytest.mark.parametrize(
    ("ratio", "reading"), [(1.1, Reading.FASTER), (0.9, Reading.SLOWER), (1.005, Reading.CANNOT_TELL)]
)
def test_a_drift_and_outliers_do_not_move_a_paired_speed_up(ratio, reading):
    custom = [100 + 10 * step for step in range(50)]
    baseline = [time * ratio for time in custom]
    for step in random.Random(0).sample(range(50), 8):
        custom[step] *= 20
    speedup = paired_speedup(baseline, custom)
    assert (speedup.estimate, speedup.reading) == (pytest.approx(ratio), reading)


def test_too_few_runs_cannot_tell():
    assert paired_speedup([9] * 5, [1] * 5).reading is Reading.CANNOT_TELL


def test_a_geometric_mean_is_not_swayed_by_direction():
    cases = [Speedup(estimate=each, low=each / 1.1, high=each * 1.1, reading=Reading.FASTER) for each in (4, 0.25)]
    mean = geometric_mean(cases)
    assert (mean.estimate, mean.high, mean.reading) == (pytest.approx(1), pytest.approx(1.1), Reading.CANNOT_TELL)
