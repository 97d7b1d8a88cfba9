"""A gated linear recurrence by an associative scan over chunks of time."""

import torch
import triton
import triton.language as tl

from operator_api import OperatorCase

DTYPE = torch.float32


def make_cases(runtime):
    return [OperatorCase(input_shapes=((2, 21, 11), (2, 21, 11), (2, 11)), labels={"B": 2, "T": 21, "D": 11})]


def golden(x, gate, initial):
    forget = torch.sigmoid(gate)
    state, states = initial, []
    for t in range(x.shape[1]):
        state = forget[:, t] * state + torch.sigmoid(-gate[:, t]) * x[:, t]
        states.append(state)
    return torch.stack(states, dim=1), state


@triton.jit
def compose(a_left, b_left, a_right, b_right):
    a = a_left * a_right
    b = b_left * a_right + b_right
    return a, b


@triton.jit
def recurrence_kernel(x_ptr, gate_ptr, h0_ptr, out_ptr, final_ptr, T, D, BT: tl.constexpr, BD: tl.constexpr):
    batch = tl.program_id(0)
    dims = tl.program_id(1) * BD + tl.arange(0, BD)
    steps = tl.arange(0, BT)
    state = tl.load(h0_ptr + batch * D + dims, mask=dims < D, other=0.0)
    for start in range(0, T, BT):
        times = start + steps
        mask = (times[:, None] < T) & (dims[None, :] < D)
        offsets = (batch * T + times[:, None]) * D + dims[None, :]
        x = tl.load(x_ptr + offsets, mask=mask, other=0.0)
        gate = tl.load(gate_ptr + offsets, mask=mask, other=0.0)
        forget = tl.where(mask, tl.sigmoid(gate), 1.0)
        inflow = tl.sigmoid(-gate) * x
        decay, local = tl.associative_scan((forget, inflow), 0, compose)
        h = decay * state[None, :] + local
        tl.store(out_ptr + offsets, h, mask=mask)
        state = tl.sum(tl.where(steps[:, None] == BT - 1, h, 0.0), axis=0)
    tl.store(final_ptr + batch * D + dims, state, mask=dims < D)


def custom_op(x, gate, initial):
    x, gate, initial = x.contiguous(), gate.contiguous(), initial.contiguous()
    batch, steps, dim = x.shape
    out = torch.empty_like(x)
    final = torch.empty_like(initial)
    grid = (batch, triton.cdiv(dim, 4))
    recurrence_kernel[grid](x, gate, initial, out, final, steps, dim, BT=8, BD=4)
    return out, final
