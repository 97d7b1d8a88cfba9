import itertools
import math

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from kassay import contracts


@pytest.mark.parametrize("page_size", [None, 16])
def test_mla_is_one_softmax_over_both_parts(each_case, page_size):
    for x, out in each_case(contracts.mla(latent_dim=6, rope_dim=2, page_size=page_size)):
        for b, i in np.ndindex(out.shape[:2]):
            tokens = torch.arange(max(x["kv_lengths"][b] - out.shape[1] + i + 1, 0))
            at = (x["block_table"][b, tokens // 16], tokens % 16) if page_size else (b, tokens)
            scores = x["q"][b, i] @ x["latent"][at].T + x["q_rope"][b, i] @ x["k_rope"][at].T
            assert_close(out[b, i], (scores / 8**0.5).softmax(-1) @ x["latent"][at])


@pytest.mark.parametrize("partials", ["unnormalised", "normalised", "lse"])
@pytest.mark.parametrize("base", ["e", "2"])
def test_merged_splits_are_attention_over_all_their_keys(partials, base):
    torch.manual_seed(0)
    scores, values, nats = torch.randn(5, 12) * 3, torch.randn(12, 4), math.log(2) if base == "2" else 1
    scores[0, :4] = -math.inf
    maxima = torch.stack([part.amax(1) for part in scores.split(4, 1)])
    weights = (scores.view(5, 3, 4).transpose(0, 1) - maxima[..., None]).exp().nan_to_num()
    acc, sums = weights @ values.view(3, 4, 4), weights.sum(-1)
    outs = (acc / sums[..., None]).nan_to_num()
    inputs = {
        "unnormalised": (acc, maxima / nats, sums),
        "normalised": (outs, maxima / nats, sums),
        "lse": (outs, (maxima + sums.log()) / nats),
    }[partials]
    spec = contracts.split_kv_merge(partials=partials, lse=True, lse_base=base, split_counts=True, dtype="float32")
    scores[1, 8:] = -math.inf
    merged = spec.golden(*inputs, torch.tensor([3, 2, 3, 3, 3]))
    assert_close(merged, (scores.softmax(1) @ values, scores.logsumexp(1) / nats))


@pytest.mark.parametrize("gate", [False, True])
def test_linear_attention_is_its_recurrence(each_case, gate):
    spec = contracts.linear_attention(head_dim=4, value_dim=3, gate=gate, initial_state=True, final_state=True)
    for x, result in each_case(spec):
        state, outs = x["state"], []
        q, k = (x[name].repeat_interleave(x["v"].shape[2] // x[name].shape[2], 2) for name in "qk")
        for t in range(q.shape[1]):
            state = state * (x["gate"][:, t, :, None, None].exp() if gate else 1)
            state = state + k[:, t, :, :, None] * x["v"][:, t, :, None, :]
            outs.append((q[:, t, :, :, None] * state).sum(2) / 2)
        assert_close(result, (torch.stack(outs, 1), state))


def test_dual_kv_attention_sums_the_keys_and_the_values_of_row_and_column(each_case):
    for x, out in each_case(contracts.dual_kv_attention(head_dim=4, mask="drop")):
        k, v = (x[f"{name}1"][:, :, :, None] + x[f"{name}2"][:, :, None] for name in "kv")
        kept = ~x["mask"][:, None, :, None, None]
        expected = functional.scaled_dot_product_attention(x["q"][..., None, :], k, v, kept, scale=1.0)
        assert_close(out, expected[..., 0, :])


def test_sage_attention_is_an_integer_product_and_its_compensation(draw):
    spec = contracts.sage_attention(head_dim=4, q_block=4, k_block=8)
    inputs = draw(spec, spec.case(B=1, HKV=1, G=1, SQ=6, SK=19))
    inputs = [each + torch.rand_like(each) / 100 for each in inputs.values()]  # Off the ties.
    q, k, v = (each[0, 0].numpy() for each in inputs)
    scores = np.zeros((6, 19))
    for i, j in itertools.product(range(0, 6, 4), range(0, 19, 8)):
        mean = k[j : j + 8].mean(0)
        of_q, of_k = 127 / abs(q[i : i + 4]).max(), 127 / max(abs(k[j : j + 8] - mean).max(), abs(mean).max())
        q_codes, k_codes = np.rint(q[i : i + 4] * of_q).astype(int), np.rint((k[j : j + 8] - mean) * of_k).astype(int)
        scores[i : i + 4, j : j + 8] = (
            q_codes @ k_codes.T * 0.5 / (of_q * of_k) + (q_codes @ mean)[:, None] * 0.5 / of_q
        )
    assert_close(spec.golden(*inputs)[0, 0], torch.tensor(scores).softmax(1) @ torch.tensor(v))


def test_matmul_with_every_epilogue(each_case):
    spec = contracts.matmul(transpose_b=True, bias="per_row", activation="gelu", multiplier="per_column", residual=True)
    for x, out in each_case(spec):
        linear = functional.linear(x["b"], x["a"], x["bias"]).T
        assert_close(out, linear * (1 + torch.erf(linear / 2**0.5)) / 2 * x["multiplier"] + x["residual"])


@pytest.mark.parametrize(("dequant", "offset"), [("channel", "add"), ("group", "subtract")])
def test_matmul_dequantises_each_term(each_case, dequant, offset):
    for x, out in each_case(
        contracts.matmul(dequant=dequant, offset=offset, group_size=5, a_scale=True, dtype="float32")
    ):
        expected = 0
        for depth in range(len(x["b"])):
            scale, shift = (x[name][depth // 5] if dequant == "group" else x[name] for name in ("b_scale", "b_offset"))
            weight = (x["b"][depth] + (shift if offset == "add" else -shift)) * scale
            expected = expected + torch.outer(x["a"][:, depth] * x["a_scale"], weight)
        assert_close(out, expected.float())


@pytest.mark.parametrize("lengths", ["counts", "ends", "offsets"])
def test_each_row_of_a_grouped_matmul_has_its_groups_weight(each_case, lengths):
    empty = 0
    for x, out in each_case(contracts.grouped_matmul(lengths=lengths, bias=True)):
        ends = {"counts": x["groups"].cumsum(0), "ends": x["groups"], "offsets": x["groups"][1:]}[lengths]
        group = torch.searchsorted(ends, torch.arange(len(out)), right=True)
        assert_close(out, torch.einsum("mk,mkn->mn", x["a"], x["b"][group]) + x["bias"][group])
        empty += len(ends) - len(group.unique())
    assert empty >= 4


def test_glu_in_each_pairing(each_case):
    for x, out in each_case(contracts.glu(pairing="halves", activated="second", activation="sigmoid", bias=True)):
        assert_close(out, functional.glu(x["x"] @ x["w"] + x["bias"]))
    for x, out in each_case(contracts.glu()):
        assert_close(out, functional.silu(x["x"] @ x["w_first"]) * (x["x"] @ x["w_second"]))
    interleaved = contracts.glu(projection=False, pairing="interleaved", activation="relu")
    assert interleaved.golden(torch.tensor([[2.0, 3.0, -1.0, 5.0]])).tolist() == [[6.0, 0.0]]


@pytest.mark.parametrize("codes", ["int8", "float8_e4m3fn"])
def test_row_quant_against_numpy(each_case, codes):
    for x, (got, scale) in each_case(contracts.row_quant(codes=codes)):
        expected = np.maximum(abs(x["x"].numpy()).max(1), 1e-5) / (127 if codes == "int8" else 448)
        scaled = x["x"].numpy() / expected[:, None]
        rounded = np.rint(scaled) if codes == "int8" else scaled.astype("float32").astype(ml_dtypes.float8_e4m3fn)
        assert np.array_equal(got.double(), rounded.astype(float)) and np.allclose(scale, expected, atol=0)


def test_row_quants_conventions():
    x = torch.tensor([[127.0, 0.5, -2.5], [0.0, 0.0, 0.0]])
    assert contracts.row_quant().golden(x)[0][0].tolist() == [127, 0, -2]
    assert contracts.row_quant(rounding="half_away").golden(x)[0][0].tolist() == [127, 1, -3]
    assert contracts.row_quant(floor=0.5, floor_on="scale", dequantise_by="divide").golden(x)[1].tolist() == [1, 2]


def test_softmax_and_norms_against_pytorch(each_case):
    for x, out in each_case(contracts.softmax(scale=0.5)):
        assert_close(out, functional.softmax(x["x"] / 2, 1))
    for x, out in each_case(contracts.softmax(log=True)):
        assert_close(out, functional.log_softmax(x["x"], 1))
    for x, out in each_case(contracts.rms_norm(weight="one_plus")):
        assert_close(out, functional.rms_norm(x["x"], out.shape[1:], 1 + x["weight"], 1e-6))
    for x, out in each_case(contracts.layer_norm()):
        assert_close(out, functional.layer_norm(x["x"], out.shape[1:], x["weight"], x["bias"]))
    for x, out in each_case(contracts.layer_norm(unbiased=True, eps_inside=False, weight=None, bias=False)):
        assert_close(out, (x["x"] - x["x"].mean(1, True)) / (x["x"].std(1, keepdim=True) + 1e-5))


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_cross_entropy_and_its_gradient_against_pytorch(each_case, reduction):
    for x, out in each_case(contracts.cross_entropy(reduction=reduction, label_smoothing=0.1, backward=True)):
        expected = functional.cross_entropy(x["logits"], x["targets"], reduction=reduction, label_smoothing=0.1)
        assert_close(out, expected)
        assert_close(*(torch.autograd.grad(each.sum(), x["logits"]) for each in (out, expected)))


@pytest.mark.parametrize("pairing", ["halves", "interleaved"])
def test_rope_is_a_complex_product(each_case, pairing):
    firsts, seconds = ([0, 1], [2, 3]) if pairing == "halves" else ([0, 2], [1, 3])
    for x, out in each_case(contracts.rope(head_dim=6, rotary_dim=4, pairing=pairing, positions=True, layout="BNSD")):
        turn = torch.complex(x["cos"], x["sin"])[x["positions"]][:, None]
        turned = torch.complex(x["x"][..., firsts], x["x"][..., seconds]) * turn
        assert_close((out[..., firsts], out[..., seconds], out[..., 4:]), (turned.real, turned.imag, x["x"][..., 4:]))
