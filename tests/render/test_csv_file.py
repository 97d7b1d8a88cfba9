import csv
from dataclasses import replace

import pytest

from kassay.render.csv_file import write_csv
from kassay.results import CaseResult, Finding, Platform, Verdict
from kassay.timing.figures import BenchResult, CaseTiming, Measure, Metric, Side
from kassay.timing.statistics import paired_speedup, summarise

TIMES = {Side.GOLDEN: [4.0, 6.0, 20.0], Side.CUSTOM: [1.0, 2.0, 12.0]}
STANDARD = [f"{side}_{name}_us" for side in ("golden", "custom") for name in ("min", "max", "median", "average")]
STANDARD += ["speedup_min", "speedup_max", "speedup_median", "speedup_average"]


def result_with(*labels, executed_on="hardware"):
    speedups = {Side.GOLDEN: paired_speedup(*TIMES.values())} if executed_on == "hardware" else {}
    measure = Measure(
        source="a clock", times={side: summarise(each) for side, each in TIMES.items()}, speedups=speedups
    )
    rest = {"shapes": (), "metric": Metric.WALL, "cache": "cold", "warmups": 5, "stable": True, "fresh_runs": 3}
    return BenchResult(
        operator="op",
        platform=Platform(executed_on=executed_on, device="a card"),
        seed=0,
        findings=(),
        cases=tuple(CaseResult(labels=each, verdict=Verdict.PASSED) for each in labels),
        timings=tuple(CaseTiming(labels=each, measures={Metric.WALL: measure}, **rest) for each in labels),
    )


@pytest.fixture
def rows(tmp_path):
    def rows(result):
        write_csv(result, tmp_path / "r.csv")
        assert [path.name for path in tmp_path.iterdir()] == ["r.csv"]
        with open(tmp_path / "r.csv", encoding="utf-8-sig", newline="") as stream:
            return list(csv.reader(stream))

    return rows


def test_the_labels_come_first_and_then_the_standard_columns(rows):
    header, first, second = rows(result_with({"S": 2048}, {"S": 1, "H": -7}))
    assert header[:14] == ["S", "H", *STANDARD]
    assert (first[:2], second[:2]) == (["2048", ""], ["1", "-7"])
    assert list(map(float, first[2:14])) == pytest.approx([4, 20, 6, 10, 1, 12, 2, 5, 4, 20 / 12, 3, 2])


def test_times_on_the_engine_are_labelled_and_give_no_speed_up(rows):
    row = dict(zip(*rows(result_with({"S": 1}, executed_on="cpu-engine")), strict=True))
    assert row["executed_on"] == "cpu-engine"
    assert not any(value for name, value in row.items() if "speedup" in name or "event" in name or "kernel" in name)


def test_a_failed_run_leaves_the_header_alone(rows):
    failure = Finding(kind="timed-run", verdict=Verdict.WRONG, message="")
    (header,) = rows(replace(result_with({"S": 1}), findings=(failure,)))
    assert header[:13] == ["S", *STANDARD]


@pytest.mark.parametrize("label", ["=1+1", "+x", "-x", "@SUM(A1)", "\t=1", " =1"])
def test_a_label_is_never_a_formula(rows, label):
    header, row = rows(result_with({label: label}))
    assert header[0] == row[0] == f"'{label}"


def test_awkward_labels_come_back_as_they_were(rows):
    header, row = rows(result_with({"形状": 'a,"b"\nc', "runs": "many"}))
    assert (header[:2], row[:2]) == (["形状", "label_runs"], ['a,"b"\nc', "many"])
