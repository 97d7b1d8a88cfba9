"""A sample of planted mistakes. benchmarks/contracts/ has the rest."""

import pytest

from kassay.results import Verdict
from kassay.workflows.new import source_of

CHUNKED = """
import torch
from kassay import contracts

CONTRACT = contracts.attention(causal="bottom_right", lse=True, head_dim=4, empty_rows="never", dtype="float32")

def custom_op(q, k, v):
    heads = torch.arange(q.shape[1], device=q.device) // (q.shape[1] // k.shape[1])
    ahead = torch.ones(q.shape[2], k.shape[2], device=q.device).triu(1 + k.shape[2] - q.shape[2]).bool()
    scores = (q @ k[:, heads].mT / 2).masked_fill(ahead, -torch.inf)
    top, total, acc = scores[..., :1], 0, 0
    for some, values in zip(scores.split(128, 3), v[:, heads].split(128, 2)):
        old, top = top, torch.maximum(top, some.amax(3, keepdim=True))
        total = total * (old - top).exp() + (some - top).exp().sum(3, keepdim=True)
        acc = acc * (old - top).exp() + (some - top).exp() @ values
    return acc / total, (top + total.log())[..., 0]
"""
TOP_LEFT, BASE_2 = (" + k.shape[2] - q.shape[2]", ""), ("[..., 0]\n", "[..., 0] * 1.44269504\n")


@pytest.fixture
def check_edited(check_path, operator_path):
    def check_edited(source, *edits, **options):
        for old, new in edits:
            assert old in source
            source = source.replace(old, new)
        operator_path.write_text(source, encoding="utf-8")
        return check_path(operator_path, declared_only=True, **options)

    return check_edited


@pytest.mark.parametrize(
    ("edits", "names", "words"),
    [
        ([("// (q.shape[1] // k.shape[1])", "% k.shape[1]")], ["heads-by-modulo"], "heads mapped by modulo"),
        ([("acc / total", "acc / total / total")], ["divided-twice"], "divided by the sum twice"),
        ([("acc * (old - top).exp()", "acc")], ["accumulator-not-rescaled"], "not rescaled (tiles of 128)"),
        ([TOP_LEFT, BASE_2], ["top-left-causal", "lse-base-2"], "matches top-left causal alignment"),
        # With one query this is top-left alignment, and with as many queries as keys it is right.
        ([(TOP_LEFT[0], " + (k.shape[2] - q.shape[2]) * (q.shape[2] > 5)")], [], ""),
    ],
)
def test_attention_is_diagnosed_only_by_what_it_matches_on_every_case(check_edited, edits, names, words):
    case = "rising-maximum" if "accumulator-not-rescaled" in names else "small"
    finding = check_edited(CHUNKED, *edits, only=(f"contract_case={case}",)).findings[0]
    assert finding.verdict is Verdict.WRONG and set(finding.mistakes) == set(names) and words in finding.message
    assert finding.message.endswith(tuple(f"kassay explain {name}" for name in names)) == bool(names)


def test_a_kernel_gets_its_line_as_well_as_its_diagnosis(check_edited):
    per_tile = "libdevice.rint(x / scale)", "libdevice.rint(x * 127.0 / tl.maximum(tl.max(tl.abs(x), 0), floor))"
    finding = check_edited(source_of("row_quant"), per_tile, only=("contract_case=tail",)).findings[0]
    assert finding.mistakes == ("scale-per-tile",) and "scale taken per tile, not per row" in finding.message
    assert finding.suspects


def test_the_values_of_a_contracts_golden_lead_to_the_line(check_edited):
    source = source_of("attention").replace("offset = keys - queries", "offset = 0")
    finding = check_edited(source, only=("contract_case=small",)).findings[0]
    assert any("offset = 0" in source.splitlines()[each.line - 1] for each in finding.suspects[:3])


def test_a_list_of_indices_outgrows_a_wide_tile(check_edited):
    edits = ("acc * rescale[:, None] +", "acc +"), ("BLOCK_K = 32", "BLOCK_K = 64")
    result = check_edited(source_of("attention_sparse"), *edits, only=("contract_case=rising-maximum",))
    assert result.verdict is Verdict.WRONG


def test_a_kernel_that_reads_out_of_bounds_is_tried_on_another_encoding(check_edited):
    finding = check_edited(source_of("grouped_matmul"), ('"counts"', '"ends"'), only=("1",)).findings[0]
    assert finding.verdict is Verdict.UNSAFE and finding.mistakes == ("other-length-encoding",)
