import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from kassay.judge.compare import Tolerance, compare
from kassay.judge.reference import measure
from kassay.results import Verdict
from kassay.tracing.poison import poisoned

PASSED, UNCHECKED, WRONG = Verdict.PASSED, Verdict.UNCHECKED, Verdict.WRONG
DTYPES = [torch.float32, torch.float16, torch.bfloat16]
FP8 = torch.float8_e4m3fn


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def reference_for(golden, *inputs, **options):
    def run_golden(mark):
        copies = [x.clone() for x in inputs]
        mark(copies)
        return golden(*copies)

    return measure(run_golden, **options)


def verdicts(reference, *outputs):
    return [compare(output, reference).verdict for output in outputs]


def changed(tensor, index, value):
    tensor = tensor.clone()
    tensor[index] = value
    return tensor


def serial_sum(x):
    return torch.from_numpy(np.add.accumulate(x.numpy(), axis=-1)[..., -1])


@pytest.mark.parametrize("dtype", [*DTYPES, torch.float64])
def test_a_right_softmax_passes_and_zeros_do_not_though_all_values_are_small(dtype):
    x = torch.randn(4, 8192).to(dtype)
    right = (x.double().exp() / x.double().exp().sum(1, keepdim=True)).to(dtype)
    reference = reference_for(lambda x: x.softmax(1), x)
    assert verdicts(reference, right, right * 0, right * 1.05, right.roll(1)) == [PASSED, WRONG, WRONG, WRONG]


def test_one_wrong_element_among_a_million_is_named_with_both_values():
    x = torch.full((1_000_000,), 2.0)
    comparison = compare(changed(x * x + 1, -1, 0), reference_for(lambda x: x * x + 1, x))
    (finding,), (figures,) = comparison.findings, comparison.figures
    assert "1 of 1,000,000" in finding.message
    assert "[999999], is 0 where the golden has 5" in finding.message
    assert "yardsticks" in finding.message
    assert (figures.wrong_elements, figures.largest_error) == (1, 5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_wrong_small_row_or_column_does_not_hide_behind_large_ones(dtype, transposed):
    a, b = (torch.randn(32, 64) * torch.logspace(-6, 3, 32)[:, None]).to(dtype), torch.randn(64, 48).to(dtype)
    arrange = torch.t if transposed else torch.clone
    right = (a.double() @ b.double()).to(dtype)
    reference = reference_for(lambda a, b: arrange(a @ b), a, b)
    assert verdicts(reference, arrange(right), arrange(changed(right, 3, right[3] * 1.3))) == [PASSED, WRONG]


def test_wrong_values_do_not_hide_behind_a_masks_fill_value():
    x, mask = torch.randn(8, 8), torch.eye(8, dtype=torch.bool)
    reference = reference_for(lambda x: (x * 3).masked_fill(mask, -1e30), x)
    assert verdicts(reference, (x * 3).masked_fill(mask, -1e30), (x * 3.01).masked_fill(mask, -1e30)) == [PASSED, WRONG]


def test_a_row_that_is_all_rounding_does_not_excuse_the_others():
    x, bias = torch.randn(8, 32), changed(torch.zeros(8, 1), 0, -1e9)
    right = (x + bias).softmax(1)
    reference = reference_for(lambda x: (x + bias).softmax(1), x)
    assert verdicts(reference, right, changed(right, 5, right[5] * 1.01)) == [PASSED, WRONG]


def test_elements_on_a_discontinuity_do_not_excuse_the_others():
    x = (torch.randn(20, 50) * 3).bfloat16()
    assert verdicts(reference_for(torch.frac, x), x - x.trunc(), x.frac() * 1.1) == [PASSED, WRONG]


@pytest.mark.parametrize("order", [torch.clone, lambda x: x.sort().values, torch.abs])
def test_a_long_serial_float32_sum_passes(order):
    x = order(torch.randn(8, 30_000))
    assert verdicts(reference_for(lambda x: x.sum(1), x), serial_sum(x)) == [PASSED]


def test_a_single_element_is_not_failed_by_the_goldens_luck():
    for _ in range(40):
        x = torch.randn(1, 5).bfloat16()
        right = (x * x.flip(1)).float().sum(1).bfloat16()
        assert verdicts(reference_for(lambda x: x @ x[0].flip(0), x), right) != [WRONG]


def test_lost_precision_is_wrong():
    x = torch.randn(128, 384).half()
    narrow = torch.from_numpy(np.add.accumulate(x.numpy(), axis=1)[:, -1])
    assert verdicts(reference_for(lambda x: x.float().sum(1).half(), x), narrow) == [WRONG]
    assert verdicts(reference_for(torch.exp, x.float()), x.exp().float()) == [WRONG]


def test_tf32_passes_only_where_it_is_allowed():
    a, b = torch.randn(2, 32, 64)
    cut_a, cut_b = ((x.view(torch.int32) & -(1 << 13)).view(torch.float32) for x in (a, b.T.contiguous()))
    assert verdicts(reference_for(torch.matmul, a, b.T), cut_a @ cut_b) == [WRONG]
    assert verdicts(reference_for(torch.matmul, a, b.T, tf32=True), cut_a @ cut_b, a @ b.T * 1.01) == [PASSED, WRONG]


def test_an_absolute_error_is_allowed_for_tanh_until_it_is_much_of_the_result():
    x = torch.randn(500)
    by_sigmoid = [verdicts(reference_for(torch.tanh, x * s), 2 * (2 * s * x).sigmoid() - 1) for s in (1e-3, 1e-7)]
    assert by_sigmoid == [[PASSED], [WRONG]]


def test_values_that_depend_on_no_input_keep_their_precision():
    def rotate(x, dtype=torch.float32):
        return (x * (torch.arange(2048) * 0.7).to(dtype).float().cos()).bfloat16()

    x = torch.randn(2048).bfloat16()
    assert verdicts(reference_for(rotate, x), rotate(x), rotate(x, torch.bfloat16)) == [PASSED, WRONG]


def test_a_copy_or_a_cast_must_be_exact():
    x = torch.randn(100)
    truncated = (x.view(torch.int32) >> 16).short().view(torch.bfloat16)
    assert verdicts(reference_for(lambda x: x.flip(0).bfloat16(), x), x.bfloat16().flip(0), truncated.flip(0)) == [
        PASSED,
        WRONG,
    ]


def test_nan_and_infinities_must_match_in_place_and_sign():
    x = torch.tensor([-1.0, 0.0, 2.0, math.inf])
    right = torch.tensor([math.nan, -math.inf, math.log(2), math.inf])
    others = [changed(right, *edit) for edit in ((0, 0), (1, math.inf), (1, -3e38), (2, math.nan), (3, math.nan))]
    assert verdicts(reference_for(torch.log, x), right, *others) == [PASSED] + [WRONG] * 5


def test_an_overflow_of_the_output_must_be_an_infinity():
    x = torch.tensor([3.0, 300.0]).half()
    reference = reference_for(torch.square, x)
    assert verdicts(reference, *torch.tensor([[9, math.inf], [9, 65504], [9.5, math.inf]]).half()) == [
        PASSED,
        WRONG,
        WRONG,
    ]


def test_a_golden_that_overflows_in_its_own_dtype_neither_fails_the_truth_nor_passes_zeros():
    def normalise(x):
        return x * x.square().mean(1, keepdim=True).rsqrt()

    x = (torch.randn(4, 64) * 500).half()
    right = normalise(x.double()).half()
    assert verdicts(reference_for(normalise, x), right, right * 0, right * 1.1) == [PASSED, UNCHECKED, WRONG]


def test_a_result_that_is_all_cancellation_is_unchecked_unless_it_is_zero():
    x = torch.randn(64) + 3
    assert verdicts(reference_for(lambda x: x * (1 + 1e-8) - x, x), x * 1e-8) == [UNCHECKED]
    assert verdicts(reference_for(lambda x: (x - x.mean()).sum(), x), torch.tensor(1e-6), x[0]) == [PASSED, WRONG]


def test_a_golden_in_numpy_leaves_small_gaps_unchecked():
    x = torch.rand(64) + 1
    reference = reference_for(lambda x: torch.from_numpy(np.exp(x.numpy())), x)
    assert verdicts(reference, x.exp(), x.exp() * 1.00001, x.exp() * 1.01) == [PASSED, UNCHECKED, WRONG]


@pytest.mark.parametrize("output", [None, (), {"a": None}, "text", object()])
def test_nothing_compared_is_unchecked(output):
    assert verdicts(reference_for(lambda: output), output) == [UNCHECKED]


def test_a_golden_that_is_all_nan_is_unchecked():
    x = -torch.ones(3)
    assert verdicts(reference_for(torch.sqrt, x), x.sqrt()) == [UNCHECKED]
    overflowed = (x * -100).exp() / (x * -100).exp()
    assert verdicts(reference_for(lambda x: (x * -100).exp() / (x * -100).exp(), x), overflowed) == [UNCHECKED]


def test_an_empty_tensor_is_compared_by_its_shape():
    assert verdicts(reference_for(torch.exp, torch.ones(0, 4)), torch.ones(0, 4), torch.ones(4, 0)) == [PASSED, WRONG]


def test_pythons_own_values_are_compared():
    x = torch.rand(50)
    total = math.fsum(x.tolist())
    reference = reference_for(lambda x: (x.sum().item(), len(x), "sum", None), x)
    outputs = (total, 50, "sum", None), (total + 0.01, 50, "sum", None), (total, 49, "sum", None), (total, 50, "", None)
    assert verdicts(reference, *outputs) == [PASSED, WRONG, WRONG, WRONG]


def test_complex_outputs_are_compared_in_both_parts():
    x = torch.randn(64)
    right = torch.from_numpy(np.fft.fft(x.double().numpy())).to(torch.complex64)
    assert verdicts(reference_for(torch.fft.fft, x), right, right.conj()) == [PASSED, WRONG]


def test_large_integers_are_exact():
    x = torch.tensor([2**60, 5])
    assert verdicts(reference_for(lambda x: x + 1, x), x + 1, changed(x + 1, 0, 2**60)) == [PASSED, WRONG]


def test_a_threshold_on_an_input_is_exact_but_on_a_computed_value_may_tie():
    x = torch.tensor([0.1, 0.5, 0.9])
    assert verdicts(reference_for(lambda x: x > 0.5, x), x > 0.5, x >= 0.5) == [PASSED, WRONG]
    assert verdicts(reference_for(lambda x: x > x.mean(), x), x > 0.5, x >= 0.5, x > 0) == [PASSED, PASSED, WRONG]


def test_a_value_does_not_tie_with_itself():
    def keep_top_three(x, test=torch.ge):
        scores = x.exp()
        return scores * test(scores, scores.topk(3).values[:, -1:])

    x = torch.randn(4, 20)
    assert verdicts(reference_for(keep_top_three, x), keep_top_three(x), keep_top_three(x, torch.gt)) == [PASSED, WRONG]


def test_any_order_of_tied_indices_is_right_but_no_repeat_and_no_other_index():
    x = torch.tensor([[1.0, 7, 7, 3, 7, 9]])
    outputs = torch.tensor([[[5, 4, 2]], [[5, 1, 4]], [[5, 4, 4]], [[5, 1, 3]], [[1, 5, 2]], [[5, 1, 6]]])
    for golden in (lambda x: x.topk(3).indices, lambda x: x.argsort(descending=True)[:, :3]):
        assert verdicts(reference_for(golden, x), *outputs) == [PASSED] * 2 + [WRONG] * 4


def test_a_stable_sort_fixes_the_order_of_ties():
    reference = reference_for(lambda x: x.argsort(stable=True), torch.tensor([2.0, 1, 1]))
    assert verdicts(reference, *torch.tensor([[1, 2, 0], [2, 1, 0]])) == [PASSED, WRONG]


def test_floats_that_hang_on_a_tie_may_take_either_side():
    scores, table = torch.tensor([[1.0, 1.0, 0.0], [0.0, 1.0, 2.0]]), torch.randn(3, 20)
    reference = reference_for(lambda scores, table: table[scores.argmax(1)] * 2, scores, table)
    assert verdicts(reference, table[[0, 2]] * 2, table[[1, 2]] * 2, table[[0, 1]] * 2) == [PASSED, PASSED, WRONG]
    assert [finding.kind for finding in compare(table[[1, 2]] * 2, reference).findings] == ["near-tie"]


def test_a_tie_may_decide_between_a_number_and_an_infinity():
    x = torch.tensor([0.1, 0.5, 0.9])
    reference = reference_for(lambda x: x.masked_fill(x < x.mean(), -math.inf), x)
    outputs = (x.masked_fill(x < bound, -math.inf) for bound in (0.4, 0.6, 0.0, 1.0))
    assert verdicts(reference, *outputs) == [PASSED, PASSED, WRONG, WRONG]


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_quantiser_may_round_ties_either_way_but_not_truncate(dtype):
    def quantise(x, rounding=torch.round):
        return (rounding(x.float() / (x.float().abs().amax(1, keepdim=True) / 127)) + 128).to(torch.uint8)

    x = (torch.randn(16, 256) * 4).round().to(dtype)
    by_reciprocal = ((x.double() * (127 / x.double().abs().amax(1, keepdim=True)) + 0.5).floor() + 128).to(torch.uint8)
    outputs = by_reciprocal, quantise(x, torch.trunc), (quantise(x) - 1).clamp(min=0)
    assert verdicts(reference_for(quantise, x), *outputs) == [PASSED, WRONG, WRONG]


def test_float8_outputs_are_codes():
    x = torch.randn(500)
    reference = reference_for(lambda x: (x / 0.3).to(FP8), x)
    assert verdicts(reference, (x * (1 / 0.3)).to(FP8), (x / 0.31).to(FP8)) == [PASSED, WRONG]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int32])
@pytest.mark.parametrize("variant", [0, 1])
def test_poison_in_an_output_is_called_never_written(dtype, variant):
    x = torch.ones(2, 4, dtype=dtype)
    with poisoned(variant):
        output = torch.empty(2, 8, dtype=dtype)
    output[:, :4] = x
    (finding,) = compare(output, reference_for(lambda x: F.pad(x, (0, 4)), x)).findings
    assert "8 of 16" in finding.message
    assert "never written" in finding.message


def test_a_tolerance_replaces_the_rule_and_says_when_zeros_would_pass():
    x = torch.rand(100)
    reference = reference_for(lambda x: x.softmax(0), x)
    off = x.softmax(0) * 1.01
    assert not compare(off, reference, tolerance=Tolerance(0, 0.02)).findings
    assert compare(off, reference, tolerance=Tolerance(0, 0.005)).verdict is WRONG
    assert compare(changed(off, 0, math.nan), reference, tolerance=Tolerance(1, 1)).verdict is WRONG
    (note,) = compare(off, reference, tolerance=Tolerance(0.1, 0)).findings
    assert (note.kind, note.verdict) == ("zeros-would-pass", PASSED)
