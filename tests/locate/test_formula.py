"""Faults that float64 does not cure: each is planted on the line that ends in `# here`."""

import os
import runpy
from pathlib import Path

import pytest
import torch

import kassay
from kassay.render.terminal import render
from kassay.results import Verdict
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.check.stages import check_file

NORM = """
import triton
import triton.language as tl

DTYPE = torch.bfloat16


def make_cases(runtime):
    return [OperatorCase(((5, 100),), {"ROWS": 5, "WIDTH": 100})]


def golden(x):
    return torch.nn.functional.layer_norm(x, x.shape[1:], eps=1e-5)


@triton.jit
def kernel(x_ptr, out_ptr, stride, width, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    inside = cols < width
    x = tl.load(x_ptr + row * stride + cols, mask=inside, other=0.0).to(tl.float32)
    mean = tl.sum(x, axis=0) / width
    centred = tl.where(inside, x - mean, 0.0)
    variance = tl.sum(centred * centred, axis=0) / width
    out = centred * tl.rsqrt(variance + eps)
    tl.store(out_ptr + row * width + cols, out, mask=inside)


def custom_op(x):
    x = x.contiguous()
    rows, width = x.shape
    out = torch.empty_like(x)
    epsilon = 1e-5
    grid = (rows,)
    kernel[grid](x, out, x.stride(0), width, epsilon, BLOCK=triton.next_power_of_2(width))
    return out
"""
ONLINE = """
import triton
import triton.language as tl


def make_cases(runtime):
    return [OperatorCase(((6, 70), (70,)), {"ROWS": 6, "KEYS": 70})]


def golden(scores, values):
    return scores.softmax(-1) @ values


@triton.jit
def kernel(s_ptr, v_ptr, out_ptr, n, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    peak, total, acc = -float("inf"), 0.0, 0.0
    for start in range(0, n, BLOCK):
        keys = start + tl.arange(0, BLOCK)
        s = tl.load(s_ptr + row * n + keys, mask=keys < n, other=-float("inf"))
        v = tl.load(v_ptr + keys, mask=keys < n, other=0.0)
        new_peak = tl.maximum(peak, tl.max(s, axis=0))
        fade = tl.exp(peak - new_peak)
        p = tl.exp(s - new_peak)
        total = total * fade + tl.sum(p, axis=0)
        acc = acc * fade + tl.sum(p * v, axis=0)
        peak = new_peak
    tl.store(out_ptr + row, acc / total)


def custom_op(scores, values):
    out = scores.new_empty(len(scores))
    kernel[(len(scores),)](scores, values, out, scores.shape[1], BLOCK=16)
    return out
"""


def planted(source, right, wrong):
    [line] = [line for line in source.splitlines() if right in line]
    return source.replace(line, line.replace(right, wrong) + "  # here")


def first_line(result):
    assert result.findings and result.findings[0].suspects, render(result).plain
    return [result.findings[0].suspects[0].line]


@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        (NORM, "centred, axis=0) / width", "centred, axis=0) / (width - 1)"),
        (NORM, "epsilon = 1e-5", "epsilon = 1e-6"),
        (NORM, "cols < width", "cols <= width"),
        (NORM, "tl.where(inside, x - mean, 0.0)", "x - mean"),
        (NORM, "grid = (rows,)", "grid = (rows - 1,)"),
        (NORM, "x.stride(0)", "x.stride(1)"),
        (ONLINE, "acc * fade + ", "acc + "),
        (ONLINE, "range(0, n, BLOCK)", "range(0, n - BLOCK, BLOCK)"),
        (ONLINE, 'other=-float("inf")', "other=0.0"),
    ],
    ids=["n-1", "epsilon", "mask", "padding", "grid", "stride", "rescale", "bound", "other"],
)
def test_the_faulty_line_is_the_first_suspect(check, marked, source, right, wrong):
    result = check(planted(source, right, wrong))
    assert result.exit_code == 5
    assert first_line(result) == marked(), render(result).plain


@pytest.mark.parametrize("source", [NORM, ONLINE])
def test_the_right_kernels_pass(check, source):
    assert check(source).verdict is Verdict.PASSED


def test_the_source_shows_where_values_part_and_the_edit_that_cures_it(check, operator_path):
    result = check(planted(NORM, "variance + eps", "variance - eps"))
    lines = operator_path.read_text().splitlines()
    golden = 1 + next(number for number, line in enumerate(lines) if "layer_norm" in line)
    remarks = {lines[each.line.line - 1].split()[0]: each.text for each in result.findings[0].remarks}
    assert remarks["variance"] == f"matches the golden (golden: line {golden})"
    assert remarks["out"] == f"first value that differs (golden: line {golden})"
    assert "tl.rsqrt(variance + eps)" in result.findings[0].edit.new
    assert "+ out = centred * tl.rsqrt(variance + eps)" in render(result).plain
    assert "variance - eps" in operator_path.read_text()


def test_values_that_are_never_loaded_are_a_lead_only_if_the_golden_depends_on_them(check):
    def remarks(*sources):
        return " ".join(each.text for each in check(*sources).findings[0].remarks)

    assert "never loads" in remarks(planted(ONLINE, "s_ptr + row * n + keys", "s_ptr + keys"))
    padded = "def golden(s, v):\n    return (s - 1e30 * (torch.arange(70) >= 60)).softmax(-1) @ v\n"
    shorter = ONLINE.replace("keys < n", "keys < 60")
    assert check(shorter, padded).verdict is Verdict.PASSED
    assert "never loads" not in remarks(planted(shorter, "acc * fade + ", "acc + "), padded)


def test_an_edit_that_cures_one_case_of_two_is_not_shown(check, marked):
    result = check(
        """
        def golden(x):
            return x * (0.3 if x.shape[1] == 32 else 0.7)

        def custom_op(x):
            return x * 0.7  # here
        """
    )
    assert first_line(result) == marked()
    assert result.findings[0].edit is None


def test_a_fault_under_the_rounding_noise_is_wrong_unless_it_is_meant(check):
    source = planted(NORM, "epsilon = 1e-5", "epsilon = 1e-6")
    [finding] = [each for each in check(source).findings if each.verdict is Verdict.WRONG]
    assert finding.kind == "different-formula"
    assert "APPROXIMATE" in finding.message
    for result in (check(source, "APPROXIMATE = True\n"), check(source, rtol=0.02, atol=0.02)):
        assert result.verdict is Verdict.PASSED
        assert "approximation" in [each.kind for each in result.findings]


def test_a_gap_under_the_rounding_of_float32_is_a_note(check):
    result = check("def custom_op(x):\n    return x * 2 + 1e-10\n")
    assert result.verdict is Verdict.PASSED
    assert "minute-gap" in [each.kind for each in result.findings]


def test_plain_torch_with_another_structure_and_its_backward_pass(check, marked):
    result = check(
        """
        GRADIENTS = True

        def golden(x):
            return x.log_softmax(-1)

        class Fused(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                shifted = x - x.amax(-1, keepdim=True)
                out = shifted - shifted.exp().sum(-1, keepdim=True).log()
                ctx.save_for_backward(out)
                return out

            @staticmethod
            def backward(ctx, upstream):
                p = ctx.saved_tensors[0].exp()
                total = upstream.mean(-1, keepdim=True)  # here
                return upstream - p * total

        custom_op = Fused.apply
        """
    )
    assert first_line(result) == marked(), render(result).plain


def test_a_golden_that_launches_a_kernel_has_a_truth_and_fingerprints_too(check, marked):
    source = """
        import triton
        import triton.language as tl

        def make_cases(runtime):
            return [OperatorCase(((6, 3000),))]

        @triton.jit
        def serial(x_ptr, out_ptr, n):
            total = 0.0
            for i in range(n):
                total += tl.exp(tl.load(x_ptr + tl.program_id(0) * n + i))
            tl.store(out_ptr + tl.program_id(0), total)

        def golden(x):
            serial[(len(x),)](x, out := x.new_empty(len(x)), x.shape[1])
            return out

        def custom_op(x):
            weights = x.exp()
            return weights.sum(1)
    """
    assert check(source).verdict is Verdict.PASSED
    assert (
        first_line(check(planted(source.replace("3000", "50"), "weights.sum(1)", "weights[:, 1:].sum(1)"))) == marked()
    )


def test_after_a_verdict_on_hardware_the_engine_compares_formulas_and_names_the_line(
    check, operator_path, marked, monkeypatch
):
    check("def custom_op(x):\n    doubled = x + x\n    return doubled * 1.000001  # here\n")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1] / "cases" / "plugin"), prepend=os.pathsep)
    monkeypatch.setenv("MOCK_EXECUTED_ON", "hardware")
    operator_path.write_text(operator_path.read_text().replace("float32", "bfloat16"))
    result = check_file(operator_path, CheckOptions(device="mock", declared_only=True))
    assert (result.platform.executed_on, result.findings[0].kind) == ("hardware", "different-formula")
    assert first_line(result) == marked()


def test_a_wrong_dtype_gets_its_line_whatever_the_result_is_called(check, marked):
    result = check(
        """
        golden = lambda x: {"LSE": x * 2}

        def custom_op(x):
            return {"LSE": (x * 2).half()}  # here
        """
    )
    assert (result.findings[0].kind, first_line(result)) == ("dtype", marked())


def test_a_large_case_is_shrunk_first(check, marked):
    large = 'def make_cases(runtime):\n    return [OperatorCase(((900, 1000),), {"ROWS": 900, "WIDTH": 1000})]\n'
    result = check(planted(NORM, "tl.where(inside, x - mean, 0.0)", "x - mean"), large)
    assert "Located on the smaller case" in result.findings[0].message
    assert first_line(result) == marked()


def test_past_the_memory_cap_a_sample_of_programs_is_recorded_and_then_none(monkeypatch, operator_path, marked):
    operator_path.write_text("import torch\n" + planted(NORM, "variance + eps", "variance - eps"))
    op = runpy.run_path(str(operator_path))

    def finding(cap):
        monkeypatch.setattr("kassay.locate.tape.MOST_BYTES", cap)
        return kassay.check(op["custom_op"], op["golden"], torch.randn(200, 100), declared_only=True).findings[0]

    sampled = finding(3 * 2**20)
    assert [sampled.suspects[0].line] == marked()
    assert not any("never" in each.text or "unwritten" in each.text for each in sampled.remarks)
    assert "No line is named" in finding(2**10).message


def test_a_file_with_a_bom_crlf_and_chinese_text_is_edited_at_the_right_place(check, check_path, operator_path, marked):
    check(planted(NORM, "epsilon = 1e-5", 'epsilon = {"方差": 1e-6}["方差"]'))
    operator_path.write_bytes(operator_path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    result = check_path(operator_path)
    assert first_line(result) == marked()
    assert 'epsilon = {"方差": 1e-05}["方差"]' in result.findings[0].edit.new


def test_the_api_names_the_line_and_runs_no_edited_host_code():
    factors = set()

    def custom(x):
        factors.add(factor := 0.25)
        return x.exp() * factor

    result = kassay.check(custom, lambda x: x.exp() * 0.5, torch.randn(4, 9), declared_only=True)
    assert custom.__code__.co_firstlineno + 2 in [each.line for each in result.findings[0].suspects]
    assert factors == {0.25}
