import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from kassay.cli import app
from kassay.errors import UsageError
from kassay.plans import check_plan

EXAMPLES = Path(__file__).parents[2] / "examples" / "plans"


@pytest.fixture
def plan(tmp_path):
    def plan(source, *options):
        path, saved = source, tmp_path / "result.json"
        if not isinstance(source, Path):
            (path := tmp_path / "我的 plan.py").write_bytes(source.encode())
        run = CliRunner().invoke(app, ["plan", str(path), "--json", str(saved), *map(str, options)])
        return run, json.loads(saved.read_text(encoding="utf-8"))

    return plan


def test_the_attention_example_holds_and_claims_no_device(plan):
    run, saved = plan(EXAMPLES / "attention.py")
    assert (run.exit_code, saved["verdict"], saved["executed_on"], len(saved["cases"])) == (0, "passed", None, 5)
    assert saved["not_checked"] and len(saved["code_hash"]) == 64


def test_another_chip_is_only_another_profile(plan, tmp_path):
    resources = {"cores": 2, "memories": {"local": {"capacity_bytes": 2**17}}}
    (path := tmp_path / "small.json").write_text(json.dumps({"profile": "small", "resources": resources}))
    run, saved = plan(EXAMPLES / "attention.py", "--profile", path)
    assert (run.exit_code, [finding["kind"] for finding in saved["findings"]]) == (5, ["plan-capacity"])


@pytest.mark.parametrize(
    ("name", "kind", "case", "code", "words"),
    [
        ("greedy_wrong", "plan-cores", {"lengths": "[2, 2, 2]"}, "plan.task(", "on core 2"),
        ("double_buffer_wrong", "plan-overwrite", {}, "copy.write(", "with 3 tasks"),
    ],
)
def test_the_wrong_examples_get_their_line_and_a_counter_example(plan, name, kind, case, code, words):
    run, saved = plan(path := EXAMPLES / f"{name}.py")
    (finding,) = saved["findings"]
    assert (run.exit_code, finding["kind"], finding["case"]) == (5, kind, case) and words in run.output
    assert code in path.read_text().splitlines()[finding["suspects"][0]["line"] - 1]


@pytest.mark.parametrize(
    ("source", "code", "kind"),
    [
        ("def make_plan(plan): pass", 3, "plan-empty"),
        ("def make_plan(plan): plan.output('out', (0, 8))", 3, "plan-empty"),
        ("CASES = []\ndef make_plan(plan): plan.memory('m', 8).buffer('b', 8)", 3, "plan-empty"),
        ("def make_plan(plan): 1 // 0", 4, "exception"),
        ("def make_plan(plan): raise SystemExit(0)", 4, "exception"),
        ("import os\ndef make_plan(plan): os._exit(0)", 4, "crash"),
        (
            "\ufeff# 分块\r\ndef make_plan(plan):\r\n    plan.task(plan.output('[red]输出', 4)[:])\r\n",
            0,
            "plan-checked",
        ),
        ("CASES = ({'x': x} for x in [float('nan')])\ndef make_plan(plan, x): plan.output('out', 1)", 5, "plan-gap"),
    ],
)
def test_verdicts(plan, source, code, kind):
    run, saved = plan(source)
    assert (run.exit_code, [finding["kind"] for finding in saved["findings"]]) == (code, [kind])


def test_an_endless_plan_times_out_at_its_line(plan):
    run, saved = plan("def make_plan(plan):\n    while True: pass", "--timeout", 2)
    (finding,) = saved["findings"]
    assert (run.exit_code, finding["kind"], finding["suspects"][0]["line"]) == (4, "timeout", 2)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("", "no make_plan"),
        ("def make_plan(plan, rows): pass", "rows"),
        ("CASES = [17]\ndef make_plan(plan): pass", "dictionaries"),
        ("PROFILE = 'absent.json'\ndef make_plan(plan): pass", "absent.json"),
        ("def make_plan(plan): plan.output('out', 5 / 2)", "plan.py:1"),
    ],
)
def test_an_invalid_plan_is_refused_and_saved_as_such(plan, source, words):
    run, saved = plan(source)
    assert isinstance(run.exception, UsageError) and words in str(run.exception)
    assert saved["findings"][0]["kind"] == "invalid"


def test_neither_the_command_nor_its_worker_imports_torch(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    for arguments in (["plan", EXAMPLES / "attention.py"], ["explain"], ["explain", "race"]):
        prelude = f"import os; os.environ['PYTHONPATH'] = os.pathsep.join([{str(tmp_path)!r}, *sys.path])"
        code = f"import sys; {prelude}; sys.modules['torch'] = None; from kassay.cli import main; main()"
        run = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr


def test_the_plans_in_the_manual_get_the_verdicts_that_it_gives():
    verdicts = []
    for source in re.findall(
        r"```python\n(.*?)```", (EXAMPLES.parents[1] / "docs" / "plan.md").read_text("utf-8"), re.S
    ):
        exec(source, names := {})
        verdicts.append(check_plan(names["make_plan"], names.get("CASES", [{}])).verdict)
    assert verdicts == ["wrong", "passed", "passed"]
