import json

import pytest

from kassay.errors import UsageError
from kassay.workflows.sweep.ledger import Ledger


def record(file):
    return {"key": "k", "file": file, "verdict": "passed", "findings": []}


def files(path):
    return [json.loads(line)["file"] for line in path.read_bytes().splitlines()]


def test_a_kill_at_any_byte_loses_only_the_line_that_was_cut(tmp_path):
    path = tmp_path / "results.jsonl"
    with Ledger(path) as ledger:
        ledger.add(record("a"))
        ledger.add(record("核\u2028"))
    whole = path.read_bytes()
    for size in range(whole.index(b"\n") + 1, len(whole) + 1, 1):
        path.write_bytes(whole[:size])
        with Ledger(path) as ledger:
            ledger.resume(lambda _: True)
            ledger.add(record("c"))
        assert files(path) == ["a", *["核\u2028"] * (size >= len(whole) - 1), "c"]


def test_results_that_no_longer_stand_are_kept_aside_and_the_lock_holds(tmp_path):
    with Ledger(path := tmp_path / "results.jsonl") as ledger:
        for name in "abc":
            ledger.add(record(name))
        assert ledger.resume(lambda each: each["file"] != "b") == 1
        ledger.add(record("d"))
        with pytest.raises(UsageError, match="Another sweep"), Ledger(path):
            pass
    assert (files(path), files(ledger.superseded)) == (["a", "c", "d"], ["b"])


@pytest.mark.parametrize("text", ["my notes", '{"axes": {}}\n', '{"key": \n{"key": '])
def test_another_kind_of_file_is_left_alone(tmp_path, text):
    (path := tmp_path / "results.jsonl").write_text(text)
    with pytest.raises(UsageError, match="Line 1"), Ledger(path) as ledger:
        ledger.resume(lambda _: True)
    assert path.read_text() == text
