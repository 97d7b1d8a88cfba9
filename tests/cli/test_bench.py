import csv
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from kassay.cli import app
from kassay.errors import UsageError

HARNESS = Path(__file__).parents[1] / "cases" / "harness"
QUICK = ["--device", "cpu", "--declared-only", "--runs", "8"]


def rows(path):
    with open(path, newline="") as stream:
        return list(csv.DictReader(stream))


def test_four_ranks_write_a_row_for_each_case_and_a_result_that_compare_reads(tmp_path):
    table, saved = str(tmp_path / "r.csv"), str(tmp_path / "r.json")
    arguments = [str(HARNESS / "all_reduce_mean.py"), "--num-cards", "4", "--output", table, "--json", saved]
    done = CliRunner().invoke(app, ["bench", *arguments, *QUICK])
    assert (done.exit_code, done.stdout.split()[:2]) == (0, ["PASSED", "all_reduce_mean"]), done.output
    assert [(row["N"], row["num_cards"], row["executed_on"]) for row in rows(table)] == [
        (size, "4", "cpu-engine") for size in ("100", "512")
    ]
    assert CliRunner().invoke(app, ["compare", saved, saved]).exit_code == 0
    leaner = json.loads(Path(saved).read_text())
    leaner["timings"][1]["counts"]["custom"]["loaded_bytes"] //= 2
    (tmp_path / "leaner.json").write_text(json.dumps(leaner))
    done = CliRunner().invoke(app, ["compare", str(tmp_path / "leaner.json"), saved, "--json", table])
    assert (done.exit_code, json.loads(Path(table).read_text())["trend"]) == (5, "worse")


def test_two_torchrun_nodes_are_one_job_and_exit_alike(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # The op is right until it has been timed for a while, so the job goes through every stage.
    (tmp_path / "op.py").write_text(
        (HARNESS / "all_reduce_mean.py").read_text()
        + "import itertools\nCALLS, right = itertools.count(), custom_op\n"
        + "custom_op = lambda x: right(x) * (len(x) == 100 or dist.get_rank() == 0 or next(CALLS) < 12)\n"
    )
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes", "2", "--master-addr", "127.0.0.1"]
    bench = ["-m", "kassay", "bench", "op.py", "--output", "r.csv", "--json", "r.json", *QUICK]
    nodes = [
        subprocess.Popen(
            [*torchrun, "--master-port", str(port), "--node-rank", str(node), *bench],
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for node in range(2)
    ]
    try:
        (first, first_errors), (second, second_errors) = (node.communicate(timeout=240) for node in nodes)
    finally:
        for node in nodes:
            node.terminate()
    assert (first.split()[:1], second) == (["WRONG"], ""), first_errors
    assert "On rank 1:" in first
    assert all("exitcode: 5" in errors for errors in (first_errors, second_errors))
    saved = json.loads((tmp_path / "r.json").read_text())
    assert (saved["num_cards"], len(saved["timings"]), saved["untimed"]) == (2, 1, [{"N": 512}])
    assert rows(tmp_path / "r.csv") == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--num-cards", "0"], "1 or more"),
        (["--num-cards", "10000000"], "has memory for"),
        (["--output", "."], "--output . is a folder"),
        (["--output", "r", "--json", "r"], "the same file"),
        (["--output", "op.py"], "would overwrite the operator file"),
        (["--baseline", "eager"], "golden or compile"),
    ],
)
def test_a_bad_option_is_refused(tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    Path("op.py").touch()
    error = CliRunner().invoke(app, ["bench", "op.py", *arguments]).exception
    assert isinstance(error, UsageError)
    assert words in str(error)


def test_an_older_table_does_not_outlive_a_run_that_fails(tmp_path):
    (table := tmp_path / "r.csv").write_text("N,golden_min_us\n1,2\n")
    assert isinstance(CliRunner().invoke(app, ["bench", os.devnull, "--output", str(table)]).exception, UsageError)
    assert rows(table) == []
