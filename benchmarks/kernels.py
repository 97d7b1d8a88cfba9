"""Five common kernels, written as they would be for a GPU, each with its inputs and its PyTorch equivalent."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

Shape = tuple[int, ...]


@triton.jit
def add_kernel(x, y, out, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    tl.store(out + offsets, tl.load(x + offsets, inside) + tl.load(y + offsets, inside), inside)


def add(x: Tensor, y: Tensor) -> Tensor:
    out = torch.empty_like(x)
    add_kernel[(triton.cdiv(x.numel(), 1024),)](x, y, out, x.numel(), BLOCK=1024)
    return out


@triton.jit
def softmax_kernel(x, out, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * width + columns
    row = tl.load(x + offsets, columns < width, other=-float("inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(out + offsets, weights / tl.sum(weights, 0), columns < width)


def softmax(x: Tensor) -> Tensor:
    out = torch.empty_like(x)
    rows, width = x.shape
    softmax_kernel[(rows,)](x, out, width, BLOCK=triton.next_power_of_2(width))
    return out


@triton.jit
def layer_norm_kernel(x, weight, bias, out, width, epsilon, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    inside = columns < width
    offsets = tl.program_id(0) * width + columns
    row = tl.load(x + offsets, inside, other=0.0).to(tl.float32)
    centred = tl.where(inside, row - tl.sum(row, 0) / width, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, 0) / width + epsilon)
    result = centred * scale * tl.load(weight + columns, inside) + tl.load(bias + columns, inside)
    tl.store(out + offsets, result, inside)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    out = torch.empty_like(x)
    rows, width = x.shape
    layer_norm_kernel[(rows,)](x, weight, bias, out, width, 1e-5, BLOCK=triton.next_power_of_2(width))
    return out


@triton.jit
def matmul_kernel(a, b, out, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    inner = tl.arange(0, BLOCK_K)
    left = a + rows * K + inner[None, :]
    right = b + inner[:, None] * N + columns
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        left_tile = tl.load(left, (rows < M) & (inner[None, :] < K - start), other=0.0)
        right_tile = tl.load(right, (inner[:, None] < K - start) & (columns < N), other=0.0)
        total = tl.dot(left_tile, right_tile, total)
        left += BLOCK_K
        right += BLOCK_K * N
    tl.store(out + rows * N + columns, total, (rows < M) & (columns < N))


def matmul(a: Tensor, b: Tensor) -> Tensor:
    (rows, inner), columns = a.shape, b.shape[1]
    out = a.new_empty(rows, columns)
    grid = (triton.cdiv(rows, 64), triton.cdiv(columns, 64))
    matmul_kernel[grid](a, b, out, rows, columns, inner, BLOCK_M=64, BLOCK_N=64, BLOCK_K=32)
    return out


@triton.jit
def attention_kernel(q, k, v, out, length, scale, DIM: tl.constexpr, BLOCK: tl.constexpr):
    features = tl.program_id(1) * length * DIM + tl.arange(0, DIM)[None, :]
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    queries = tl.load(q + rows * DIM + features, rows < length, other=0.0)
    largest = tl.full((BLOCK,), -float("inf"), tl.float32)
    total = tl.zeros((BLOCK,), tl.float32)
    mixed = tl.zeros((BLOCK, DIM), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * BLOCK, BLOCK):
        positions = start + tl.arange(0, BLOCK)
        keys = tl.load(k + positions[:, None] * DIM + features, positions[:, None] < length, other=0.0)
        scores = tl.where(positions[None, :] <= rows, tl.dot(queries, tl.trans(keys)) * scale, -float("inf"))
        new_largest = tl.maximum(largest, tl.max(scores, 1))
        weights = tl.exp2(scores - new_largest[:, None])
        decay = tl.exp2(largest - new_largest)
        values = tl.load(v + positions[:, None] * DIM + features, positions[:, None] < length, other=0.0)
        mixed = tl.dot(weights.to(values.dtype), values, mixed * decay[:, None])
        total = total * decay + tl.sum(weights, 1)
        largest = new_largest
    tl.store(out + rows * DIM + features, mixed / total[:, None], rows < length)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    out = torch.empty_like(q)
    heads, length, dim = q.shape
    scale = math.log2(math.e) / math.sqrt(dim)
    attention_kernel[(triton.cdiv(length, 64), heads)](q, k, v, out, length, scale, DIM=dim, BLOCK=64)
    return out


def eager_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    # PyTorch takes its fused CPU kernel only for four dimensions.
    return functional.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0]


@dataclass(frozen=True)
class Workload:
    kernel: Callable[..., Tensor]
    eager: Callable[..., Tensor]
    small: list[Shape]
    large: list[Shape]

    def inputs(self, size: str, dtype: torch.dtype) -> list[Tensor]:
        generator = torch.Generator().manual_seed(0)
        return [torch.randn(shape, generator=generator).to(dtype) for shape in getattr(self, size)]


WORKLOADS = {
    "add": Workload(add, torch.add, [(50_000,)] * 2, [(2**21,)] * 2),
    "softmax": Workload(softmax, lambda x: x.softmax(-1), [(64, 500)], [(2048, 1000)]),
    "layer_norm": Workload(
        layer_norm,
        lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
        [(64, 500), (500,), (500,)],
        [(2048, 1000), (1000,), (1000,)],
    ),
    "matmul": Workload(matmul, torch.matmul, [(128, 128)] * 2, [(512, 512)] * 2),
    "attention": Workload(attention, eager_attention, [(2, 128, 64)] * 3, [(4, 1024, 64)] * 3),
}
