from kassay.render.terminal import render
from kassay.results import CaseResult, Finding, Platform, Result, SourceLine, Verdict

ENGINE = Platform(executed_on="cpu-engine", device="cpu", target="sm_90")


def test_a_failure_gives_the_verdict_the_line_and_the_command(tmp_path):
    (tmp_path / "op.py").write_text("first\nsecond\n")
    finding = Finding(
        kind="race",
        verdict=Verdict.UNSAFE,
        message="[bold]x[/] \x1b[2J",
        case={"N": 3},
        suspects=(SourceLine(str(tmp_path / "op.py"), 2),),
        repeat="kassay check op.py",
    )
    assert render(Result(operator="[red]", platform=ENGINE, seed=0, findings=(finding,))).plain.splitlines() == [
        "UNSAFE  [red]  N=3  (cpu-engine, as sm_90)",
        "[bold]x[/] \\x1b[2J",
        "  op.py",
        "      1 | first",
        "  >   2 | second",
        "Again: kassay check op.py",
        "",
        "Explained in: kassay explain race",
    ]


def test_each_kind_of_fault_is_named_once_unless_it_has_a_diagnosis():
    rows = [("shape", ()), ("race", ()), ("shape", ()), ("different-formula", ("lse-base-2",))]
    findings = tuple(Finding(kind=kind, verdict=Verdict.WRONG, message="", mistakes=names) for kind, names in rows)
    text = render(Result(operator="op", platform=ENGINE, seed=0, findings=findings)).plain
    assert text.endswith("\nExplained in: kassay explain shape; kassay explain race")


def test_a_pass_says_what_was_not_checked():
    cases = (CaseResult(labels={}, verdict=Verdict.PASSED),)
    result = Result(operator="add", platform=ENGINE, seed=0, findings=(), cases=cases, not_checked=("a", "b"))
    assert render(result).plain == "PASSED  add  1 declared case  (cpu-engine, as sm_90)\nNot checked: a; b."
