"""Entry points of fla-core. Sequences are (batch, time, head, width)."""

from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F
from entries import MASKED_LANES, Entry, cases, constant, indices, log_decay, scaled, shaped, unit
from fla import ops
from fla.modules import activations
from fla.modules.causal_conv1d import causal_conv1d
from fla.modules.fused_cross_entropy import cross_entropy_loss
from fla.modules.fused_kl_div import fused_kl_div_loss
from fla.modules.fused_linear_cross_entropy import fused_linear_cross_entropy_loss
from fla.modules.norm.fused_norm_gate import rms_norm_gated
from fla.modules.norm.layernorm import layer_norm
from fla.modules.rotary import rotary_embedding
from fla.modules.token_shift import token_shift
from fla.ops.utils import chunk_global_cumsum, mean_pooling
from formulas import attention, causal, first, rms_norm, rotate

from operator_api import Domain

ROWS = cases("B T D", (2, 7, 100), (3, 67, 257))
HEAD = cases("N D V", (9, 24, 101), (37, 40, 517))
SEQUENCES = cases("B T H K V", (2, 70, 2, 32, 48))
QKV = ["B T H K", "B T H K", "B T H V"]
UNIT_QKV = ["B T H K", unit("B T H K"), "B T H V"]
BETA = shaped("B T H", torch.sigmoid)


def recurrence(q, k, v, g=None, beta=None):
    """Linear attention, step by step: decay the state by exp(g), then add to it, by the delta rule if given beta."""
    state = q.new_zeros(q.shape[0], *q.shape[2:], v.shape[-1])
    outputs = []
    for t in range(q.shape[1]):
        if g is not None:
            state = state * g[:, t].exp().reshape(*state.shape[:2], -1, 1)
        key, value = k[:, t, :, :, None], v[:, t, :, None]
        if beta is not None:
            value = beta[:, t, :, None, None] * (value - (state * key).sum(-2, keepdim=True))
        state = state + key * value
        outputs.append((q[:, t, :, :, None] * state).sum(-2))
    return torch.stack(outputs, 1) / q.shape[-1] ** 0.5


def retention(q, k, v):
    decay = (1 - 2.0 ** (-5.0 - torch.arange(q.shape[2], device=q.device))).log()
    return recurrence(q, k, v, decay.expand(q.shape[:3]))


def packed_lengths(q):
    return [0, q.shape[1] // 3 + 1, q.shape[1]]


def packed_gla(q, k, v, g):
    return ops.chunk_simple_gla(q, k, v, g, cu_seqlens=torch.tensor(packed_lengths(q), device=q.device))[0]


def packed_recurrence(*inputs):
    return torch.cat([recurrence(*(x[:, a:b] for x in inputs)) for a, b in pairwise(packed_lengths(inputs[0]))], 1)


def rwkv6(r, k, v, w, u):
    state = r.new_zeros(r.shape[0], *r.shape[2:], v.shape[-1])
    outputs = []
    for t in range(r.shape[1]):
        update = k[:, t, :, :, None] * v[:, t, :, None]
        outputs.append((r[:, t, :, :, None] * (state + u[..., None] * update)).sum(-2))
        state = state * w[:, t, :, :, None].exp() + update
    return torch.stack(outputs, 1) / r.shape[-1] ** 0.5


def low_rank_decay(q, k, v, a, b, g):
    state = q.new_zeros(q.shape[0], *q.shape[2:], v.shape[-1])
    outputs = []
    for t in range(q.shape[1]):
        low_rank = b[:, t, :, :, None] * (a[:, t, :, :, None] * state).sum(-2, keepdim=True)
        state = state * g[:, t, :, :, None].exp() + low_rank + k[:, t, :, :, None] * v[:, t, :, None]
        outputs.append((q[:, t, :, :, None] * state).sum(-2))
    return torch.stack(outputs, 1) / q.shape[-1] ** 0.5


def hgrn(x, g):
    states = [x[:, 0]]
    for t in range(1, x.shape[1]):
        states.append(states[-1] * g[:, t].exp() + x[:, t])
    return torch.stack(states, 1)


def heads_first(function):
    return lambda *inputs: function(*(x.transpose(1, 2) for x in inputs)).transpose(1, 2)


def forgetting_attention(q, k, v, g):
    total = g.cumsum(-1)
    return attention(q, k, v, total[..., None] - total[..., None, :], allowed=causal)


def based(q, k, v):
    scores = q @ k.mT / q.shape[-1] ** 0.5
    return (1 + scores + scores.square() / 2).tril() @ v


def stick_breaking(q, k, v):
    scores = q @ k.mT / q.shape[-1] ** 0.5
    passed = F.logsigmoid(-scores).tril(-1)
    return (F.logsigmoid(scores) + passed.sum(-1, keepdim=True) - passed.cumsum(-1)).exp().tril(-1) @ v


def short_convolution(x, weight, bias):
    return F.silu(F.conv1d(F.pad(x.mT, (3, 0)), weight[:, None], bias, groups=len(bias))).mT


def half_tables(angle):
    half = angle[:, : angle.shape[1] // 2]
    return half.cos(), half.sin()


def distillation(x, y, w, u):
    return F.kl_div((x @ w.T).log_softmax(-1), (y @ u.T).log_softmax(-1), reduction="batchmean", log_target=True)


ENTRIES = [
    Entry("chunk_linear_attn", partial(first(ops.chunk_linear_attn), normalize=False), recurrence, QKV, SEQUENCES),
    Entry(
        "chunk_simple_gla",
        packed_gla,
        packed_recurrence,
        ["1 T H K", "1 T H K", "1 T H V", log_decay("1 T H")],
        cases("T H K V", (100, 2, 32, 48)),
        domain=Domain(sizes={"T": range(3, 4097)}),
    ),
    Entry(
        "parallel_simple_gla",
        first(ops.parallel_simple_gla),
        recurrence,
        [*QKV, log_decay("B T H")],
        SEQUENCES,
        torch.float16,
    ),
    Entry(
        "fused_recurrent_simple_gla",
        first(ops.fused_recurrent_simple_gla),
        recurrence,
        [*QKV, log_decay("B T H")],
        SEQUENCES,
        torch.float32,
    ),
    Entry("fused_chunk_retention", first(ops.fused_chunk_retention), retention, QKV, SEQUENCES),
    Entry(
        "fused_recurrent_delta_rule",
        first(ops.fused_recurrent_delta_rule),
        lambda q, k, v, beta: recurrence(q, k, v, beta=beta),
        [*UNIT_QKV, BETA],
        SEQUENCES,
        torch.float32,
    ),
    Entry(
        "chunk_gated_delta_rule",
        first(ops.chunk_gated_delta_rule),
        recurrence,
        [*UNIT_QKV, log_decay("B T H"), BETA],
        SEQUENCES,
    ),
    Entry(
        "fused_recurrent_gated_delta_rule",
        lambda q, k, v, g, beta: ops.fused_recurrent_gated_delta_rule(q, k, v, g, beta=beta)[0],
        recurrence,
        [*UNIT_QKV, log_decay("B T H"), BETA],
        SEQUENCES,
        gradients=False,
    ),
    Entry("chunk_kda", first(ops.chunk_kda), recurrence, [*UNIT_QKV, log_decay("B T H K"), BETA], SEQUENCES),
    Entry("chunk_rwkv6", first(ops.chunk_rwkv6), rwkv6, [*QKV, log_decay("B T H K"), "H K"], SEQUENCES),
    Entry(
        "fused_recurrent_rwkv6",
        first(ops.fused_recurrent_rwkv6),
        rwkv6,
        [*QKV, log_decay("B T H K"), "H K"],
        SEQUENCES,
        torch.float32,
    ),
    Entry(
        "chunk_dplr_delta_rule",
        first(ops.chunk_dplr_delta_rule),
        low_rank_decay,
        [*QKV, unit("B T H K"), scaled("B T H K", 0.05), log_decay("B T H K")],
        SEQUENCES,
    ),
    Entry(
        "fused_recurrent_hgrn",
        first(ops.fused_recurrent_hgrn),
        hgrn,
        ["B T D", log_decay("B T D")],
        ROWS,
        torch.float32,
    ),
    Entry(
        "parallel_attn",
        ops.parallel_attn,
        heads_first(partial(attention, allowed=causal)),
        QKV,
        SEQUENCES,
        torch.float16,
    ),
    Entry(
        "parallel_forgetting_attn",
        ops.parallel_forgetting_attn,
        heads_first(forgetting_attention),
        [*QKV, log_decay("B T H")],
        SEQUENCES,
        torch.float16,
    ),
    Entry(
        "parallel_based",
        partial(ops.parallel_based, use_norm=False),
        heads_first(based),
        QKV,
        cases("B T H K V", (2, 70, 2, 16, 32)),
        confirmed=MASKED_LANES,
    ),
    Entry(
        "parallel_stickbreaking_attn",
        first(ops.parallel_stickbreaking_attn),
        heads_first(stick_breaking),
        ["B T H K"] * 3,
        cases("B T H K", (2, 70, 2, 32)),
        torch.float16,
    ),
    Entry(
        "layer_norm",
        partial(layer_norm, eps=1e-5),
        lambda x, w, b: F.layer_norm(x, w.shape, w, b),
        ["B T D", "D", "D"],
        ROWS,
        confirmed=MASKED_LANES,
    ),
    Entry(
        "rms_norm_gated",
        partial(rms_norm_gated, bias=None, eps=1e-6),
        lambda x, gate, w: rms_norm(x, w) * F.silu(gate),
        ["B T D", "B T D", "D"],
        ROWS,
        confirmed=MASKED_LANES,
    ),
    Entry("swiglu", activations.swiglu, lambda x, y: F.silu(x) * y, ["B T D"] * 2, ROWS, torch.float16),
    Entry("logsigmoid", activations.logsigmoid, F.logsigmoid, ["B T D"], ROWS, torch.float32),
    Entry(
        "causal_conv1d",
        partial(first(causal_conv1d), activation="silu"),
        short_convolution,
        ["B T D", "D 4", "D"],
        ROWS,
    ),
    Entry("token_shift", token_shift, lambda x: F.pad(x, (0, 0, 1, -1)) - x, ["B T D"], ROWS),
    Entry(
        "rotary_embedding",
        lambda x, angle: rotary_embedding(x, *half_tables(angle)),
        lambda x, angle: rotate(x, *(table[:, None] for table in half_tables(angle))),
        ["B T H K", constant("T K")],
        cases("B T H K", (2, 70, 3, 48)),
        torch.float32,
        domain=Domain(sizes={"K": range(2, 257, 2)}),
    ),
    Entry(
        "cross_entropy_loss",
        partial(first(cross_entropy_loss), label_smoothing=0.1),
        partial(F.cross_entropy, reduction="none", label_smoothing=0.1),
        ["N V", indices("N", "V")],
        cases("N V", (7, 101), (19, 4099)),
        result_dtype=torch.float32,
    ),
    Entry(
        "fused_linear_cross_entropy_loss",
        fused_linear_cross_entropy_loss,
        lambda x, target, w: F.cross_entropy(x @ w.T, target),
        ["N D", indices("N", "V"), scaled("V D")],
        HEAD,
        torch.float32,
    ),
    Entry(
        "fused_kl_div_loss",
        fused_kl_div_loss,
        distillation,
        ["N D", constant("N D"), scaled("V D"), constant(scaled("V D"))],
        HEAD,
        torch.float32,
    ),
    Entry(
        "chunk_global_cumsum",
        chunk_global_cumsum,
        lambda x: x.cumsum(1),
        ["B T H K"],
        cases("B T H K", (2, 300, 3, 20)),
        torch.float32,
        gradients=False,
    ),
    Entry(
        "mean_pooling",
        partial(mean_pooling, chunk_size=16),
        lambda x: torch.stack([part.mean(1) for part in x.split(16, 1)], 1),
        ["B T H K"],
        cases("B T H K", (2, 70, 3, 20)),
    ),
]
