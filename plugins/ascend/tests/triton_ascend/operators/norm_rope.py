"""RMSNorm and a rotary embedding on each head, with one program for each vector core and heads of 96."""

import torch
import torch_npu
import triton
import triton.language as tl

from operator_api import OperatorCase

try:
    from triton.language.extra.cann.extension import extract_slice, insert_slice
except ImportError:
    extract_slice, insert_slice = tl.extract_slice, tl.insert_slice

DTYPE = torch.bfloat16
EPS = 1e-6
CORES = triton.runtime.driver.active.utils.get_device_properties(torch.npu.current_device())["num_vectorcore"]


def make_cases(runtime):
    return [OperatorCase(((tokens, 6, 96), (96,), (tokens, 96), (tokens, 96)), {"T": tokens}) for tokens in (50,)]


def golden(q, weight, cos, sin):
    normed = torch_npu.npu_rms_norm(q.float(), weight, EPS)[0]
    return torch_npu.npu_rotary_mul(normed, cos[:, None], sin[:, None]).to(q.dtype)


@triton.jit
def kernel(q_ptr, weight_ptr, cos_ptr, sin_ptr, out_ptr, tokens, eps, HEADS: tl.constexpr, DIM: tl.constexpr):
    HALF: tl.constexpr = DIM // 2
    columns = tl.arange(0, DIM)
    weight = tl.load(weight_ptr + columns).to(tl.float32)
    for token in range(tl.program_id(0), tokens, tl.num_programs(0)):
        offsets = token * HEADS * DIM + tl.arange(0, HEADS * DIM)
        q = tl.load(q_ptr + offsets).to(tl.float32).reshape(HEADS, DIM)
        variance = tl.sum(q * q, axis=1) / DIM
        normed = q * tl.rsqrt(variance + eps)[:, None] * weight
        first = extract_slice(normed, offsets=(0, 0), sizes=(HEADS, HALF), strides=(1, 1))
        second = extract_slice(normed, offsets=(0, HALF), sizes=(HEADS, HALF), strides=(1, 1))
        turned = tl.zeros((HEADS, DIM), dtype=tl.float32)
        turned = insert_slice(turned, -second, offsets=(0, 0), sizes=(HEADS, HALF), strides=(1, 1))
        turned = insert_slice(turned, first, offsets=(0, HALF), sizes=(HEADS, HALF), strides=(1, 1))
        cos = tl.load(cos_ptr + token * DIM + columns).to(tl.float32)
        sin = tl.load(sin_ptr + token * DIM + columns).to(tl.float32)
        out = normed * cos + turned * sin
        tl.store(out_ptr + offsets, out.reshape(HEADS * DIM).to(out_ptr.dtype.element_ty))


def custom_op(q, weight, cos, sin):
    assert q.device.type == "npu"
    q, weight, cos, sin = (each.contiguous() for each in (q, weight, cos, sin))
    out = torch.empty(q.shape, dtype=q.dtype, device="npu")
    kernel[(CORES,)](q, weight, cos, sin, out, len(q), EPS, q.shape[1], q.shape[2], multibuffer=True)
    torch.npu.synchronize()
    return out
