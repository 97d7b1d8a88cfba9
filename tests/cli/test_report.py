"""`kassay report`, and the output files of every command."""

import json
import os
import shutil
from pathlib import Path
from xml.etree.ElementTree import parse

import pytest
from rich.text import Text
from typer.testing import CliRunner

from kassay.cli import app
from kassay.cli.outputs import Outputs
from kassay.errors import UsageError
from kassay.render.json_file import as_json
from kassay.results import Result
from kassay.workflows.saved.reopening import reopen

ROOT = Path(__file__).parents[2]
SAVED = ROOT / "tests/cases/saved"
"""Results of version 0.1.0, from before they held any source, and what that version printed."""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)


def kassay(*arguments, **options):
    return CliRunner().invoke(app, list(map(str, arguments)), **options)


def holds(new, old):
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.json")), ids=lambda path: path.stem)
def test_an_older_result_opens_whole(path):
    old = json.loads(path.read_text(encoding="utf-8"))
    assert holds(as_json(reopen(path)), old)
    done = kassay("report", path, "--html", "r.html", "--junit", "r.xml")
    word = old.get("answer", old["verdict"]).upper()
    assert (done.exit_code, done.stdout.split()[0]) == (0, word)
    assert f"<title>{word} " in Path("r.html").read_text(encoding="utf-8")
    assert (parse("r.xml").getroot().get("failures") != "0") == (old["verdict"] in ("wrong", "unsafe"))
    if path.stem.startswith("bench"):
        assert done.stdout == path.with_suffix(".txt").read_text(encoding="utf-8")


def test_an_older_result_shows_its_file_only_if_that_has_not_changed_since():
    source = shutil.copy(ROOT / "examples/layer_norm_wrong.py", ".")
    text = (SAVED / "check-wrong.json").read_text().replace("/tmp/kernels", str(Path.cwd()))
    Path("r.json").write_text(text)
    assert kassay("report", "r.json").stdout == (SAVED / "check-wrong.txt").read_text()
    os.utime("r.json", (0, os.stat(source).st_mtime - 10))
    assert "tl.sum" not in kassay("report", "r.json", "--html", "r.html").stdout
    assert "first value that differs" in Path("r.html").read_text(encoding="utf-8")


def test_a_saved_result_gives_the_same_files_after_its_source_has_changed():
    source = Path(shutil.copy(ROOT / "examples/layer_norm_wrong.py", "层 norm.py"))
    source.write_bytes(b"\xef\xbb\xbf" + source.read_bytes().replace(b"\n", b"\r\n"))
    in_actions = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(Path.cwd())}
    files = ["--json", "r.json", "--html", "new/a.html", "--junit", "a.xml"]
    first = kassay("check", source, "--device", "cpu", *files, env=in_actions)
    *printed, annotation = first.stdout.splitlines()
    assert first.exit_code == 5
    assert annotation.startswith("::error file=层 norm.py,line=28,")
    source.write_text("changed\n" * 50)
    assert kassay("report", "r.json", "--html", "b.html", "--junit", "b.xml").stdout.splitlines() == printed
    assert Path("a.xml").read_bytes() == Path("b.xml").read_bytes()
    assert Path("new/a.html").read_bytes() == (html := Path("b.html").read_bytes())
    assert all(part in html for part in (b"centred = x - mean", b'class="borders"', b"Error by op"))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"findings": []}, "its findings say passed"),
        ({"findings": [{"verdict": "wrong"}]}, "damaged at findings.0.kind"),
        ({"seed": float("nan")}, "not a finite number"),
        ({"schema_version": 2}, "schema_version 2"),
        ({"sources": [{"file": "a", "first": 1, "lines": 3}]}, "damaged at sources.0.lines"),
    ],
)
def test_a_damaged_result_is_refused_and_leaves_no_older_report(change, words):
    Path("r.json").write_text(json.dumps(json.loads((SAVED / "check-wrong.json").read_text()) | change))
    Path("r.html").write_text("PASSED")
    error = kassay("report", "r.json", "--html", "r.html").exception
    assert isinstance(error, UsageError)
    assert words in str(error)
    assert "<title>ERROR" in Path("r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("command", ["check", "equiv", "bench"])
def test_every_file_says_that_the_input_was_invalid(command):
    done = kassay(command, "absent.py", "--json", "r.json", "--html", "r.html", "--junit", "r.xml")
    assert isinstance(done.exception, UsageError)
    assert all(b"There is no file absent.py." in Path(f"r.{x}").read_bytes() for x in ("json", "html", "xml"))
    assert parse("r.xml").getroot().get("errors") == "1"


@pytest.mark.parametrize(
    "arguments",
    [
        "report kept --html kept",
        "report kept --junit link",
        "check kept --html hard",
        "check op.py --html kept --junit link",
        "check op.py --json kept --html op.py",
        "equiv --html op.py kept",
    ],
)
def test_nothing_is_lost_to_a_path_that_is_refused(arguments):
    for name in ("kept", "op.py"):
        Path(name).write_text("precious")
    Path("link").symlink_to("kept")
    Path("hard").hardlink_to("kept")
    assert isinstance(kassay(*arguments.split()).exception, UsageError)
    assert {path.read_text() for path in Path().iterdir()} == {"precious"}
    assert len(list(Path().iterdir())) == 4


def test_a_file_that_cannot_be_written_costs_neither_the_others_nor_the_text(capsys):
    with pytest.raises(UsageError, match="Cannot write"), Outputs([], json=Path("a/r"), junit=Path("r.xml")) as outputs:
        Path("a").rmdir()
        outputs.finish(Result(operator="op", platform=None, seed=0, findings=()), Text("PASSED"))
    assert (capsys.readouterr().out, parse("r.xml").getroot().get("errors")) == ("PASSED\n", "0")
