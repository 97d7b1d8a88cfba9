import textwrap

import pytest

from .kernelbench_sources import IMPORTS, KERNEL, RELU, SMALL


@pytest.fixture
def answer_path(tmp_path):
    return tmp_path / "an answer.py"


@pytest.fixture
def judge(check_path, tmp_path, answer_path):
    def judge(problem, answer, *, sizes=SMALL, formula=RELU, **options):
        path = tmp_path / "1_问题.py"
        path.write_text(IMPORTS + problem + textwrap.dedent(sizes), encoding="utf-8")
        answer_path.write_text(IMPORTS + KERNEL.replace("FORMULA", formula) + answer, encoding="utf-8")
        return check_path(path, answer=answer_path, **{"declared_only": True, **options})

    return judge
