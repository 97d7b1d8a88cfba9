import pytest

from kassay.errors import UsageError
from kassay.results import Verdict
from kassay.timing.protocol import TimingOptions
from kassay.workflows.bench.stages import bench_file
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.equiv.stages import equiv_files
from kassay.workflows.new import source_of, starters

IMPORTS = "import torch\nfrom kassay import contracts\nfrom operator_api import *\n"
SOFTMAX = "CONTRACT = 'softmax'\ndef custom_op(x):\n    return x.float().softmax(1).to(x.dtype)\n"


@pytest.fixture
def check_source(check_path, operator_path):
    def check_source(source, **options):
        operator_path.write_text(source, encoding="utf-8")
        return check_path(operator_path, **{"declared_only": True, **options})

    return check_source


@pytest.mark.parametrize("name", starters())
def test_every_starter_passes_its_hard_cases(check_source, name):
    result = check_source(source_of(name))
    assert result.verdict is Verdict.PASSED and len(result.cases) >= 4
    assert {finding.kind for finding in result.findings} <= {"near-tie"}


def test_generated_cases_come_from_the_contracts_sizes(check_source):
    result = check_source(source_of("grouped_matmul"), declared_only=False)
    generated = [case.labels for case in result.cases if case.generated]
    assert result.verdict is Verdict.PASSED and not any("generated" in each for each in result.not_checked)
    assert all(len({labels[size] for labels in generated}) > 2 for size in "EMNK")


def test_a_file_adds_its_own_cases_and_settings(check_source):
    own = "DTYPE = torch.float32\nGRADIENTS = True\nmake_cases = lambda runtime: [contracts.softmax().case(WIDTH=77)]\n"
    result = check_source(IMPORTS + SOFTMAX + own)
    assert result.verdict is Verdict.PASSED
    assert len(result.cases) == 7 and result.cases[-1].labels == {"contract_case": "own", "ROWS": 5, "WIDTH": 77}
    assert (
        check_source(IMPORTS + SOFTMAX.replace("x.float()", "x.detach()") + own, only=("1",)).verdict is Verdict.WRONG
    )


def test_what_a_domain_takes_from_the_hard_cases_is_not_checked(check_source):
    domain = "DOMAIN = Domain(sizes={'WIDTH': (256, 512)}, accepts=lambda case: case.labels['ROWS'] < 30)"
    result = check_source(IMPORTS + SOFTMAX + domain)
    assert {case.labels["WIDTH"] for case in result.cases} == {256, 512}
    assert "the hard cases that DOMAIN rules out (tail)" in result.not_checked


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("CONTRACT = 'sofmax'", "Did you mean softmax"),
        ("CONTRACT = 3", "a name or a call"),
        ("CONTRACT = contracts.attention(causal=True)", "op.py:7 raised .*'top_left' or 'bottom_right'"),
        ("CONTRACT = contracts.rms_norm()", r"calls custom_op\(x, weight\)"),
        (
            "CONTRACT = 'layer_norm'\ncustom_op = lambda x, bias, weight: x",
            r"custom_op\(x, weight, bias\), in that order",
        ),
        ("CONTRACT = contracts.softmax()\ngolden = custom_op", "Remove one"),
        ("make_cases = lambda runtime: [OperatorCase(((4, 4),))]", r"CONTRACT.case\(ROWS="),
        ("DOMAIN = Domain(sizes={'N': (1,)})", "ROWS"),
        ("del custom_op", "neither"),
    ],
)
def test_a_file_that_misuses_a_contract_is_refused(check_source, source, words):
    with pytest.raises(UsageError, match=words):
        check_source(IMPORTS + SOFTMAX + source)


def test_a_plan_is_sent_to_its_own_command(check_source):
    with pytest.raises(UsageError, match="kassay plan"):
        check_source("def make_plan(plan): ...")


def test_the_rounding_of_halves_is_not_claimed(check_source):
    result = check_source(source_of("row_quant"), only=("contract_case=halves",))
    assert any("exact half" in each for each in result.not_checked)


def test_a_file_with_its_own_golden_may_use_the_name_for_something_else(check):
    assert check("CONTRACT = 'see the design note'\ncustom_op = golden").verdict is Verdict.PASSED


def test_bench_and_equiv_take_a_contract(operator_path):
    operator_path.write_text(source_of("rms_norm"), encoding="utf-8")
    options = CheckOptions(device="cpu", only=("contract_case=small",))
    assert equiv_files([operator_path], options).answer == "same"
    result = bench_file(operator_path, options, TimingOptions())
    assert result.exit_code == 0 and len(result.timings) == 1
