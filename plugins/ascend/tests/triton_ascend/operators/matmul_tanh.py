"""tanh(a @ b) on the cube cores, in tuned blocks that are multiples of 16, with the vector work in two halves."""

import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl
import triton.runtime.driver as driver
from triton.language.extra.ascend import libdevice

from operator_api import OperatorCase

DTYPE = torch.float16


def make_cases(runtime):
    return [OperatorCase(((100, 400), (400, 90)), {"M": 100, "K": 400, "N": 90})]


def golden(a, b):
    return torch.tanh(a.float() @ b.float() * 0.05).to(a.dtype)


@triton.autotune([triton.Config({"BM": 48, "BN": 80, "BK": size}, multibuffer=True) for size in (48, 96)], key=["K"])
@triton.jit
def kernel(a_ptr, b_ptr, out_ptr, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    across = tl.cdiv(N, BN)
    for block in range(tl.program_id(0), tl.cdiv(M, BM) * across, tl.num_programs(0)):
        top = block // across * BM
        rows = top + tl.arange(0, BM)
        columns = block % across * BN + tl.arange(0, BN)
        total = tl.zeros((BM, BN), dtype=tl.float32)
        for start in range(0, K, BK):
            inner = start + tl.arange(0, BK)
            a = tl.load(a_ptr + rows[:, None] * K + inner, mask=(rows[:, None] < M) & (inner < K))
            b = tl.load(b_ptr + inner[:, None] * N + columns, mask=(inner[:, None] < K) & (columns < N))
            tl.compile_hint(a, "dot_pad_only_k")
            total += tl.dot(a, b)
        for half in tl.parallel(0, 2, bind_sub_block=True):
            part = tl.extract_slice(total, (half * (BM // 2), 0), (BM // 2, BN), (1, 1))
            out = libdevice.tanh(part * 0.05)
            lines = top + half * (BM // 2) + tl.arange(0, BM // 2)
            tl.store(out_ptr + lines[:, None] * N + columns, out, mask=(lines[:, None] < M) & (columns < N))


def custom_op(a, b):
    cores = driver.active.utils.get_device_properties(a.device)["num_aicore"]
    out = torch.empty((len(a), b.shape[1]), dtype=a.dtype, device=a.device)
    with torch.npu.device(a.device):
        kernel[(cores,)](a.contiguous(), b.contiguous(), out, *out.shape, len(b))
    return out
