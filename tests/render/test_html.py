import re
from dataclasses import replace

import pytest

from kassay.render.html import roofline, timing
from kassay.render.html.charts import Axis
from kassay.render.html.page import page


def text_of(*results):
    return " ".join(re.sub(r"(?s)<head>.*</head>|<[^>]+>", " ", page(results)).split())


def test_the_engines_times_are_never_a_devices(saved):
    engine = saved("bench-engine")
    assert "Times on the CPU engine, not on a GPU" in (text := text_of(engine))
    assert "not run on hardware" in text
    assert "Speed-up" not in text
    assert timing.speedups(replace(saved("bench-mock"), platform=engine.platform)) is None
    assert "Times on the mock, not on hardware" in text_of(saved("bench-mock"))


def test_a_speed_up_lies_within_its_interval_on_its_side_of_one(saved):
    chart = timing.speedups(saved("bench-mock"))
    faster, _, slower, _ = chart.rows
    assert slower.span[1] < chart.mark < faster.span[0] < faster.dot < faster.span[1]
    assert faster.dot - chart.mark == pytest.approx(chart.mark - slower.dot, abs=0.02)  # 2 and 1/2.


def test_a_softmax_lies_on_the_slope_of_the_roofline(saved):
    roof = roofline.roofline(saved("bench-engine"))
    assert (roof.memory, roof.peak) == ("3.35 TB/s", "66.9 T operations a second")  # An H100's data sheet.
    _, _, (ridge_x, ridge_y), _ = roof.roofs[-1]
    for _, (x, y), _ in roof.points:
        assert 0 < x < ridge_x
        assert (1 - y) / x == pytest.approx((1 - ridge_y) / ridge_x)


def test_checkpoints_are_listed_in_the_order_of_their_runs(everything):
    found = re.findall(r"run (\d) v · line 2 (\w+)", text_of(everything("v")))
    assert found == [("1", "right"), ("2", "wrong"), ("3", "intrusive"), ("4", "v")]


def test_a_page_stays_small_for_noise_in_a_huge_tensor(everything):
    result = everything("x")
    assert len(page([replace(result, findings=result.findings[:1])])) < 120_000


def test_many_results_come_gravest_first_and_none_is_no_pass(saved):
    text = text_of(*[saved("bench-engine")] * 100, saved("exec-unsafe"))
    assert text.startswith("UNSAFE 101 results 1 unsafe 100 passed unsafe program.py")
    assert text_of().startswith("UNCHECKED 0 results")


@pytest.mark.parametrize("is_log", [False, True])
@pytest.mark.parametrize("values", [[], [0], [5, 5], [999, 1001], [0.9, 3], [1e-3, 1e9], [1e-300, 1e300]])
def test_an_axis_has_a_few_ticks_in_order(values, is_log):
    places = [place for place, _ in Axis.over(values, is_log=is_log).ticks()]
    assert 1 <= len(places) <= 5
    assert places == sorted(set(places))


def test_a_known_mistake_is_explained_and_an_unknown_name_is_passed_over(saved):
    result = saved("check-wrong")
    finding = replace(result.findings[0], mistakes=("from-a-later-version", "divided-twice"))
    text = text_of(replace(result, findings=(finding,)))
    assert "Known mistake: divided by the sum twice" in text and "the second division makes 1.5" in text
