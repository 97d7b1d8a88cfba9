"""Entry points of flag-gems. Most of them are forward kernels, whose backward is an entry point of its own."""

from functools import partial

import flag_gems as gems
import torch
import torch.nn.functional as F
from entries import MASKED_LANES, Entry, Input, cases, indices, shaped
from formulas import attention, causal, first, rms_norm

MATRIX = cases("M N", (7, 100), (67, 1030))
PRODUCT = cases("M K N", (33, 70, 45))
IMAGES = cases("B C H W", (2, 6, 13, 18))

UNWRITTEN_GRADIENT = ("wrong",)
"""The grid has a program for each 128 queries, but the configs with BLOCK_M2=64 give it only 64 rows of dq."""

Forward = partial(Entry, gradients=False)


def distinct(dimensions):
    """Values with no ties, so that there is one right order."""
    return Input(dimensions, lambda x, _: x.argsort(-1).float() / 8 - 3)


def through_torch(function, *names):
    """The function, with flag-gems' kernels registered for CUDA in place of the named ops of torch."""

    def replaced(*inputs):
        with gems.use_gems(include=list(names)):
            return function(*inputs)

    return replaced


def softmax_backward(gradient, y):
    return y * (gradient - (gradient * y).sum(-1, keepdim=True))


ENTRIES = [
    Forward("add", partial(gems.add, alpha=2), partial(torch.add, alpha=2), ["M N", "N"], MATRIX),
    Forward("gelu", gems.gelu, F.gelu, ["M N"], MATRIX, torch.float32),
    Forward(
        "where", lambda x, y: gems.where_self(x > 0, x, y), lambda x, y: torch.where(x > 0, x, y), ["M N"] * 2, MATRIX
    ),
    Forward("softmax", partial(gems.softmax, dim=0), partial(torch.softmax, dim=0), ["M N"], MATRIX, torch.float16),
    Forward(
        "softmax_backward",
        partial(gems.softmax_backward, dim=1, input_dtype=torch.float32),
        softmax_backward,
        ["M N", shaped("M N", lambda x: x.softmax(-1))],
        MATRIX,
        torch.float32,
        confirmed=MASKED_LANES,
    ),
    Forward("log_softmax", partial(gems.log_softmax, dim=1), partial(torch.log_softmax, dim=1), ["M N"], MATRIX),
    Forward(
        "layer_norm",
        lambda x, w, b: gems.layer_norm(x, w.shape, w, b)[0],
        lambda x, w, b: F.layer_norm(x, w.shape, w, b),
        ["M N", "N", "N"],
        MATRIX,
    ),
    Entry("rms_norm", lambda x, w: gems.rms_norm(x, w.shape, w, 1e-6), rms_norm, ["M N", "N"], MATRIX, torch.float32),
    Forward("mm", gems.mm, torch.mm, ["M K", "K N"], PRODUCT, torch.float16),
    Forward(
        "bmm",
        gems.bmm,
        torch.bmm,
        ["3 M K", "3 K N"],
        PRODUCT,
        confirmed=MASKED_LANES,
    ),
    Forward(
        "addmm",
        partial(gems.addmm, beta=0.5),
        partial(torch.addmm, beta=0.5),
        ["N", "M K", "K N"],
        PRODUCT,
        torch.float32,
    ),
    Forward("mv", gems.mv, torch.mv, ["M N", "N"], MATRIX),
    Entry("outer", gems.outer, torch.outer, ["M", "N"], MATRIX, torch.float32),
    Forward("cumsum", gems.cumsum, partial(torch.cumsum, dim=1), ["M N"], MATRIX, torch.float32),
    Forward(
        "cummax",
        lambda x: tuple(gems.cummax(x, 1)),
        lambda x: tuple(x.cummax(1)),
        [distinct("M N")],
        MATRIX,
        torch.float32,
    ),
    Forward("sum", partial(gems.sum_dim, dim=[0]), partial(torch.sum, dim=0), ["M N"], MATRIX),
    Forward(
        "argmax",
        partial(gems.argmax, dim=1),
        partial(torch.argmax, dim=1),
        [shaped("M N", lambda x: x.cumsum(1).abs())],
        MATRIX,
        torch.float32,
    ),
    Forward(
        "var_mean", partial(gems.var_mean, dim=[1]), partial(torch.var_mean, dim=1), ["M N"], MATRIX, torch.float32
    ),
    Forward("vector_norm", gems.vector_norm, torch.linalg.vector_norm, ["M N"], MATRIX),
    Forward(
        "topk", lambda x: tuple(gems.topk(x, 5)), lambda x: tuple(x.topk(5)), [distinct("M N")], MATRIX, torch.float32
    ),
    Forward("sort", lambda x: tuple(gems.sort(x)), lambda x: tuple(x.sort()), [distinct("M N")], MATRIX, torch.float32),
    Forward(
        "gather",
        lambda x, index: gems.gather(x, 1, index),
        lambda x, index: x.gather(1, index),
        ["M N", indices("M 9", "N")],
        MATRIX,
    ),
    Forward(
        "index_add",
        lambda x, index, y: gems.index_add(x, 0, index, y),
        lambda x, index, y: x.index_add(0, index, y),
        ["M N", indices("9", "M"), "9 N"],
        MATRIX,
        torch.float32,
    ),
    Forward(
        "masked_select",
        lambda x: gems.masked_select(x, x > 0),
        lambda x: x[x > 0],
        ["M N"],
        MATRIX,
        confirmed=MASKED_LANES,
    ),
    Forward("nonzero", lambda x: gems.nonzero(x > 0), lambda x: (x > 0).nonzero(), ["M N"], MATRIX),
    Forward("cat", lambda x, y: gems.cat([x, y], 1), lambda x, y: torch.cat([x, y], 1), ["M K", "M N"], PRODUCT),
    Forward("triu", partial(gems.triu, diagonal=1), partial(torch.triu, diagonal=1), ["M N"], MATRIX),
    Forward(
        "max_pool2d",
        partial(first(gems.max_pool2d_with_indices), kernel_size=3, stride=2, padding=1),
        partial(F.max_pool2d, kernel_size=3, stride=2, padding=1),
        ["B C H W"],
        IMAGES,
    ),
    Entry(
        "conv2d",
        partial(gems.conv2d, padding=1),
        partial(F.conv2d, padding=1),
        ["B C H W", "8 C 3 3"],
        IMAGES,
        torch.float32,
        confirmed=MASKED_LANES,
    ),
    Entry(
        "instance_norm",
        gems.instance_norm,
        lambda x, w, b: F.instance_norm(x, weight=w, bias=b),
        ["B C H W", "C", "C"],
        IMAGES,
        torch.float32,
        confirmed=MASKED_LANES,
    ),
    Entry(
        "weight_norm",
        gems.weight_norm,
        lambda v, g: g * v / v.norm(dim=1, keepdim=True),
        ["M N", "M 1"],
        MATRIX,
        torch.float32,
        confirmed=MASKED_LANES,
    ),
    Entry("silu_and_mul", gems.silu_and_mul, lambda x, y: F.silu(x) * y, ["M N"] * 2, MATRIX),
    Entry(
        "cross_entropy_loss",
        gems.cross_entropy_loss,
        F.cross_entropy,
        ["M N", indices("M", "N")],
        MATRIX,
        torch.float32,
    ),
    Entry(
        "scaled_dot_product_attention",
        partial(gems.scaled_dot_product_attention, is_causal=True),
        partial(attention, allowed=causal),
        ["B H T D"] * 3,
        cases("B H T D", (1, 2, 128, 64)),
        torch.float16,
        confirmed=UNWRITTEN_GRADIENT,
    ),
    Forward("registered_tanh", through_torch(torch.tanh, "tanh"), torch.tanh, ["M N"], MATRIX, torch.float32),
]
