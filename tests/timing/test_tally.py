from kassay.timing.tally import Tally


def tally(place, *files):
    counted = Tally()
    for code, speedup in files:
        findings = [{"kind": "shape", "message": ""}] * bool(code)
        fields = {"file": "a", "verdict": "wrong" if code else "passed", "exit_code": code, "findings": findings}
        counted.add(fields | {"executed_on": place, "geometric_mean": speedup and {"estimate": speedup}})
    return counted


def test_fast_p_is_the_share_of_all_files_that_are_right_and_faster():
    counted = tally("hardware", (0, 0.7), (0, 1.0), (0, 1.6), (5, 9.0), (0, None))
    assert counted.fast_p == {"0": 0.8, "0.5": 0.6, "1": 0.2, "1.5": 0.2, "2": 0.0}


def test_only_times_on_hardware_count():
    for place in ("cpu-engine", "mock"):
        assert tally(place, (0, 9.0)).fast_p == {"0": 1.0, "0.5": None, "1": None, "1.5": None, "2": None}
