"""Entry points of liger-kernel."""

from functools import partial

import liger_kernel.transformers.functional as liger
import torch
import torch.nn.functional as F
from entries import Entry, cases, constant, indices, log_probabilities, probabilities, scaled, shaped
from formulas import attention, rms_norm, rotate
from liger_kernel.ops.experimental.embedding import LigerEmbeddingFunction
from liger_kernel.ops.grpo_loss import fused_selective_log_softmax
from liger_kernel.ops.llama4_rope import LigerLlama4RopeFunction

from operator_api import Domain

# More rows than an H100 has multiprocessors, so that a backward program takes several.
ROWS = cases("B T D", (2, 7, 100), (3, 67, 257))
VOCABULARY = cases("N V", (7, 101), (19, 4099))
HEAD = cases("N D V", (9, 24, 101), (37, 40, 517))
HEADS = cases("B H G T D", (2, 3, 1, 7, 16), (1, 5, 2, 33, 48))
EVEN_WIDTH = Domain(sizes={"D": range(2, 257, 2)})


def sparsemax(x):
    ordered = x.sort(-1, descending=True).values
    counts = torch.arange(1, x.shape[-1] + 1, device=x.device)
    return (x - ((ordered.cumsum(-1) - 1) / counts).amax(-1, keepdim=True)).relu()


def jensen_shannon(log_q, log_p):
    log_mean = ((log_p.exp() + log_q.exp()) / 2).log()
    return (log_p.exp() * (log_p - log_mean) + log_q.exp() * (log_q - log_mean)).sum() / 2 / len(log_q)


def angles(dimensions):
    return constant(shaped(dimensions, lambda x: 3 * x, torch.float32))


def tables(angle, dtype):
    """Cosines and sines as Hugging Face lays them out: the first half of a head's angles, twice."""
    half = angle[..., : angle.shape[-1] // 2].repeat(*[1] * (angle.dim() - 1), 2)
    return half.cos().to(dtype), half.sin().to(dtype)


def rope(q, k, angle):
    half = angle[:, None, :, : angle.shape[-1] // 2]
    return rotate(q, half.cos(), half.sin()), rotate(k, half.cos(), half.sin())


def sections(q):
    third = q.shape[-1] // 6
    return [third, third, q.shape[-1] // 2 - 2 * third]


def multimodal_rope(q, k, angle):
    parts = angle[..., : q.shape[-1] // 2].split(sections(q), -1)
    half = torch.cat([part[axis] for axis, part in enumerate(parts)], -1)
    return rope(q, k, half.repeat(1, 1, 2))


def interleaved_rope(q, k, angle):
    cos, sin = angle[:, None, ::2].cos(), angle[:, None, ::2].sin()
    pairs = [(x[..., ::2], x[..., 1::2]) for x in (q, k)]
    return tuple(torch.stack((a * cos - b * sin, a * sin + b * cos), -1).flatten(-2) for a, b in pairs)


def llama4_rope(q, k, angle):
    return LigerLlama4RopeFunction.apply(q.clone(), k.clone(), torch.complex(angle[:, ::2].cos(), angle[:, ::2].sin()))


def multi_token_attention(scores, weight, bias):
    future = torch.ones_like(scores, dtype=torch.bool).triu(1)
    weights = scores.masked_fill(future, -torch.inf).softmax(-1)
    # A window of queries ends at its own query.
    return F.conv2d(F.pad(weights, (1, 1, 2, 0)), weight, bias).masked_fill(future, 0)


ENTRIES = [
    Entry(
        "geglu",
        liger.liger_geglu,
        lambda a, b: F.gelu(a, approximate="tanh") * b,
        ["B T D"] * 2,
        ROWS,
        overwrites=(0, 1),
    ),
    Entry("relu_squared", liger.liger_relu_squared, lambda x: x.relu().square(), ["B T D"], ROWS, torch.float16),
    Entry(
        "layer_norm",
        partial(liger.liger_layer_norm, eps=1e-5),
        lambda x, w, b: F.layer_norm(x, w.shape, w, b),
        ["B T D", "D", "D"],
        ROWS,
    ),
    Entry(
        "dyt",
        liger.liger_dyt,
        lambda x, alpha, w, b: w * (alpha * x).tanh() + b,
        ["B T D", "1", "D", "D"],
        ROWS,
        torch.float32,
    ),
    Entry(
        "poly_norm",
        liger.liger_poly_norm,
        lambda x, w, b: sum(rms_norm(x ** (3 - i), w[i]) for i in range(3)) + b,
        ["B T D", "3", ""],
        ROWS,
        torch.float32,
    ),
    Entry(
        "fused_add_rms_norm",
        partial(liger.liger_fused_add_rms_norm, eps=1e-6),
        lambda x, residual, w: (rms_norm(x + residual, w), x + residual),
        ["B T D", "B T D", "D"],
        ROWS,
    ),
    Entry(
        "modulated_rms_norm",
        liger.liger_modulated_rms_norm,
        lambda x, w, scale, shift: rms_norm(x, w) * (1 + scale[:, None]) + shift[:, None],
        ["B T D", "D", "B D", "B D"],
        ROWS,
        torch.float32,
    ),
    Entry("sparsemax", liger.liger_sparsemax, sparsemax, ["B T D"], ROWS, torch.float32),
    Entry(
        "attn_res",
        liger.liger_attn_res,
        lambda v, query, w: ((rms_norm(v, w) @ query).softmax(0)[..., None] * v).sum(0),
        ["3 B T D", scaled("D"), "D"],
        ROWS,
        torch.float32,
    ),
    Entry(
        "jsd",
        liger.liger_jsd,
        jensen_shannon,
        [log_probabilities("N V"), constant(log_probabilities("N V"))],
        VOCABULARY,
        torch.float32,
    ),
    Entry(
        "tvd",
        partial(liger.liger_tvd, reduction="sum"),
        lambda p, q: (p - q).abs().sum() / 2,
        [probabilities("N V"), constant(probabilities("N V"))],
        VOCABULARY,
        torch.float32,
    ),
    Entry(
        "fused_linear_jsd",
        liger.liger_fused_linear_jsd,
        lambda x, w, y, u: jensen_shannon((x @ w.T).log_softmax(-1), (y @ u.T).log_softmax(-1)),
        ["N D", scaled("V D"), constant("N D"), constant(scaled("V D"))],
        HEAD,
        torch.float32,
    ),
    Entry(
        "fused_linear_kl_div",
        liger.liger_fused_linear_kl_div,
        lambda x, w, p: F.kl_div((x @ w.T).log_softmax(-1), p, reduction="batchmean"),
        ["N D", scaled("V D"), constant(probabilities("N V"))],
        HEAD,
        torch.float32,
    ),
    Entry(
        "selective_log_softmax",
        lambda x, ids: fused_selective_log_softmax(x, ids[:, 1:].contiguous(), 0.9),
        lambda x, ids: (x[:, :-1] / 0.9).log_softmax(-1).gather(-1, ids[:, 1:, None])[..., 0],
        ["B T D", indices("B T", "D")],
        ROWS,
        result_dtype=torch.float32,
        gradients=False,
    ),
    Entry(
        "embedding",
        LigerEmbeddingFunction.apply,
        lambda table, ids: table[ids],
        ["V D", indices("N", "V")],
        HEAD,
        torch.float32,
    ),
    Entry(
        "rope",
        lambda q, k, angle: liger.liger_rope(q.clone(), k.clone(), *tables(angle, q.dtype)),
        rope,
        ["B H T D", "B G T D", angles("1 T D")],
        HEADS,
        torch.float32,
        domain=EVEN_WIDTH,
    ),
    Entry(
        "qwen2vl_mrope",
        lambda q, k, angle: liger.liger_qwen2vl_mrope(q.clone(), k.clone(), *tables(angle, q.dtype), sections(q)),
        multimodal_rope,
        ["B H T D", "B G T D", angles("3 B T D")],
        HEADS,
        torch.float32,
        domain=EVEN_WIDTH,
    ),
    Entry(
        "llama4_rope", llama4_rope, interleaved_rope, ["B T H D", "B T G D", angles("T D")], HEADS, domain=EVEN_WIDTH
    ),
    Entry(
        "multi_token_attention",
        partial(liger.liger_multi_token_attention, padding=1),
        multi_token_attention,
        ["B H T T", scaled("H H 3 3"), "H"],
        cases("B H T", (2, 2, 7), (1, 3, 37)),
        torch.float32,
    ),
    Entry(
        "fused_neighborhood_attention",
        liger.liger_fused_neighborhood_attention,
        partial(attention, allowed=lambda distance: distance.abs() <= 3),
        ["B H T D"] * 3,
        cases("B H T D", (2, 2, 19, 16), (1, 3, 70, 40)),
        torch.float32,
    ),
    Entry(
        "mhc_pre",
        liger.liger_mhc_pre,
        lambda x, h: (x * h[..., None]).sum(-2),
        ["B T 4 D", "B T 4"],
        ROWS,
        torch.float32,
    ),
    Entry(
        "mhc_post_res",
        liger.liger_mhc_post_res,
        lambda x, branch, post, mix: mix @ x + post[..., None] * branch[..., None, :],
        ["B T 4 D", "B T D", "B T 4", "B T 4 4"],
        ROWS,
        torch.float32,
    ),
]
