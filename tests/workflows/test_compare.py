"""Saved results: reading them, and finding what got worse."""

import json

import pytest

from kassay.errors import UsageError
from kassay.render.changes import render_changes
from kassay.timing.changes import Trend
from kassay.timing.figures import Metric
from kassay.workflows.saved.compare import compare_results
from kassay.workflows.saved.reading import read_result


def saved(times=(100, 200), *, spread=0.01, verdicts=(), cache="cold", traffic=None, **changes):
    def timing(size, time):
        custom = {"median_us": time, "low_us": time * (1 - spread), "high_us": time * (1 + spread)}
        work = {"loaded_bytes": traffic, "stored_bytes": 0, "collective_bytes": 0, "vector_operations": 5}
        return {
            "labels": {"N": size},
            "shapes": [[size]],
            "metric": "event",
            "measures": {"event": {"times": {"custom": custom}}},
            "cache": cache,
            "counts": traffic and {"custom": {**work, "matrix_operations": {}}},
        }

    verdicts = verdicts or ["passed"] * len(times)
    return {
        "schema_version": 1,
        "operator": "op",
        "verdict": verdicts[-1],
        "strict": False,
        "executed_on": "cpu-engine" if traffic else "hardware",
        "device": "a card",
        "target": None,
        "cases": [{"labels": {"N": n}, "verdict": each, "generated": False} for n, each in enumerate(verdicts)],
        "timings": [timing(size, time) for size, time in enumerate(times)],
        "untimed": [],
    } | changes


@pytest.fixture
def read(tmp_path):
    def read(document, encoding="utf-8"):
        (tmp_path / "r.json").write_text(document if isinstance(document, str) else json.dumps(document), encoding)
        return read_result(tmp_path / "r.json")

    return read


@pytest.mark.parametrize(
    ("before", "after", "trend", "code"),
    [
        (saved(), saved((104, 200)), Trend.SAME, 0),
        (saved(), saved((50, 200)), Trend.BETTER, 0),
        (saved(), saved((10, 220)), Trend.WORSE, 5),
        (saved(), saved((100, 220), spread=0.2), Trend.CANNOT_TELL, 3),
        (saved(), saved(spread=0.5), Trend.CANNOT_TELL, 3),
        (saved(), saved((100,)), Trend.NOT_COMPARED, 3),
        (saved(), saved((100, 200, 300)), Trend.SAME, 0),
        (saved(), saved(cache="warm"), Trend.NOT_COMPARED, 3),
        (saved(), saved(device="another"), Trend.NOT_COMPARED, 3),
        (saved(), saved(num_cards=2), Trend.NOT_COMPARED, 3),
        (saved(), saved(traffic=100), Trend.NOT_COMPARED, 3),
        (saved(), saved((), verdicts=["passed", "wrong"]), Trend.WORSE, 5),
        (saved(), saved(verdict="fragile"), Trend.WORSE, 5),
        (saved((), verdicts=["wrong"]), saved((), verdicts=["wrong"]), Trend.STILL_FAILS, 5),
        (saved((), verdicts=["wrong"]), saved((1,)), Trend.BETTER, 0),
        (saved(traffic=100), saved((900, 900), traffic=100), Trend.SAME, 0),
        (saved(traffic=100), saved((1, 1), traffic=106), Trend.WORSE, 5),
    ],
)
def test_the_gravest_change_decides(read, before, after, trend, code):
    comparison = compare_results(read(before), read(after), 0.05, None)
    assert (comparison.trend, comparison.trend.exit_code) == (trend, code)
    assert render_changes(comparison).plain.startswith(trend.upper())


def test_the_mean_needs_every_case(read):
    assert compare_results(read(saved()), read(saved((200, 1600))), 0.05, None).geometric_mean == pytest.approx(4)
    assert compare_results(read(saved()), read(saved((200,))), 0.05, None).geometric_mean is None


@pytest.mark.parametrize(("document", "metric"), [(saved(), Metric.KERNEL), (saved(traffic=1), Metric.EVENT)])
def test_no_clock_stands_in_for_the_one_that_is_asked_for(read, document, metric):
    assert compare_results(read(document), read(document), 0.05, metric).trend is Trend.NOT_COMPARED


def test_a_whole_label_may_have_a_point(read):
    pointed = read(json.dumps(saved()).replace('"N": 1', '"N": 1.0'))
    assert compare_results(read(saved()), pointed, 0.05, None).trend is Trend.SAME


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_windows_has_saved_is_read(read, encoding):
    assert read(saved(), encoding) == read(saved())


@pytest.mark.parametrize(
    ("document", "words"),
    [
        ("N,golden_min_us\n", "is not JSON"),
        ([], "no schema_version"),
        (saved(schema_version=2), "schema_version 2"),
        (saved((0,)), r"timings\.0\.measures\.event\.times\.custom\.median_us"),
        (saved((float("nan"),)), "finite"),
        ({name: value for name, value in saved().items() if name != "timings"}, "damaged"),
    ],
)
def test_a_file_that_is_not_a_result_is_refused_with_its_cause(read, document, words):
    with pytest.raises(UsageError, match=words):
        read(document)
