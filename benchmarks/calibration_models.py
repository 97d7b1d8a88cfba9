"""The operators of the calibration, each with its right and its faulty kernels.

The labels are model-labelled: a right one computes its golden's formula as a careful kernel might.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from calibration_kernels import (
    BF16,
    F16,
    F32,
    FP8,
    atomic_buckets,
    attention,
    buckets,
    causal_fill,
    cut_to_tf32,
    doubling_scan,
    edited,
    fake_quantise,
    fast_exp,
    fast_log,
    fast_sigmoid,
    fast_tanh,
    flash,
    gelu_tanh,
    in_float32,
    layer_norm,
    narrow_sum,
    off_by,
    one_pass_layer_norm,
    quantise,
    quantised_matmul,
    recurrence,
    relu_layer,
    rms_norm,
    rms_norm_by_hand,
    rope,
    route,
    scale_smallest_row,
    serial_matmul,
    serial_scan,
    serial_sum,
    softmax,
    split_k,
    through,
    with_gradients,
)


@dataclass(frozen=True)
class Fault:
    """A faulty kernel, and the inputs on which it must be caught."""

    kernel: Callable
    dtypes: tuple = (F32, F16, BF16)
    values: str = "normal"
    shapes: tuple | None = None
    """The operator's first, if None."""


@dataclass(frozen=True)
class Model:
    golden: Callable
    shapes: list
    """For each case, the shape of each input."""
    right: dict[str, Callable]
    faults: dict[str, Fault] = field(default_factory=dict)
    dtypes: tuple = (F32, F16, BF16)
    tf32: bool = False
    unfit: set = field(default_factory=set)
    """The dtypes and values on which a right kernel has a real weakness, such as products that underflow float16."""


def zeros_for(function):
    return Fault(edited(function, torch.Tensor.zero_))


ROWS = [((16, 1000),), ((1, 1),), ((3, 2),), ((1, 37),), ((300, 5),)]
VECTORS = [((5000,),), ((1,),), ((3,),), ((20,),), ((40, 64),)]
NORMS = [(shape, shape[1:], shape[1:]) for (shape,) in ROWS]
MATMULS = [((m, k), (k, n)) for m, k, n in ((16, 1024, 24), (1, 300, 1), (2, 1, 3), (1, 4096, 20), (64, 5, 64))]
ATTENTIONS = [(shape,) * 4 for shape in ((2, 96, 32), (1, 1, 16), (1, 2, 16), (1, 33, 16))]


def times(count, cases):
    return [shapes * count for shapes in cases]


MODELS = {
    "transpose": Model(
        lambda x: x.mT.contiguous(),
        ROWS,
        {"copy": lambda x: x.mT.clone()},
        {"one ulp off": Fault(lambda x: (x.mT.contiguous().view(torch.int16) + 1).view(x.dtype), (F16, BF16))},
    ),
    "cast": Model(
        lambda x: x.to(BF16),
        ROWS,
        {"nearest": lambda x: x.double().to(BF16)},
        {"truncated": Fault(lambda x: (x.view(torch.int32) & -(1 << 16)).view(F32).to(BF16), (F32,))},
        dtypes=(F32,),
    ),
    "multiply-add": Model(
        torch.addcmul,
        times(3, VECTORS),
        {"fused": lambda c, a, b: (c.double() + a.double() * b).to(c.dtype), "in its dtype": lambda c, a, b: c + a * b},
        {
            "last of 2M lost": Fault(
                edited(lambda c, a, b: c + a * b, lambda y: y[-1].add_(1)), shapes=((2_000_000,),) * 3, dtypes=(BF16,)
            ),
            "through bfloat16": Fault(through(BF16, torch.addcmul), (F32,)),
            "through float16": Fault(through(F16, torch.addcmul), (F32,)),
        },
    ),
    "difference of squares": Model(
        lambda a, b: (a + b) * (a - b), times(2, VECTORS), {"expanded": in_float32(lambda a, b: a * a - b * b)}
    ),
    "swiglu": Model(
        in_float32(lambda a, b: F.silu(a) * b),
        times(2, VECTORS),
        {
            "ex2.approx, div.full": in_float32(lambda a, b: a * fast_sigmoid(a) * b),
            "rounded gate": lambda a, b: F.silu(a) * b,
        },
        {"zeros": zeros_for(torch.mul)},
    ),
    "tanh": Model(torch.tanh, VECTORS, {"by sigmoid": in_float32(lambda x: 2 * fast_sigmoid(2 * x) - 1)}),
    "gelu": Model(
        F.gelu,
        VECTORS,
        {"by erf": in_float32(lambda x: 0.5 * x * (1 + off_by(torch.erf(x * 0.70710678), 2).clamp(-1, 1)))},
        {"by tanh": Fault(lambda x: gelu_tanh(x, torch.tanh), (F32,))},
    ),
    "gelu (tanh)": Model(
        lambda x: F.gelu(x, approximate="tanh"),
        VECTORS,
        {"tanh.approx": in_float32(lambda x: gelu_tanh(x, fast_tanh))},
        dtypes=(F16, BF16),
    ),
    "softplus": Model(
        F.softplus,
        VECTORS,
        {"lg2.approx": in_float32(lambda x: torch.where(x > 20, x, fast_log(1 + fast_exp(x.clamp(max=20)))))},
        {"overflows": Fault(in_float32(lambda x: (1 + x.exp()).log()), values="huge")},
    ),
    "exp": Model(
        torch.exp,
        VECTORS,
        {"ex2.approx": in_float32(fast_exp)},
        {"small ones lost": Fault(lambda x: x.exp() * (x > -6), (F32, BF16), "large")},
    ),
    "softmax": Model(
        in_float32(lambda x: x.softmax(-1)),
        ROWS,
        {"serial": in_float32(softmax), "by logsumexp": in_float32(lambda x: (x - x.logsumexp(-1, True)).exp())},
        {
            "zeros": zeros_for(lambda x: x),
            "padded with zeros": Fault(lambda x: F.pad(x, (0, 100)).softmax(-1)[:, :-100]),
            "tail flushed": Fault(lambda x: x.softmax(-1) * (x.softmax(-1) > 1e-8), (F32,), "large"),
        },
    ),
    "sum": Model(
        in_float32(lambda x: x.sum(-1)),
        [*ROWS, ((1, 100_000),), ((20, 20_000),)],
        {"serial": in_float32(serial_sum), "reversed": in_float32(lambda x: serial_sum(x.flip(-1)))},
        {
            "narrow accumulator": Fault(narrow_sum, (F16, BF16), shapes=((128, 384),)),
            "last term lost": Fault(lambda x: x[:, :-1].sum(-1), (F32, F16)),
            "through bfloat16": Fault(through(BF16, lambda x: x.sum(-1)), (F32,)),
        },
    ),
    "mean square": Model(
        F.mse_loss,
        times(2, VECTORS),
        {"squares in its dtype": lambda a, b: serial_sum((a - b).square().float().flatten() / a.numel()).to(a.dtype)},
        {"N - 1": Fault(lambda a, b: F.mse_loss(a, b) * 20 / 19, (F32, F16), shapes=((20,), (20,)))},
    ),
    "dot": Model(
        lambda a, b: a.flatten() @ b.flatten(),
        times(2, VECTORS),
        {"products in its dtype": lambda a, b: serial_sum((a * b).float().flatten()).to(a.dtype)},
        unfit={(F16, "tiny")},
    ),
    "row norms": Model(
        in_float32(lambda x: x.norm(dim=-1)),
        ROWS,
        {"serial": in_float32(lambda x: serial_sum(x * x).sqrt())},
        {
            "smallest is halved": Fault(
                edited(in_float32(lambda x: x.norm(dim=-1)), lambda y: y[y.argmin()].mul_(0.5)), values="rows"
            )
        },
    ),
    "cumsum": Model(in_float32(lambda x: x.cumsum(-1)), ROWS, {"serial": in_float32(serial_scan)}),
    "scatter-add": Model(
        in_float32(lambda x: x.new_zeros(3, x.shape[1]).index_add(0, buckets(x), x)),
        [((3000, 32),), ((1, 1),), ((50_000, 1),), ((7, 9),)],
        {"atomics": in_float32(atomic_buckets)},
        {"one update lost": Fault(in_float32(lambda x: atomic_buckets(x[:-1])), (F32, F16))},
    ),
    "layer norm": Model(
        in_float32(lambda x, w, b: F.layer_norm(x, w.shape, w, b)),
        NORMS,
        {
            "serial": in_float32(layer_norm),
            "affine in its dtype": lambda x, w, b: F.layer_norm(x.float(), w.shape).to(x.dtype) * w + b,
        },
        {
            "N - 1": Fault(lambda *inputs: layer_norm(*inputs, lost=1), (F32,)),
            "one pass at mean 1000": Fault(one_pass_layer_norm, (F32,), "far"),
        },
    ),
    "rms norm and gradients": Model(
        in_float32(with_gradients(rms_norm)),
        [(shape, shape[1:], shape) for (shape,) in ROWS],
        {"rounded between": rms_norm_by_hand},
        {"squares overflow": Fault(with_gradients(rms_norm), (F16,), "huge")},
        unfit={(F16, "tiny")},
    ),
    "rms norm in float16": Model(
        rms_norm,
        [(shape, shape[1:]) for (shape,) in ROWS],
        {"in float32": in_float32(rms_norm)},
        dtypes=(F16,),
    ),
    "matmul": Model(
        in_float32(torch.matmul),
        MATMULS,
        {"serial": in_float32(serial_matmul), "split-K": in_float32(split_k)},
        {
            "zeros": zeros_for(in_float32(torch.matmul)),
            "TF32, not allowed": Fault(lambda a, b: cut_to_tf32(a) @ cut_to_tf32(b), (F32,)),
            "through bfloat16": Fault(through(BF16, torch.matmul), (F32,)),
            "narrow accumulator": Fault(lambda a, b: narrow_sum(a[:, None] * b.T), (F16, BF16)),
            "smallest row 25% off": Fault(edited(in_float32(torch.matmul), scale_smallest_row(1.25)), values="rows"),
        },
    ),
    "matmul, TF32 allowed": Model(
        torch.matmul,
        MATMULS,
        {"TF32": lambda a, b: cut_to_tf32(a) @ cut_to_tf32(b)},
        {"1% too large": Fault(lambda a, b: a @ b * 1.01, (F32,))},
        dtypes=(F32,),
        tf32=True,
    ),
    "matmul to float32": Model(
        lambda a, b: a.float() @ b.float(),
        MATMULS,
        {"serial": lambda a, b: serial_matmul(a.float(), b.float())},
        {"3% too large": Fault(lambda a, b: a.float() @ b.float() * 1.03, (F16, BF16))},
        dtypes=(F16, BF16),
    ),
    "relu layer and gradients": Model(
        in_float32(with_gradients(relu_layer)),
        [(a, b, (a[0], b[1])) for a, b in MATMULS[:3]],
        {
            "in float64": lambda *xs: tuple(
                y.to(xs[0].dtype) for y in with_gradients(relu_layer)(*(x.double() for x in xs))
            )
        },
    ),
    "attention and gradients": Model(
        in_float32(with_gradients(attention)),
        ATTENTIONS,
        {"flash": flash},
        {
            "mask off by one": Fault(lambda *inputs: flash(*inputs, shift=1)),
            "gradients 10% too large": Fault(lambda *inputs: flash(*inputs, scale=1.1)),
        },
    ),
    "torch's attention": Model(
        with_gradients(lambda *xs: F.scaled_dot_product_attention(*(x[None] for x in xs), is_causal=True)[0]),
        ATTENTIONS,
        {"flash": flash},
    ),
    "masked scores": Model(
        causal_fill,
        [((32, 32),), ((2, 2),)],
        {"in float32": lambda x: causal_fill(x).where(causal_fill(x) < -3e4, (x.float() * 0.3).to(x.dtype))},
        {"wrong beside the fill value": Fault(lambda x: causal_fill(x * 1.5))},
    ),
    "recurrence": Model(
        in_float32(recurrence), times(2, [((8, 64),), ((1, 1),), ((1, 9),)]), {"doubling": in_float32(doubling_scan)}
    ),
    "rope": Model(
        in_float32(rope),
        [((2048, 16),), ((1, 2),)],
        {"angles by exp": in_float32(lambda x: rope(x, lambda position, i: position * (-math.log(1e4) * i).exp()))},
        {
            "zeros": zeros_for(lambda x: x),
            "angles in bfloat16": Fault(in_float32(lambda x: rope(x, lambda p, i: (p * 10000**-i).to(BF16).float()))),
        },
    ),
    "int8 quantiser": Model(
        quantise,
        ROWS,
        {"by reciprocal": lambda x: quantise(x, reciprocal=True)},
        {"truncates": Fault(lambda x: quantise(x, torch.trunc))},
    ),
    "float8 quantiser": Model(
        lambda x: quantise(x, dtype=FP8),
        ROWS,
        {"by reciprocal": lambda x: quantise(x, dtype=FP8, reciprocal=True)},
        {
            "5% too small": Fault(
                lambda x: (quantise(x, dtype=FP8)[0].float().mul(0.93).to(FP8), quantise(x, dtype=FP8)[1])
            )
        },
    ),
    "fake quantiser": Model(
        fake_quantise,
        ROWS,
        {"by reciprocal": lambda x: fake_quantise(x, reciprocal=True)},
        {"truncates": Fault(lambda x: fake_quantise(x, torch.trunc))},
    ),
    "float8 matmul": Model(
        quantised_matmul,
        MATMULS,
        {"by reciprocal": lambda a, b: quantised_matmul(a, b, reciprocal=True)},
        {"10% too large": Fault(lambda a, b: quantised_matmul(a, b) * 1.1)},
    ),
    "router": Model(
        route,
        [((200, 64), (64, 8)), ((1, 3), (3, 3))],
        {"serial": lambda x, w: route(x, w, serial_matmul)},
        {"second and third": Fault(lambda x, w: (route(x, w)[0], route(x, w, k=3)[1][:, 1:], route(x, w)[2]))},
    ),
    "argmax": Model(
        lambda x: x.argmax(-1),
        ROWS,
        {"last of equals": lambda x: x.shape[-1] - 1 - x.flip(-1).argmax(-1)},
        {"padded with zeros": Fault(lambda x: F.pad(x, (0, 1)).argmax(-1), values="negative")},
    ),
    "above the mean": Model(
        lambda x: x.float() > x.float().mean(-1, keepdim=True),
        ROWS,
        {"serial": lambda x: x.float() > serial_sum(x.float())[:, None] / x.shape[-1]},
        {"above zero": Fault(lambda x: x > 0)},
    ),
}
