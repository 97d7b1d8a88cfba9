"""Attention with block pointers, strides, exp2, and an output that is normalised at every step."""

import torch
import triton
import triton.language as tl

from kassay import contracts

CONTRACT = contracts.attention(causal="bottom_right", layout="BSND", lse=True, head_dim=16, dtype=torch.bfloat16)


@triton.jit(do_not_specialize=["n_q", "n_k", "n_h", "n_kv"])
def forward(Q, K, V, Out, L, c, n_q, n_k, n_h, n_kv, D: tl.constexpr, M: tl.constexpr, N: tl.constexpr):
    b, h, m0 = tl.program_id(2), tl.program_id(1), tl.program_id(0) * M
    g = h // (n_h // n_kv)
    shift = n_k - n_q
    q_at, k_at = (b * n_q * n_h + h) * D, (b * n_k * n_kv + g) * D
    q = tl.make_block_ptr(Q + q_at, (n_q, D), (n_h * D, 1), (m0, 0), (M, D), (1, 0))
    kt = tl.make_block_ptr(K + k_at, (D, n_k), (1, n_kv * D), (0, 0), (D, N), (0, 1))
    v = tl.make_block_ptr(V + k_at, (n_k, D), (n_kv * D, 1), (0, 0), (N, D), (1, 0))
    qs = tl.load(q, boundary_check=(0,), padding_option="zero")
    i = m0 + tl.arange(0, M)
    m, l, o = tl.zeros([M], tl.float32) - 1e30, tl.zeros([M], tl.float32), tl.zeros([M, D], tl.float32)  # noqa: E741
    for n in range(tl.cdiv(n_k, N)):
        j = n * N + tl.arange(0, N)
        s = tl.dot(qs, tl.load(kt, boundary_check=(1,), padding_option="zero")) * c
        s += tl.where(j[None, :] <= i[:, None] + shift, 0.0, float("-inf"))
        top = tl.maximum(m, tl.max(s, 1))
        p, kept = tl.exp2(s - top[:, None]), l * tl.exp2(m - top)
        m, l = top, kept + tl.sum(p, 1)  # noqa: E741
        r = 1 / tl.where(l > 0, l, 1.0)
        values = tl.load(v, boundary_check=(0,), padding_option="zero")
        o = tl.dot((p * r[:, None]).to(values.dtype), values, o * (kept * r)[:, None])
        kt, v = tl.advance(kt, (0, N)), tl.advance(v, (N, 0))
    out = tl.make_block_ptr(Out + q_at, (n_q, D), (n_h * D, 1), (m0, 0), (M, D), (1, 0))
    tl.store(out, o.to(Out.dtype.element_ty), boundary_check=(0,))
    tl.store(L + (b * n_h + h) * n_q + i, (m + tl.log2(l)) * 0.6931471805599453, mask=i < n_q)


def custom_op(query, key, value):
    query, key, value = query.contiguous(), key.contiguous(), value.contiguous()
    b, n_q, n_h, d = query.shape
    out, lse = torch.empty_like(query), torch.empty(b, n_h, n_q, device=query.device)
    c = d**-0.5 * 1.4426950408889634
    forward[(triton.cdiv(n_q, 16), n_h, b)](
        query, key, value, out, lse, c, n_q, key.shape[1], n_h, key.shape[2], d, 16, 64
    )
    return out, lse
