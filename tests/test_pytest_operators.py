import os
import subprocess
import sys
from xml.etree.ElementTree import parse

import pytest

HEAD = """\
import torch
from operator_api import *
DTYPE = torch.float32
make_cases = lambda runtime: [OperatorCase(((n,),), {"N": n}) for n in SIZES]
golden = lambda x: x * 2
SIZES = 4, 8
"""
FILES = {
    "ops/right.py": HEAD + "SIZES = 0, 4, 4\ncustom_op = lambda x: x + x",
    "ops/wrong.py": HEAD + "custom_op = lambda x: x * (2 if len(x) == 4 else 3)",
    "ops/fragile.py": HEAD + "custom_op = lambda x: x * (2 if x.is_contiguous() else 3)",
    "ops/unchecked.py": HEAD + "SIZES = 4,\ngolden = custom_op = lambda x: None",
    "ops/empty.py": HEAD + "SIZES = 0,\ncustom_op = golden",
    "ops/算子 crash.py": HEAD + "import os\nSIZES = 4,\ncustom_op = lambda x: os.abort()",
    "ops/broken.py": "def make_cases(:",
    "ops/helper.py": "raise SystemExit",
    "tests/test_own.py": "import sys\ndef test_no_torch(): assert 'torch' not in sys.modules",
}


@pytest.fixture
def run(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")

    def run(*arguments, ini=""):
        (tmp_path / "pytest.ini").write_text(f"[pytest]\ntestpaths = tests\n{ini}")
        command = [sys.executable, "-m", "pytest", "--junitxml", "r.xml", *arguments]
        environment = os.environ | {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(tmp_path)}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


def outcomes(folder):
    return {
        f"{test.get('classname')} {test.get('name')}": next((x.tag for x in test if x.tag != "properties"), "passed")
        for test in parse(folder / "r.xml").iter("testcase")
    }


def test_each_case_is_a_test_and_what_is_unchecked_never_passes(run, tmp_path):
    done = run("--kassay-device", "cpu", ini="kassay_operators = ops")
    assert outcomes(tmp_path) == {
        "tests.test_own test_no_torch": "passed",
        "ops.right case[N=0]": "skipped",
        "ops.right case[N=4,#2]": "passed",
        "ops.right case[N=4,#3]": "passed",
        "ops.right generated": "passed",
        "ops.wrong case[N=4]": "passed",
        "ops.wrong case[N=8]": "failure",
        "ops.wrong generated": "skipped",
        "ops.fragile case[N=4]": "passed",
        "ops.fragile case[N=8]": "passed",
        "ops.fragile generated": "passed",
        "ops.unchecked case[N=4]": "failure",
        "ops.unchecked generated": "skipped",
        "ops.empty case[N=0]": "skipped",
        "ops.empty generated": "failure",
        "ops.算子 crash case[N=4]": "failure",
        "ops.算子 crash generated": "skipped",
        "ops.broken load": "failure",
    }
    assert "FragileWarning: FRAGILE" in done.stdout
    assert "\n::error file=ops/wrong.py,line=7," in done.stdout


def test_under_xdist_a_strict_run_of_the_generated_cases_alone_fails(run, tmp_path):
    options = ["--kassay-operators", "ops/[fw]*.py", "--kassay-strict", "--kassay-device", "cpu"]
    done = run(*options, "-n", "1", "-k", "generated")
    assert outcomes(tmp_path) == {"ops.fragile generated": "failure", "ops.wrong generated": "failure"}
    assert "\n::error file=ops/fragile.py" in done.stdout


def test_a_project_that_does_not_ask_loads_nothing_more(run, tmp_path):
    suite = "import sys\ndef test_it(): assert {x for x in sys.modules if 'kassay.' in x} == {'kassay.pytest_plugin'}"
    (tmp_path / "tests/test_own.py").write_text(suite)
    assert run(".").returncode == 0


@pytest.mark.parametrize("arguments", [["--kassay-operators", "opz/*.py"], ["--kassay-strict"]])
def test_an_option_that_would_check_nothing_is_refused(run, arguments):
    assert run(*arguments).returncode == pytest.ExitCode.USAGE_ERROR
