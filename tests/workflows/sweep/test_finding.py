import json

import pytest

from kassay.errors import UsageError
from kassay.workflows.sweep.finding import find_items

PROBLEM = "class Model: pass\ndef get_inputs(): pass\n"
ANSWER = "class ModelNew: pass\n"
OPERATOR = "def make_cases(runtime): pass\ndef custom_op(): pass\n"


@pytest.fixture
def found(tmp_path):
    def found(files, folder="", problems=None):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8-sig")
        return find_items([tmp_path / folder], problems and tmp_path / problems)

    return found


def test_modules_are_passed_over_and_broken_files_are_not(found):
    files = {
        "a.py": "import os, kernels\n" + OPERATOR,
        "kernels.py": "from deep import x",
        "deep/x.py": "",
        "junk.py": "?",
    }
    items, skipped = found(files | {".venv/b.py": OPERATOR, "summary.json": "{}"})
    assert [item.file.name for item in items] == ["a.py", "junk.py"]
    assert sorted(each.name for each in skipped) == ["kernels.py", "x.py"]
    assert [each.name for each in items[0].files()] == ["a.py", "kernels.py", "x.py"]


def test_answers_find_their_problems_by_name(found, tmp_path):
    problems = dict.fromkeys(("kb/level1/1_Add.py", "kb/level1/12_Mul.py", "kb/level2/1_Conv.py"), PROBLEM)
    wanted = {
        "level_1_problem_1_sample_0_kernel.py": "1_Add",
        "level_2_problem_1_sample_3_kernel.py": "1_Conv",
        "level_1_problem_7_sample_0_kernel.py": None,
        "12_Mul_second.py": "12_Mul",
        "1_Conv/try.py": "1_Conv",
        "level2/1.py": "1_Conv",
        "1.py": None,
    }
    items, _ = found(problems | {f"run/{name}": "" for name in wanted}, "run", "kb")
    assert {
        str(each.file.relative_to(tmp_path / "run")): each.problem and each.problem.stem for each in items
    } == wanted
    assert all(each.complaint for each in items if each.problem is None)


def test_the_only_problem_of_a_folder_is_that_of_its_answers(found):
    items, _ = found({"problem.py": PROBLEM, "one.py": ANSWER + "def custom_op(): pass", "whole.py": PROBLEM + ANSWER})
    assert [(each.file.stem, each.problem and each.problem.stem) for each in items] == [
        ("one", "problem"),
        ("whole", None),
    ]


def test_a_solution_depends_on_its_definition_and_workloads(found):
    solution = json.dumps({"definition": "add", "spec": {"entry_point": "a.py::run"}, "sources": []})
    items, _ = found({"definitions/x/add.json": "{}", "workloads/x/add.jsonl": "", "solutions/mine.json": solution})
    assert [[file.name for file in each.files()] for each in items] == [["mine.json", "add.json", "add.jsonl"]]


def test_a_folder_with_nothing_to_judge_is_refused(found):
    with pytest.raises(UsageError, match="--problems"):
        found({"problem.py": PROBLEM})
