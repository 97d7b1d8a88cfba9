import pytest

from kassay.results import Verdict

LONG = """
    def make_cases(runtime):
        return [OperatorCase(((2**20, 1),))]

    def custom_op(x):
        raise SystemExit("The op must not be run.")
"""


@pytest.mark.parametrize("square", ["x @ x.T", "x - x.T", "torch.ones(len(x), len(x)).tril() @ x"])
def test_a_golden_that_outgrows_the_memory_is_refused_with_its_size_before_the_op_runs(check, square):
    result = check(LONG, f"def golden(x): return ({square}).sum(-1)")
    (finding,) = result.findings
    assert (finding.kind, result.verdict) == ("too-large", Verdict.UNCHECKED)
    assert "(1048576, 1048576)" in finding.message
    assert "48 TiB" in finding.message


def test_a_view_of_that_size_costs_nothing(check):
    source = "def golden(x): return x.expand(len(x), len(x))[:, :2] * 2\ndef custom_op(x): return (x + x).repeat(1, 2)"
    assert check(LONG, source).verdict is Verdict.PASSED


def test_a_fault_of_the_op_still_comes_before_one_of_the_golden(check):
    assert "must not be run" in check(LONG, "def golden(x): return x.nothing").findings[0].message
