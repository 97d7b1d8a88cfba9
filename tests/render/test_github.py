from dataclasses import replace

import pytest

from kassay.render.github import annotations, guards
from kassay.results import Finding, Result, SourceLine, Verdict


@pytest.fixture
def annotate(tmp_path, monkeypatch):
    (workspace := tmp_path / "repository").mkdir()
    monkeypatch.setenv("GITHUB_WORKSPACE", str(workspace))
    for file in (tmp_path / "library.py", workspace / "a,b: 算.py"):
        file.touch()

    def annotate(verdict, *files, strict=False, **changes):
        suspects = tuple(SourceLine(str(tmp_path / file), 7) for file in files)
        finding = replace(Finding(kind="k", verdict=verdict, message="m", suspects=suspects), **changes)
        result = Result(operator="op", platform=None, seed=0, findings=(finding,), strict=strict, sources=())
        return list(annotations(result, workspace / "a,b: 算.py"))

    return annotate


def test_it_is_on_the_first_suspect_in_the_workspace_and_escaped(annotate):
    changes = {"message": "5%0A\n::error::x", "case": {"N": "1,line=9::\n"}}
    (line,) = annotate(Verdict.WRONG, "library.py", "repository/a,b: 算.py", **changes)
    assert line.startswith(
        "::error file=a%2Cb%3A 算.py,line=7,title=kassay%3A WRONG op N=1%2Cline=9%3A%3A::5%250A%0A::error::x%0A"
    )
    assert len(line.splitlines()) == 1


def test_with_no_line_it_is_on_the_operator_file(annotate):
    assert annotate(Verdict.UNCHECKED) == ["::error file=a%2Cb%3A 算.py,title=kassay%3A UNCHECKED op::m"]


def test_fragile_warns_unless_strict_and_a_note_is_silent(annotate):
    assert annotate(Verdict.FRAGILE)[0].startswith("::warning ")
    assert annotate(Verdict.FRAGILE, strict=True)[0].startswith("::error ")
    assert annotate(Verdict.PASSED) == []


def test_commands_are_stopped_round_text_that_looks_like_one(monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    before, after = guards("ERROR\n  ::add-mask::x")
    assert after == f"::{before.removeprefix('::stop-commands::').strip()}::\n"
    assert guards("x[::2]") == ("", "")
