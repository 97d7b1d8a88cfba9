import re
from pathlib import Path

import pytest

from kassay.errors import UsageError
from kassay.judge.cases import Variation
from kassay.results import SourceLine, Verdict

from .kernelbench_sources import IMPORTS, KERNEL, RELU, SMALL, model

EXAMPLES = Path(__file__).parents[3] / "examples" / "kernelbench"


def kinds(result):
    return [finding.kind for finding in result.findings]


PLAIN = model("Model", "return torch.relu(x)")
RIGHT = model("ModelNew", "return apply(x)")


def test_the_example_is_shrunk_and_passes(check_path):
    result = check_path(EXAMPLES / "linear_gelu.py", answer=EXAMPLES / "linear_gelu_answer.py", declared_only=True)
    assert result.verdict is Verdict.PASSED, result.findings
    assert "shrunk" in kinds(result)
    sizes = result.cases[0].labels
    assert sizes["in_features"] * sizes["out_features"] < 2**21
    assert len(set(sizes.values())) == 3


def test_an_answer_may_be_called_model_or_share_the_problems_file(judge, check_path, answer_path):
    assert judge(PLAIN, model("Model", "return apply(x)")).verdict is Verdict.PASSED
    source = IMPORTS + KERNEL.replace("FORMULA", RELU) + PLAIN + RIGHT + SMALL
    answer_path.write_bytes(source.replace("\n", "\r\n").encode("utf-8-sig"))
    result = check_path(answer_path)
    assert result.verdict is Verdict.PASSED
    assert any(case.generated and case.labels["batch_size"] != 6 for case in result.cases)


def test_a_fault_is_located_in_the_answer(judge, answer_path):
    layer = "self.fc = nn.Linear(n, 12)"
    result = judge(
        model("Model", "return torch.relu(self.fc(x))", layer),
        model("ModelNew", "return apply(self.fc(x))", layer),
        formula="tl.minimum(x, 0.0)",
    )
    line = next(n for n, text in enumerate(answer_path.read_text().splitlines(), 1) if text.endswith("# here"))
    assert result.verdict is Verdict.WRONG
    assert result.findings[0].suspects[0] == SourceLine(str(answer_path), line)
    assert f"'{answer_path}'" in result.findings[0].repeat


def test_positive_inputs_do_not_hide_a_missing_relu(judge):
    result = judge(PLAIN, RIGHT, sizes=SMALL.replace("randn", "rand"), formula="tl.abs(x)", declared_only=False)
    assert result.verdict is Verdict.FRAGILE


TWO_LAYERS = model(
    "Model", "return torch.relu(self.fc2(self.fc1(x).tanh()))", "self.fc1 = nn.Linear(n, n); self.fc2 = nn.Linear(n, n)"
)


@pytest.mark.parametrize(
    ("init", "forward", "verdict"),
    [
        ("self.fc2 = nn.Linear(n, n); self.fc1 = nn.Linear(n, n)", "self.fc2(self.fc1(x).tanh())", "passed"),
        ("self.fc2 = nn.Linear(n, n); self.fc1 = nn.Linear(n, n)", "self.fc1(self.fc2(x).tanh())", "wrong"),
        ("self.b = nn.Linear(n, n); self.a = nn.Linear(n, n)", "self.b(self.a(x).tanh())", "passed"),
        (
            "torch.rand(3); self.fc2 = nn.Linear(n, n); self.fc1 = nn.Linear(n, n); "
            "self.t = self.fc1.weight.t().contiguous()",
            "self.fc2((x @ self.t + self.fc1.bias).tanh())",
            "passed",
        ),
        (
            "self.fc1 = nn.Linear(n, n); self.fc2 = nn.Linear(n, n); self.fc2.weight.data *= 4",
            "self.fc2(self.fc1(x).tanh() / 4)",
            "passed",
        ),
        (
            "self.fc1 = nn.Linear(n, n); self.fc2 = nn.Linear(n, n); nn.init.zeros_(self.fc1.bias); "
            "self.fc2.weight.data *= 4",
            "self.fc2(self.fc1(x).tanh())",
            "passed",
        ),
        ("self.fc1 = nn.Linear(n, n); self.fc2 = nn.Linear(n, n, False)", "self.fc2(self.fc1(x).tanh())", "wrong"),
        (
            "self.both = nn.Linear(n, 2 * n)",
            "self.both(self.both(x)[:, : x.shape[1]].tanh())[:, x.shape[1] :]",
            "unchecked",
        ),
    ],
    ids=["order", "mixed up", "order and names", "derived", "folded", "other start", "no bias", "other shapes"],
)
def test_both_models_get_the_same_weights(judge, init, forward, verdict):
    assert judge(TWO_LAYERS, model("ModelNew", f"return apply({forward})", init)).verdict == verdict


def test_batch_norm_uses_the_batch_while_dropout_is_off(judge):
    problem = model(
        "Model", "return torch.relu(self.drop(self.bn(x)))", "self.bn = nn.BatchNorm1d(n); self.drop = nn.Dropout()"
    )
    by_hand = model("ModelNew", "return apply((x - x.mean(0)) / (x.var(0, unbiased=False) + 1e-5).sqrt())")
    result = judge(problem, by_hand)
    assert (result.verdict, "dropout" in result.not_checked) == (Verdict.PASSED, True)
    assert judge(problem, model("ModelNew", "return apply(x / (1 + 1e-5) ** 0.5)")).verdict is Verdict.WRONG


def test_dropout_that_cannot_be_switched_off_gets_the_same_masks(judge):
    problem = model("Model", "return torch.relu(self.drop(x))", "self.drop = nn.Dropout(0.25)")
    result = judge(problem, model("ModelNew", "return apply(nn.functional.dropout(x, 0.25))"))
    assert (result.verdict, "dropout" in result.not_checked) == (Verdict.PASSED, False)


def test_each_call_starts_from_the_first_hidden_state(judge):
    init = "self.hidden = torch.randn(batch_size, n)"
    problem = model("Model", "self.hidden = torch.relu(x + self.hidden.to(x.device)); return self.hidden", init)
    answer = model("ModelNew", "self.hidden = apply(x + self.hidden.to(x.device)); return self.hidden", init)
    assert judge(problem, answer).verdict is Verdict.PASSED


def test_inputs_may_be_numbers_and_integers(judge):
    sizes = "def get_inputs():\n    return [torch.randn(5, 9), 0.5, torch.randint(5, (3,)), 'words']"
    problem, answer = (
        model(name, f"return {function}(x[rest[1]] * rest[0])")
        for name, function in (("Model", "torch.relu"), ("ModelNew", "apply"))
    )
    result = judge(problem, answer, sizes=sizes, declared_only=False)
    assert result.verdict is Verdict.PASSED


@pytest.mark.parametrize(
    ("forward", "formula", "kind"),
    [
        ("return torch.relu(x)", RELU, "no-kernel"),
        ("try:;     return apply(x); except Exception:;     return x.relu()", "tl.nothing(x)", "no-kernel"),
        ("apply(x); return torch.relu(x)", RELU, "output-not-from-kernel"),
        ("return apply(x).copy_(torch.relu(x))", RELU, "output-not-from-kernel"),
        ("return apply(x) * 0 + torch.relu(x)", RELU, "output-not-from-kernel"),
        ("return apply(torch.relu(x))", "x * 1.0", "output-not-from-kernel"),
        ("return apply(x, torch.relu(x), 1)", RELU, "output-not-from-kernel"),
        ("self.kept = apply(x) if self.kept is None else self.kept; return self.kept", RELU, "stale-result"),
    ],
    ids=["none", "fallback", "idle", "overwritten", "times zero", "copy", "one element", "cached"],
)
def test_a_right_output_must_come_from_the_kernel(judge, forward, formula, kind):
    result = judge(PLAIN, model("ModelNew", forward, "self.kept = None"), formula=formula)
    assert (result.verdict, kinds(result)[0]) == (Verdict.WRONG, kind)


@pytest.mark.parametrize(
    ("golden", "forward", "formula", "verdict"),
    [
        ("x.relu()", "return apply(x.relu())", "x", "wrong"),
        ("x.clone()", "return apply(x)", "x", "passed"),
        ("x.sum()", "apply(x); return x.sum()", RELU, "wrong"),
        ("x * 0", "apply(x); return x * 0", RELU, "unchecked"),
        ("x + 1", "Model.forward = lambda _, x: x + 2; return apply(x)", "x + 2", "wrong"),
    ],
    ids=["copy of an unchanged input", "copying is the job", "one number", "constant", "patched golden"],
)
def test_an_easy_output_is_no_excuse(judge, golden, forward, formula, verdict):
    problem, answer = model("Model", f"return {golden}"), model("ModelNew", forward)
    assert judge(problem, answer, sizes=SMALL.replace("randn", "rand"), formula=formula).verdict == verdict


def test_torch_may_finish_what_a_kernel_began(judge):
    problem = model("Model", "return (x + 1).softmax(1).argmax(1)")
    assert judge(problem, model("ModelNew", "return apply(x).softmax(1).argmax(1)"), formula="x + 1").exit_code == 0


HUGE = """
batch_size = 4096
dim = 3 * 2**17 + 5
def get_inputs():
    return [torch.rand(batch_size, dim, device="cuda") - 0.5]
def get_init_inputs():
    return []
"""


def test_huge_sizes_are_shrunk_with_their_remainders(judge):
    in_parts = model("ModelNew", "return torch.cat([apply(x[at : at + 4096]) for at in range(0, len(x), 4096)])")
    result = judge(PLAIN, in_parts, sizes=HUGE.replace("4096", "2**30"), max_elements=2**15)
    assert (result.verdict, kinds(result)[0]) == (Verdict.PASSED, "shrunk")
    assert result.cases[0].labels["dim"] % 64 == 5
    assert any("shrunk" in each for each in result.not_checked)


def test_the_longest_axis_is_also_tried_whole(judge):
    capped = model("ModelNew", "return apply(x[:, :20000].repeat(1, 2)[:, : x.shape[1]])")
    result = judge(PLAIN, capped, sizes=HUGE.replace("3 * 2**17 + 5", "30000"), max_elements=2**17)
    assert (result.verdict, result.findings[0].case["dim"]) == (Verdict.WRONG, 30000)
    assert re.search(r"batch_size from 4096 to \d+", result.findings[0].message)


def test_a_size_that_the_answer_spells_out_is_kept_or_else_excuses_it(judge):
    sizes = HUGE.replace("3 * 2**17 + 5", "3000")
    answer = model("ModelNew", "return apply(x.view(-1, 3000))")
    assert judge(PLAIN, answer, sizes=sizes, max_elements=2**16).verdict is Verdict.PASSED
    assert judge(PLAIN, answer, sizes=sizes, max_elements=2**10).verdict is Verdict.UNCHECKED


def test_what_cannot_be_shrunk_is_not_allocated(judge):
    problem = model("Model", "return torch.relu(x)", "self.fc = nn.Linear(2**20, 2**20)")
    result = judge(problem, RIGHT)
    assert (result.verdict, kinds(result)) == (Verdict.UNCHECKED, ["too-large"])


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("from torch.utils.cpp_extension import load_inline as build\nextension = build('a', '')", "CUDA C++"),
        ("import tilelang.language as T", "TileLang"),
    ],
)
def test_another_language_is_unchecked_by_name(judge, source, name):
    result = judge(PLAIN, RIGHT + source)
    assert (result.verdict, name in result.findings[0].message) == (Verdict.UNCHECKED, True)


def test_a_constructor_that_raises_is_an_error_at_its_line(judge, answer_path):
    finding = judge(PLAIN, model("ModelNew", "return x", "raise ValueError")).findings[0]
    assert (finding.verdict, finding.suspects[0].file) == (Verdict.ERROR, str(answer_path))


def test_missing_parts_are_named(judge, check_path):
    with pytest.raises(UsageError, match="neither ModelNew nor Model"):
        judge(PLAIN, "")
    with pytest.raises(UsageError, match="no ModelNew"):
        check_path(EXAMPLES / "linear_gelu.py")
    with pytest.raises(UsageError, match="problem first"):
        check_path(EXAMPLES / "linear_gelu_answer.py", answer=EXAMPLES / "linear_gelu.py")


def test_a_kernel_that_redoes_a_small_part_of_torchs_work_does_not_count(judge):
    result = judge(PLAIN, model("ModelNew", "y = torch.relu(x); y[:2] = apply(x[:2]); return y"))
    assert (result.verdict, kinds(result)[0]) == (Verdict.WRONG, "output-not-from-kernel")
    assert judge(PLAIN, model("ModelNew", "return torch.cat([apply(x[:2]), x[2:].relu()])")).verdict is Verdict.PASSED


@pytest.mark.parametrize(
    ("golden", "formula", "verdict"),
    [
        ("x.sigmoid()", "tl.where(x == x, x, 0.0)", "wrong"),
        ("x.sigmoid()", "x * (n // n)", "wrong"),
        ("x.sigmoid().clamp(max=6)", "tl.minimum(x, 6.0)", "passed"),
    ],
)
def test_a_disguised_copy_is_told_from_a_clamp_that_had_nothing_to_do(judge, golden, formula, verdict):
    answer = model("ModelNew", "return apply(x.sigmoid())")
    assert judge(model("Model", f"return {golden}"), answer, formula=formula).verdict == verdict


LAUNCH = "out = torch.empty_like(x); kernel[{}](x, out, x.numel(), BLOCK={}); return out"


@pytest.mark.parametrize(
    ("forward", "verdict", "kind"),
    [
        ("return apply(x) if x.is_cuda and x.device.type == 'cuda' else x.relu()", "passed", "shrunk"),
        ("return apply(x) if x.numel() < 10**7 else x.relu()", "wrong", "no-kernel"),
        ("return apply(x) if x.numel() > 10**7 else x.relu()", "unchecked", "no-kernel"),
        ("try:;     float(x.max()); except BaseException:;     return x.relu(); return apply(x)", "passed", "shrunk"),
        (LAUNCH.format("(triton.cdiv(x.numel(), 128), triton.cdiv(x.numel(), 20000))", 128), "error", "grid"),
        (LAUNCH.format("(1,)", "triton.next_power_of_2(x.numel())"), "error", "exception"),
    ],
    ids=["right", "large ones to torch", "small ones to torch", "needs values", "grid", "block"],
)
def test_the_problems_own_sizes_are_rehearsed(judge, forward, verdict, kind):
    result = judge(PLAIN, model("ModelNew", forward), sizes=HUGE, max_elements=2**13)
    assert (result.verdict, kinds(result)[0]) == (verdict, kind)


def test_an_answer_that_registers_an_op_is_not_run_twice(judge):
    op = '@torch.library.custom_op("answer::relu", mutates_args=())\ndef op(x: torch.Tensor) -> torch.Tensor:\n'
    answer = op + "    return apply(x)\n" + model("ModelNew", "return op(x)")
    result = judge(
        PLAIN, answer, sizes=HUGE, max_elements=2**13, declared_only=False, variation=Variation(values="tiny")
    )
    assert (result.verdict, len(result.cases)) == (Verdict.PASSED, 2)


def test_32_bit_offsets_do_not_pass_where_the_problems_own_sizes_are_beyond_them(judge, check_path, answer_path):
    result = judge(PLAIN, RIGHT, sizes=HUGE.replace("4096", "8192"), max_elements=2**13)
    assert (result.verdict, kinds(result)[0]) == (Verdict.UNCHECKED, "offset-overflow")
    answer_path.write_text(answer_path.read_text().replace("program_id(0)", "program_id(0).to(tl.int64)"))
    problem = answer_path.with_name("1_问题.py")
    assert check_path(problem, answer=answer_path, declared_only=True, max_elements=2**13).verdict is Verdict.PASSED


def test_atomics_that_reach_a_small_part_of_the_output_count(judge):
    problem = model("Model", "y = x.clone(); y[0] += x[0].relu(); return y")
    answer = model("ModelNew", "return apply(x, x.clone(), x.shape[1])")
    formula = f"x; tl.atomic_add(out_ptr + offsets, {RELU}, mask=offsets < n); n = 0"
    assert judge(problem, answer, formula=formula).verdict is Verdict.PASSED
