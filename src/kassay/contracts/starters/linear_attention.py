"""Chunked linear attention with a decaying state, and value heads that share key heads.

The contract supplies the golden, the inputs and the hard cases: `kassay check` this file after each change.
"""

import torch
import triton
import triton.language as tl

from kassay import contracts

CONTRACT = contracts.linear_attention(gate=True)
CHUNK = 32


@triton.jit(do_not_specialize=["tokens", "heads", "key_heads"])
def linear_attention_kernel(
    q_ptr, k_ptr, v_ptr, gate_ptr, out_ptr, scale, tokens, heads, key_heads, D: tl.constexpr, CHUNK: tl.constexpr
):
    head, sequence = tl.program_id(0), tl.program_id(1).to(tl.int64)
    key_head = head // (heads // key_heads)
    steps, d = tl.arange(0, CHUNK), tl.arange(0, D)
    state = tl.zeros((D, D), tl.float32)
    for start in range(0, tokens, CHUNK):
        inside, rows = start + steps < tokens, sequence * tokens + start + steps
        key_places, places = (rows[:, None] * key_heads + key_head) * D + d, (rows[:, None] * heads + head) * D + d
        q = tl.load(q_ptr + key_places, mask=inside[:, None], other=0.0)
        k = tl.load(k_ptr + key_places, mask=inside[:, None], other=0.0)
        v = tl.load(v_ptr + places, mask=inside[:, None], other=0.0)
        gate = tl.load(gate_ptr + rows * heads + head, mask=inside, other=0.0)
        decay, whole = tl.cumsum(gate, axis=0), tl.sum(gate, axis=0)
        between = tl.where(steps[:, None] >= steps, decay[:, None] - decay, -float("inf"))
        weights = tl.dot(q, tl.trans(k)) * tl.exp(between)
        out = tl.dot(weights.to(v.dtype), v) + tl.dot(q, state.to(q.dtype)) * tl.exp(decay)[:, None]
        tl.store(out_ptr + places, out * scale, mask=inside[:, None])
        faded = (k * tl.exp(whole - decay)[:, None]).to(k.dtype)
        state = state * tl.exp(whole) + tl.dot(tl.trans(faded), v)


def custom_op(q, k, v, gate):
    q, k, v, gate = (each.contiguous() for each in (q, k, v, gate))
    batch, tokens, heads, width = v.shape
    out = torch.empty_like(v)
    linear_attention_kernel[(heads, batch)](
        q, k, v, gate, out, CONTRACT.score_scale, tokens, heads, k.shape[2], width, CHUNK
    )
    return out
