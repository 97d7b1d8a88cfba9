"""A split-K matmul whose parts meet by atomic addition in a float32 buffer."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.bfloat16


def make_cases(runtime):
    return [OperatorCase(input_shapes=((21, 203), (37, 203)), labels={"M": 21, "K": 203, "N": 37})]


def golden(x, weight):
    return F.linear(x.float(), weight.float()).to(x.dtype)


@triton.jit
def split_k_kernel(
    x_ptr, w_ptr, out_ptr, M, N, K, k_per_split, stride_xm, stride_xk, stride_wn, stride_wk, BLOCK: tl.constexpr
):
    rm = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    rn = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    k_begin = tl.program_id(2) * k_per_split
    k_end = tl.minimum(k_begin + k_per_split, K)
    acc = tl.zeros((BLOCK, BLOCK), dtype=tl.float32)
    for k in range(k_begin, k_end, BLOCK):
        rk = k + tl.arange(0, BLOCK)
        x_mask = (rm[:, None] < M) & (rk[None, :] < k_end)
        w_mask = (rn[:, None] < N) & (rk[None, :] < k_end)
        x = tl.load(x_ptr + rm[:, None] * stride_xm + rk[None, :] * stride_xk, mask=x_mask, other=0.0)
        w = tl.load(w_ptr + rn[:, None] * stride_wn + rk[None, :] * stride_wk, mask=w_mask, other=0.0)
        acc = tl.dot(x, tl.trans(w), acc)
    out_mask = (rm[:, None] < M) & (rn[None, :] < N)
    tl.atomic_add(out_ptr + rm[:, None] * N + rn[None, :], acc, mask=out_mask)


def custom_op(x, weight):
    M, K = x.shape
    N = weight.shape[0]
    splits = min(4, triton.cdiv(K, 32))
    k_per_split = triton.cdiv(K, splits)
    out = torch.zeros((M, N), dtype=torch.float32, device=x.device)
    grid = (triton.cdiv(M, 16), triton.cdiv(N, 16), splits)
    stride_xm, stride_xk = x.stride()
    stride_wn, stride_wk = weight.stride()
    split_k_kernel[grid](x, weight, out, M, N, K, k_per_split, stride_xm, stride_xk, stride_wn, stride_wk, BLOCK=16)
    return out.to(x.dtype)
