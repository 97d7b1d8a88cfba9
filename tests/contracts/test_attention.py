import math

import numpy as np
import pytest
import torch
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from kassay import contracts
from kassay.contracts.goldens import base


def bounds(values, encoding, index):
    if encoding == "counts":
        return sum(values[:index]), values[index]
    start = values[index] if encoding == "offsets" else values[index - 1] if index else 0
    return start, values[index + (encoding == "offsets")] - start


def by_loops(spec, inputs):
    """One query and one key at a time, straight from the stored tensors."""
    x = {name: tensor.detach().numpy() for name, tensor in inputs.items()}
    packed = spec.layout == "TND"
    heads = x["q"].shape[2 if spec.layout == "BSND" else 1]
    kv_heads = x["k"].shape[(spec.page_layout if spec.page_size else spec.layout).index("N")]
    out = np.zeros((*x["q"].shape[:-1], x["v"].shape[-1]))
    lses = {}

    def place(sequence, start, token, head):
        return {"BNSD": (sequence, head, token), "BSND": (sequence, token, head), "TND": (start + token, head)}[
            spec.layout
        ]

    def stored(name, sequence, start, token, head):
        at = place(sequence, start, token, head)
        if spec.page_size:
            page, row = x["block_table"][sequence, token // spec.page_size], token % spec.page_size
            at = (page, row, head) if spec.page_layout == "PSND" else (page, head, row)
        scale = x[f"{name}_scale"][at if spec.kv_scale_per == "token" else head] if spec.kv_quant else 1.0
        return x[name][at] / scale if spec.kv_quant == "divide" else x[name][at] * scale

    for b in range(len(x["q_lengths"]) - (spec.q_encoding == "offsets") if packed else len(x["q"])):
        q_start, queries = (
            bounds(x["q_lengths"], spec.q_encoding, b) if packed else (0, x["q"].shape[spec.layout.index("S")])
        )
        k_start, keys = (
            bounds(x["kv_lengths"], spec.kv_encoding, b)
            if spec.kv_encoding
            else (0, x["k"].shape[spec.layout.index("S")])
        )
        for h in range(heads):
            g = h % kv_heads if spec.head_mapping == "modulo" else h // (heads // kv_heads)
            pairs = list(zip(x["prefix_k"][g], x["prefix_v"][g], strict=True)) if spec.shared_prefix else []
            offset = len(pairs) + (keys - queries) * (spec.causal == "bottom_right")
            pairs += [(stored("k", b, k_start, j, g), stored("v", b, k_start, j, g)) for j in range(keys)]
            for i in range(queries):
                q, scale = x["q"][place(b, q_start, i, h)], spec.scale or spec.head_dim**-0.5
                terms = (
                    [(q @ k * scale, v) for k, v in zip(x["sink_k"][g], x["sink_v"][g], strict=True)]
                    if spec.sinks == "kv"
                    else []
                )
                terms += [(x["sinks"][h], 0.0)] if spec.sinks == "logits" else []
                for j, (k, v) in enumerate(pairs):
                    if spec.causal and j > i + offset + spec.lookahead:
                        continue
                    if spec.window and j < i + offset - spec.window + spec.window_counts_self:
                        continue
                    if spec.mask and x["mask"][b, i, j] == (spec.mask == "drop"):
                        continue
                    times = (
                        list(x["indices"][b, i]).count(j // spec.sparse_block if spec.sparse == "blocks" else j)
                        if spec.sparse
                        else 1
                    )
                    bias = x["bias"][b, h, i, j] * (scale if spec.bias == "before_scale" else 1) if spec.bias else 0
                    terms += [(q @ k * scale + bias, v)] * (min(times, 1) if spec.duplicates == "once" else times)
                lse = np.logaddexp.reduce([score for score, _ in terms]) if terms else -math.inf
                assert terms or spec.empty_rows != "never"
                empty = math.nan if spec.empty_rows == "nan" and not terms else 0.0
                out[place(b, q_start, i, h)] = sum((math.exp(score - lse) * v for score, v in terms), empty)
                lse = lse if terms else float(spec.empty_lse.replace("zero", "0"))
                lses[(q_start + i, h) if packed else (b, h, i)] = lse / math.log(2) if spec.lse_base == "2" else lse
    lse = np.zeros(x["q"].shape[:2] if packed else (len(x["q"]), heads, queries))
    for at, value in lses.items():
        lse[at] = value
    return torch.tensor(out), torch.tensor(lse)


OPTIONS = [
    {"value_dim": 3, "scale": -0.7, "head_mapping": "modulo"},
    {"causal": "top_left", "window": 4, "lookahead": 1, "layout": "BSND", "lengths": "counts"},
    {"causal": "bottom_right", "window": 4, "window_counts_self": False, "empty_rows": "nan", "empty_lse": "inf"},
    {"mask": "keep", "bias": "after_scale", "sinks": "logits", "lse_base": "2"},
    {"mask": "drop", "bias": "before_scale", "sinks": "kv", "shared_prefix": True, "causal": "top_left"},
    {"layout": "TND", "lengths": "counts", "causal": "bottom_right", "shared_prefix": True, "mask": "keep"},
    {"layout": "TND", "lengths": "ends", "kv_quant": "divide", "empty_lse": "zero", "bias": "after_scale"},
    {"layout": "TND", "page_size": 4, "causal": "bottom_right", "kv_quant": "multiply", "heads": "mqa"},
    {"page_size": 8, "page_layout": "PNSD", "kv_quant": "multiply", "kv_scale_per": "head", "lengths": "offsets"},
    {"page_size": 8, "page_layout": "PNSD", "kv_quant": "divide", "sparse": "tokens", "duplicates": "count"},
    {"sparse": "blocks", "sparse_block": 3, "duplicates": "once", "causal": "bottom_right", "heads": "mha"},
    {"layout": "TND", "causal": "bottom_right", "mask": "keep", "sparse": "tokens", "empty_rows": "never"},
    {"lengths": "ends", "causal": "top_left", "window": 3, "mask": "drop", "empty_rows": "never"},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_the_golden_agrees_with_scalar_loops(draw, options):
    spec = contracts.attention(head_dim=4, lse=True, **options)
    for case in spec.hard_cases():
        if case.labels["SQ"] * case.labels["SK"] < 1600:
            inputs = draw(spec, case)
            assert_close(spec.golden(*inputs.values()), by_loops(spec, inputs), equal_nan=True)


@pytest.mark.parametrize("causal", [None, "top_left", "bottom_right"])
def test_outputs_and_gradients_agree_with_pytorchs_attention(each_case, causal):
    spec = contracts.attention(causal=causal, head_dim=8, value_dim=4, backward=True, empty_rows="never")
    for inputs, out in each_case(spec):
        q, k, v = inputs.values()
        mask = causal_lower_right(q.shape[2], k.shape[2]) if causal == "bottom_right" else None
        expected = scaled_dot_product_attention(q, k, v, mask, is_causal=causal == "top_left", enable_gqa=True)
        upstream = torch.randn_like(out)
        assert_close(out, expected)
        assert_close(*(torch.autograd.grad(each, (q, k, v), upstream) for each in (out, expected)))


def test_rows_that_see_nothing_have_gradients_of_zero(draw):
    spec = contracts.attention(causal="bottom_right", head_dim=4, backward=True)
    inputs = draw(spec, spec.case(SQ=5, SK=2))
    dq, *others = torch.autograd.grad(spec.golden(*inputs.values()).sum(), list(inputs.values()))
    assert not dq[:, :, :3].any() and dq[:, :, 4].all() and all(each.isfinite().all() for each in others)


class Largest(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        self.elements = max(self.elements, result.numel() if isinstance(result, torch.Tensor) else 0)
        return result


@pytest.mark.parametrize(
    ("spec", "sizes"),
    [
        (contracts.attention(causal="bottom_right", head_dim=2, backward=True), {"B": 1, "SQ": 200, "SK": 250}),
        (contracts.linear_attention(head_dim=2, gate=True, backward=True), {"B": 1, "T": 200}),
        (contracts.dual_kv_attention(head_dim=1, backward=True), {"B": 1, "H": 1, "N": 40, "M": 40, "K": 40}),
    ],
    ids=repr,
)
def test_long_sequences_are_done_in_blocks_with_the_same_result(draw, monkeypatch, spec, sizes):
    inputs = list(draw(spec, spec.case(**sizes)).values())
    whole = spec.golden(*inputs)
    monkeypatch.setattr(base, "BLOCK_ELEMENTS", 8000)
    kept = []
    with (
        Largest() as seen,
        torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.numel()) or x, lambda x: x),
    ):
        blocked = spec.golden(*inputs)
    assert seen.elements <= 8000 and sum(kept) < 30_000
    assert_close(blocked, whole)
    assert_close(*(torch.autograd.grad(each.square().sum(), inputs) for each in (blocked, whole)))


def test_two_sequences_of_129_tokens_do_not_fit_in_3_pages(draw):
    assert 2 * 129 <= 3 * 128 and contracts.pages_needed([129, 129], 128) == 4
    spec = contracts.attention(page_size=128, head_dim=2)
    [case] = [case for case in spec.hard_cases() if case.labels["contract_case"] == "one-past-a-page"]
    q, k, v, lengths, table = draw(spec, case).values()
    assert lengths.tolist() == [129, 129] and len(table.unique()) == 4
    with pytest.raises(ValueError, match="Sequence 1 has 129 tokens and so needs 2 of the cache's 3 pages"):
        spec.golden(q, k[:3], v[:3], lengths, torch.tensor([[0, 1], [2, 3]]))


@pytest.mark.parametrize(
    ("encoding", "lengths", "words"),
    [("offsets", [2, 5], "start with 0"), ("ends", [3, 2, 5], "negative"), ("counts", [2, 5], "covers 7 rows")],
)
def test_lengths_in_another_encoding_are_refused(encoding, lengths, words):
    x, lengths = torch.ones(5, 1, 2), torch.tensor(lengths)
    with pytest.raises(ValueError, match=words):
        contracts.attention(layout="TND", lengths=encoding).golden(x, x, x, lengths, lengths)
