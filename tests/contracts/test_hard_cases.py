"""Faults that only a hard case of their own shows."""

from dataclasses import replace

import pytest
import torch

from kassay import contracts


@pytest.mark.parametrize("causal", ["top_left", "bottom_right"])
def test_a_long_lookahead_still_hides_some_key(draw, causal):
    contract = contracts.attention(causal=causal, lookahead=600, head_dim=2)
    inputs = draw(contract, contract.hard_cases()[-1]).values()
    assert not torch.allclose(contract.golden(*inputs), replace(contract, causal=None, lookahead=0).golden(*inputs))


@pytest.mark.parametrize(
    ("options", "name", "axis", "unit"),
    [
        ({"shared_prefix": True}, "prefix_k", 1, 1),
        ({"sparse": "tokens"}, "indices", 2, 1),
        ({"sparse": "blocks"}, "indices", 2, 16),
    ],
)
def test_each_source_of_keys_outgrows_a_tile_of_256(draw, options, name, axis, unit):
    contract = contracts.attention(head_dim=2, **options)
    assert max(draw(contract, case)[name].shape[axis] for case in contract.hard_cases()) * unit > 256


def test_the_logarithm_of_a_softmax_is_not_a_log_softmax(each_case):
    cases = each_case(contracts.softmax(log=True, masked=False))
    assert any(inputs["x"].softmax(1).log().isinf().any() and out.isfinite().all() for inputs, out in cases)
    cases = each_case(contracts.cross_entropy(ignore_index=None))
    assert any((each["logits"].softmax(1).gather(1, each["targets"][:, None]) == 0).any() for each, _ in cases)


def test_a_gate_is_strong_enough_that_undoing_a_chunk_of_16_overflows(draw):
    contract = contracts.linear_attention(gate=True)
    gates = (draw(contract, case)["gate"].float() for case in contract.hard_cases())
    assert any((-gate[:, :16].sum(1)).exp().isinf().any() for gate in gates)
