"""Torch code on payloads, against the same formula in a Triton kernel or in integers."""

import importlib.util

import pytest
import torch
from torch.nn import functional

import kassay
from kassay import compare_payloads, embed, unembed
from kassay.errors import NoPayloadForm, UsageError
from kassay.numerics.fpsan.releases import Rules
from kassay.tracing.payloads import PayloadMode

CENTRED = "(x - tl.sum(x, 1)[:, None] / 16)"
WEIGHTS = "tl.exp({0} - tl.max({0}, 1)[:, None])"
SCORES = "(tl.dot(x, y.T) * 0.25)"
TWINS = {
    "2 - x.add(y, alpha=3) / y.abs()": "2 - (x + 3 * y) / tl.abs(y)",
    "x.sin() * y.cos() + x.fmod(y)": "tl.sin(x) * tl.cos(y) + x % y",
    "x.log() + x.log2() * y.erf()": "tl.log(x) + tl.log2(x) * tl.erf(y)",
    "x.floor() * y.ceil()": "tl.floor(x) * tl.ceil(y)",
    "x**3 + y**-0.5 + x**0.5 + 2**y": "x * x * x + tl.rsqrt(y) + tl.sqrt(x) + tl.exp2(y)",
    "x.tanh() + x**y + x.atan2(y)": "libdevice.tanh(x) + libdevice.pow(x, y) + libdevice.atan2(x, y)",
    "(x * y).relu() + (x + y).clamp(-1, 6)": "tl.maximum(x * y, 0.0) + tl.clamp(x + y, -1.0, 6.0)",
    "torch.where(x * x > y, x, 0.5) * torch.arange(16)": "tl.where(x * x > y, x, 0.5) * tl.arange(0, 16)[None, :]",
    "F.silu(x) * y": "x * tl.sigmoid(x) * y",
    "F.gelu(x)": "0.5 * x * (1 + tl.erf(x * 0.7071067811865476))",
    "x.softmax(1)": f"{WEIGHTS.format('x')} / tl.sum({WEIGHTS.format('x')}, 1)[:, None]",
    "F.layer_norm(x, (16,))": f"{CENTRED} * tl.rsqrt(tl.sum({CENTRED} * {CENTRED}, 1) / 16 + 1e-5)[:, None]",
    "F.rms_norm(x, (16,), eps=1e-6)": "x * tl.rsqrt(tl.sum(x * x, 1) / 16 + 1e-6)[:, None]",
    "torch.addmm(y, x, y) + x.cumsum(1)": "tl.dot(x, y, y) + tl.cumsum(x, 1)",
    "(x.half() @ y.half()).float()": "tl.dot(x.to(tl.float16), y.to(tl.float16)).to(tl.float16)",
    "x.to(torch.float8_e5m2).float() + y.double().exp().float()": (
        "x.to(tl.float8e5).to(tl.float32) + tl.exp(y.to(tl.float64)).to(tl.float32)"
    ),
    "F.scaled_dot_product_attention(x[None, None], y[None, None], x[None, None])[0, 0]": (
        f"tl.dot({WEIGHTS.format(SCORES)}, x) / tl.sum({WEIGHTS.format(SCORES)}, 1)[:, None]"
    ),
}


@pytest.fixture
def xy():
    return torch.randn(2, 16, 16, generator=torch.Generator().manual_seed(0))


def test_torch_and_triton_agree_on_the_same_formulas(xy, tmp_path):
    lines = [
        "import triton, triton.language as tl\nfrom triton.language.extra import libdevice",
        "@triton.jit\ndef kernel(xy, out):\n    i = tl.arange(0, 256).reshape(16, 16)",
        "    x, y = tl.load(xy + i), tl.load(xy + 256 + i)",
        *(f"    tl.store(out + {256 * number} + i, {text})" for number, text in enumerate(TWINS.values())),
    ]
    (tmp_path / "twins.py").write_text("\n".join(lines) + "\n")
    spec = importlib.util.spec_from_file_location("twins", tmp_path / "twins.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    out, names = torch.empty(len(TWINS), 16, 16), {"torch": torch, "F": functional, "x": xy[0], "y": xy[1]}
    with kassay.emulate(arithmetic="fpsan", fpsan_version="3.9.0"):
        module.kernel[(1,)](xy, out)
        assert [
            text for text, row in zip(TWINS, out, strict=True) if not compare_payloads(eval(text, names), row)
        ] == []


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, y: x.clone().mul_(y).sub_(x),
        lambda x, y: torch.mul(x, y, out=x.new_empty(0)),
        lambda x, y: torch._foreach_mul([x, y], [y, y])[1],
        lambda x, y: x.index_add(0, torch.arange(16) // 3, y),
        lambda x, y: x.index_put((torch.arange(16) // 3,), y, accumulate=True),
        lambda x, y: torch.einsum("ij,kj->ki", x, y).tril().flip(0),
        lambda x, y: functional.conv2d(x[None], y[None, None, :3, :3], padding=1),
        lambda x, y: (x * y).max(1).values + x.amin(0) * y[0, 0] + y.prod(),
        lambda x, y: x[:0].sum(0) + x[:0] @ y,
    ],
)
def test_ring_ops_are_those_of_integers(xy, formula):
    with PayloadMode(Rules()):
        result = formula(*xy)
    assert torch.equal(embed(result), formula(*embed(xy)).int())


def test_gradients_are_payloads_too(xy):
    q, k = (each.reshape(1, -1, 8, 4).requires_grad_() for each in (xy[0], xy[1, :4]))
    with PayloadMode(Rules()):
        fused = functional.scaled_dot_product_attention(q, k, k, enable_gqa=True)
        keys = k.repeat_interleave(4, 1)
        plain = (q @ keys.mT * 0.5).softmax(-1) @ keys
        ours, theirs = (torch.autograd.grad(out, (q, k), q) for out in (fused, plain))
    assert all(map(compare_payloads, (fused, *ours), (plain, *theirs)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_moves_keep_every_bit_of_a_signalling_nan(dtype):
    bits = (
        torch.tensor([torch.inf], dtype=dtype).view(embed(torch.ones(1, dtype=dtype)).dtype)
        + torch.arange(1, 41).short()
    )
    moves = (
        lambda x: torch.cat([x, x]).roll(3)[torch.arange(40)].clone(),
        lambda x: torch.where(torch.arange(40) > 9, x, x.flip(0)),
        lambda x: x.masked_fill(torch.arange(40) > 9, x[3]),
        lambda x: torch.empty_like(x).fill_(x[3]),
        lambda x: functional.pad(x.view(8, 5).T.contiguous().triu(), (1, 1)),
    )
    for move in moves:
        with PayloadMode(Rules()):
            moved = move(bits.view(dtype))
        assert torch.equal(moved.view(bits.dtype), move(bits))


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("digamma", torch.digamma),
        ("linalg_inv_ex", torch.linalg.inv),
        ("_fft_r2c", torch.fft.fft),
        ("upsample_bilinear2d", lambda x: functional.interpolate(x[None, None], scale_factor=2, mode="bilinear")),
    ],
)
def test_an_op_with_no_form_is_refused_by_name(xy, name, formula):
    with PayloadMode(Rules()), pytest.raises(NoPayloadForm, match=name):
        formula(xy[0])


def test_a_subclass_sees_each_basic_op(xy):
    class Recorder(PayloadMode):
        def evaluate(self, step):
            steps.append((step.meaning, result := step.run()))
            return result

    steps = []
    with Recorder(Rules()):
        result = xy.softmax(-1)
    assert [meaning for meaning, _ in steps] == ["max", "sub", "exp", "add", "div"]
    assert compare_payloads(steps[-1][1], result)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2fnuz])
def test_embed_and_unembed_are_inverses(dtype):
    assert embed(torch.tensor([0.0, 1.0, -1.0]).to(dtype)).tolist() == [0, 1, -1]
    payloads = torch.arange(-100, 100).view(20, 10).T
    assert torch.equal(embed(unembed(payloads, dtype)).long(), payloads)
    assert unembed(torch.tensor(1), dtype).float() == 1


def test_a_comparison_tells_zeros_apart_and_not_nans():
    first, second = torch.tensor([[torch.nan, 0.0], [torch.nan, -0.0]])
    assert repr(compare_payloads(first, second)) == "1 of 2 payloads differ, the first at [1]."
    assert not compare_payloads(first[1], second[1])
    for wrong in (second.half(), second[:1], second.int(), [0.0, 0.0]):
        with pytest.raises(UsageError):
            compare_payloads(first, wrong)
    with pytest.raises(UsageError, match=r"3\.8\.0, 3\.9\.0"):
        embed(first, version="3.7")
