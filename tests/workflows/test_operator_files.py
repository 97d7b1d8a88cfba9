import re

import pytest
import torch

from kassay.errors import UsageError
from kassay.results import Verdict

RIGHT = "\ndef custom_op(x):\n    return x + x\n"
SHARED = """
    SHMEM = ShmemConfig(engine=ShmemEngine.UDMA, local_mem_size=2 * 4 * 32 * 4)
    def build_plan(context):
        (x,) = context.inputs.args
        assert (context.rank, context.world_size, context.label("WIDTH")) == (0, 1, context.case.input_shapes[0][1])
        stage, out = (context.shmem_tensor(x.shape, dtype=x.dtype) for _ in range(2))
        return LaunchPlan(launch=lambda: torch.add(stage.copy_(x), x, out=out), outputs=out, metadata={"any": 1})
    """


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("", "neither"),
        (RIGHT + "build_plan = custom_op", "both"),
        (RIGHT + "golden = 3", "golden must be a function"),
        (RIGHT + "DTYPE = 'float16'", "DTYPE must be a dtype"),
        (RIGHT + "OVERWRITES = ['y']", "names 'y'"),
        (RIGHT + "OVERWRITES = True", "by name or position"),
        (RIGHT + "import no_such_module", r"op.py:16 raised ModuleNotFoundError"),
        (RIGHT + "raise SystemExit", "SystemExit"),
        (RIGHT + "make_cases = lambda runtime: [(4, 4)]", "list of OperatorCase"),
        (RIGHT + "make_cases = lambda runtime: 1 / 0", "op.py:16: make_cases raised ZeroDivisionError"),
        (RIGHT + "make_cases = lambda runtime: [OperatorCase((4, 4))]", "one shape for each input"),
        (RIGHT + "make_cases = lambda runtime: [OperatorCase(((-1,),))]", "one shape for each input"),
        (RIGHT + "input_factory = lambda case, runtime: torch.ones(3)", r"\(tensor,\)"),
        (RIGHT + "DOMAIN = Domain(sizes={'N': (1,)})", "names 'N'"),
        (RIGHT + "DOMAIN = Domain(sizes={'ROWS': ()})", "range or a tuple"),
        (RIGHT + "DOMAIN = Domain(layouts=['diagonal'])", "padded, transposed"),
        ("build_plan = lambda context: None", "must return a LaunchPlan"),
    ],
)
def test_an_invalid_file_is_refused_with_its_cause(check, source, words):
    with pytest.raises(UsageError, match=words):
        check(source)


def test_a_file_that_is_not_utf8_is_refused(check_path, operator_path):
    operator_path.write_text("# 算子\n", encoding="utf-16")
    with pytest.raises(UsageError, match="UTF-8"):
        check_path(operator_path)


def test_a_file_may_be_called_operator_py_and_lie_beside_namesakes_of_python_s_modules(
    check, check_path, operator_path, tmp_path
):
    check(RIGHT)
    folder = tmp_path / "我的 算子"
    folder.mkdir()
    (folder / "colorsys.py").write_text("raise RuntimeError")
    (folder / "neighbour.py").write_text("factor = 2")
    (folder / "operator.py").write_text(operator_path.read_text() + "import colorsys, neighbour\n")
    first = check_path(folder / "operator.py", declared_only=True)
    assert (first.operator, first.verdict) == ("operator", Verdict.PASSED)
    (folder / "neighbour.py").write_text("factor = 2.0")
    assert check_path(folder / "operator.py", declared_only=True).code_hash != first.code_hash


def test_the_pool_of_symmetric_memory_is_enforced_for_each_case(check):
    result = check(SHARED)
    assert [case.verdict for case in result.cases] == [Verdict.PASSED, Verdict.ERROR]
    assert "needs 2048 bytes" in result.findings[0].message


def test_symmetric_memory_must_be_declared(check):
    assert "declare SHMEM" in check(SHARED, "SHMEM = None").findings[0].message


@pytest.mark.parametrize("ending", ["out.copy_(x * 2)", "1 / 0"])
def test_each_plan_is_cleaned_up_once_and_in_reverse(check, tmp_path, ending):
    log = tmp_path / "log"
    check(f"""
        def note(event):
            with open({str(log)!r}, "a") as stream:
                stream.write(event)
        def golden(x):
            note("g")
            return x * 2
        def build_plan(context):
            (x,) = context.inputs.args
            out = context.empty(x.shape)
            note("[")
            context.defer(lambda: note("1]"))
            context.defer(lambda: note("2"))
            return LaunchPlan(
                lambda: (note("l"), {ending}),
                out,
                before_golden=lambda: note("G"),
                before_custom=lambda: note("L"),
                cleanup=lambda: note("c"),
            )
        """)
    assert re.fullmatch(r"(\[(L|G|Ll|Gg)+c21\])+", log.read_text())


def test_cases_that_are_all_empty_are_no_pass(check):
    assert check(RIGHT, "make_cases = lambda runtime: [OperatorCase(((0, 3),))]").verdict is Verdict.UNCHECKED


@pytest.mark.parametrize(
    ("only", "widths"), [(["WIDTH=64"], [64]), (["1"], [32]), (["ROWS=4,WIDTH=32"], [32]), (["ROWS=4"], [32, 64])]
)
def test_only_picks_declared_cases(check, only, widths):
    assert [case.labels["WIDTH"] for case in check(RIGHT, only=only, declared_only=False).cases] == widths


def test_only_lists_the_cases_when_none_matches(check):
    with pytest.raises(UsageError, match="2: ROWS=4 WIDTH=64"):
        check(RIGHT, only=["WIDTH=5"])


def test_a_tolerance_replaces_the_rule(check):
    rough = "\ndef custom_op(x):\n    return x * 2.001\n"
    assert (check(rough).verdict, check(rough, rtol=1e-2).verdict) == (Verdict.WRONG, Verdict.PASSED)


def test_a_failure_is_saved_with_its_inputs_and_both_outputs(check, tmp_path):
    check("\ndef custom_op(x):\n    return x * (3 if x.shape[1] == 64 else 2)\n", save_failure=tmp_path)
    assert [path.name for path in tmp_path.glob("*.pt")] == ["case-2.pt"]
    saved = torch.load(tmp_path / "case-2.pt")
    assert torch.equal(saved["custom"], saved["args"][0] * 3)
    assert torch.equal(saved["golden"], saved["args"][0] * 2)


def test_the_seed_decides_the_inputs(check):
    messages = [check("\ndef custom_op(x):\n    return x\n", seed=seed).findings[0].message for seed in (1, 1, -2)]
    assert messages[0] == messages[1] != messages[2]
