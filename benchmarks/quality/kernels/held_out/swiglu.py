"""SwiGLU on a tensor that packs the gate and the value, with its backward pass."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.bfloat16
GRADIENTS = True


def make_cases(runtime):
    return [OperatorCase(input_shapes=((7, 166),), labels={"ROWS": 7, "HIDDEN": 83})]


def golden(packed):
    gate, up = packed.float().chunk(2, dim=-1)
    return (F.silu(gate) * up).to(packed.dtype)


@triton.jit
def swiglu_forward_kernel(packed_ptr, out_ptr, stride_in, hidden, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    mask = cols < hidden
    packed_ptr += row * stride_in
    gate = tl.load(packed_ptr + cols, mask=mask, other=0.0).to(tl.float32)
    up = tl.load(packed_ptr + hidden + cols, mask=mask, other=0.0).to(tl.float32)
    activated = gate * tl.sigmoid(gate)
    tl.store(out_ptr + row * hidden + cols, activated * up, mask=mask)


@triton.jit
def swiglu_backward_kernel(packed_ptr, dout_ptr, dpacked_ptr, stride_in, hidden, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    mask = cols < hidden
    gate_offsets = row * stride_in + cols
    up_offsets = gate_offsets + hidden
    gate = tl.load(packed_ptr + gate_offsets, mask=mask, other=0.0).to(tl.float32)
    up = tl.load(packed_ptr + up_offsets, mask=mask, other=0.0).to(tl.float32)
    dout = tl.load(dout_ptr + row * hidden + cols, mask=mask, other=0.0).to(tl.float32)
    sig = 1 / (1 + tl.exp(-gate))
    silu = gate * sig
    dsilu = sig + silu * (1 - sig)
    dgate = dout * up * dsilu
    dup = dout * silu
    tl.store(dpacked_ptr + gate_offsets, dgate, mask=mask)
    tl.store(dpacked_ptr + up_offsets, dup, mask=mask)


class SwiGlu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, packed):
        rows, width = packed.shape
        assert width % 2 == 0
        hidden = width // 2
        out = packed.new_empty((rows, hidden))
        swiglu_forward_kernel[(rows, triton.cdiv(hidden, 32))](packed, out, packed.stride(0), hidden, BLOCK=32)
        ctx.save_for_backward(packed)
        return out

    @staticmethod
    def backward(ctx, dout):
        (packed,) = ctx.saved_tensors
        rows, hidden = dout.shape
        dpacked = torch.empty_like(packed)
        grid = (rows, triton.cdiv(hidden, 32))
        swiglu_backward_kernel[grid](packed, dout.contiguous(), dpacked, packed.stride(0), hidden, BLOCK=32)
        return dpacked


def custom_op(packed):
    return SwiGlu.apply(packed.contiguous())
