"""Generated cases find what the declared ones miss, and nothing else."""

import shlex

import pytest

from kassay.judge.cases import Variation
from kassay.results import Verdict

WHOLE_BLOCKS_ONLY = """
    def custom_op(x):
        out, end = torch.zeros_like(x), x.shape[1] // 16 * 16
        out[:, :end] = x[:, :end] * 2
        return out
    """
IGNORES_STRIDES = """
    def custom_op(x):
        return x.as_strided(x.shape, (x.shape[1], 1)) * 2
    """
NAIVE_SOFTMAX = """
    def golden(x):
        return x.softmax(1)
    def custom_op(x):
        return x.exp() / x.exp().sum(1, keepdim=True)
    """
OWN_INPUTS = """
    def input_factory(case, runtime):
        return (torch.randn(case.labels["ROWS"], case.labels["WIDTH"], device=runtime.device),)
    """


@pytest.fixture
def explore(check):
    return lambda *sources, **options: check(*sources, declared_only=False, **options)


def faults(result):
    return [finding for finding in result.findings if finding.verdict is not Verdict.PASSED]


def test_a_forgotten_tail_is_fragile_shrunk_and_repeatable(explore):
    result = explore(WHOLE_BLOCKS_ONLY, OWN_INPUTS)
    (finding,) = faults(result)
    assert (result.verdict, result.exit_code, finding.case) == (Verdict.FRAGILE, 0, {"ROWS": 1, "WIDTH": 1})
    words = shlex.split(finding.repeat)
    only, variation = (words[words.index(flag) + 1] for flag in ("--only", "--variation"))
    again = explore(WHOLE_BLOCKS_ONLY, OWN_INPUTS, only=[only], variation=Variation.parse(variation), strict=True)
    assert (again.exit_code, again.findings[0].message) == (5, finding.message)


@pytest.mark.parametrize(
    ("source", "trait"),
    [
        (IGNORES_STRIDES, {"layout": "padded"}),
        (NAIVE_SOFTMAX, {"values": "large"}),
        ("golden = lambda x: x.amax(1)\ncustom_op = lambda x: x.amax(1).clamp(min=0 if x.shape[1] > 9 else -99)", None),
        ("golden = lambda x: x.sort(1)[0]\ncustom_op = lambda x: x.sort(1)[0] * (x.unique().numel() != 3)", None),
    ],
)
def test_views_and_values_show_their_own_faults(explore, source, trait):
    (finding,) = faults(explore(source))
    assert finding.verdict is Verdict.FRAGILE
    assert trait.items() <= finding.case.items() if trait else finding.case["values"] in ("negative", "tied")


def test_a_factory_s_values_vary_only_where_the_file_permits(explore):
    assert explore(NAIVE_SOFTMAX, OWN_INPUTS).verdict is Verdict.PASSED
    assert explore(NAIVE_SOFTMAX, OWN_INPUTS, "DOMAIN = Domain(free_inputs=['x'])").verdict is Verdict.FRAGILE


@pytest.mark.parametrize(
    "sources",
    [
        (WHOLE_BLOCKS_ONLY, "DOMAIN = Domain(sizes={'WIDTH': range(16, 10**9, 16)})"),
        (WHOLE_BLOCKS_ONLY, "DOMAIN = Domain(accepts=lambda case: case.labels['WIDTH'] % 16 == 0)"),
        (WHOLE_BLOCKS_ONLY, "golden = lambda x: (x.reshape(len(x), -1, 16) * 2).flatten(1)"),
        (WHOLE_BLOCKS_ONLY.replace("return out", "assert end == x.shape[1]; return out"),),
        (IGNORES_STRIDES, "DOMAIN = Domain(layouts=['offset'])"),
        (NAIVE_SOFTMAX, "DOMAIN = Domain(values=['tiny', 'tied'])"),
    ],
)
def test_what_the_file_the_golden_or_the_op_rules_out_is_no_finding(explore, sources):
    result = explore(*sources)
    assert result.verdict is Verdict.PASSED
    assert sum(case.generated for case in result.cases) >= 5


def test_a_crash_on_a_generated_case_is_fragile(explore):
    result = explore("""
        import os
        def custom_op(x):
            return os.abort() if x.shape[1] == 1 else x * 2
        """)
    assert [(finding.kind, finding.verdict) for finding in faults(result)] == [("crash", Verdict.FRAGILE)]
