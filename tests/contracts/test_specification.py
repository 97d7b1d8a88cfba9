import subprocess
import sys

import pytest
import torch

from kassay import contracts
from kassay.errors import UsageError


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: contracts.attention(causal=True), "'top_left' or 'bottom_right' or None, not True"),
        (lambda: contracts.attention(window=8), "needs causal"),
        (lambda: contracts.attention(page_size=0), "1 or more"),
        (lambda: contracts.attention(scale=float("nan")), "finite"),
        (lambda: contracts.attention(lse="yes"), "True or False"),
        (lambda: contracts.softmax(dtype=torch.int8), "float16, bfloat16, float32"),
        (lambda: contracts.row_quant(backward=True), "no gradients"),
        (lambda: contracts.rope(rotary_dim=3), "even"),
        (lambda: contracts.softmax().case(N=3), "ROWS, WIDTH"),
        (lambda: contracts.softmax().case(ROWS=-1), "1 or more"),
        (lambda: contracts.attention(heads="mha").case(G=2), "do not fit"),
        (lambda: contracts.find("sofmax"), "Did you mean softmax"),
    ],
)
def test_a_bad_option_is_refused_with_the_good_ones(make, words):
    with pytest.raises(UsageError, match=words):
        make()


@pytest.mark.parametrize("name", contracts.CONTRACTS)
def test_every_contract_takes_sizes_of_one_and_draws_the_same_shapes_again(name):
    contract = getattr(contracts, name)(dtype=torch.bfloat16)
    for case in (contract.case(**dict.fromkeys(contract.sizes, 1)), *contract.hard_cases()):
        inputs, again = contract.make_inputs(case), contract.make_inputs(case)
        assert [each.shape for each in inputs] == [each.shape for each in again]
    result = contract.golden(*contract.make_inputs(contract.case(**dict.fromkeys(contract.sizes, 1))))
    assert (result[0] if name == "row_quant" else result).isfinite().all()


def test_contracts_and_the_list_of_starters_need_no_torch():
    program = (
        "import sys; from kassay import cli, contracts; contracts.attention(layout='TND').hard_cases();"
        "cli.app(['new', '--list'], standalone_mode=False); assert 'torch' not in sys.modules"
    )
    listed = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stdout
    assert {line.split()[0] for line in listed.splitlines()} >= set(contracts.CONTRACTS)
