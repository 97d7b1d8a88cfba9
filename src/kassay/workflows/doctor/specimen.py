"""The operator file that `kassay doctor` checks: an addition, right in its first case and wrong in its second."""

from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from operator_api import OperatorCase, RuntimeContext

DTYPE = torch.float32
_RIGHT, _PLANTED, _BLOCK = 1000, 1001, 256


def make_cases(runtime: RuntimeContext) -> list[OperatorCase]:
    return [OperatorCase(((n,), (n,)), {"N": n}) for n in (_RIGHT, _PLANTED)]


def golden(x: Tensor, y: Tensor) -> Tensor:
    return x + y


def custom_op(x: Tensor, y: Tensor) -> Tensor:
    out = torch.empty_like(x)
    if _kernel is None:
        torch.add(x, y, out=out)
    else:
        _kernel[(-(-len(x) // _BLOCK),)](x, y, out, len(x), BLOCK=_BLOCK)
    out[_RIGHT:] += 1
    return out


_kernel: Any = None
if find_spec("triton") is not None:
    import triton
    import triton.language as tl

    def _add(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
        offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        inside = offsets < n
        x, y = tl.load(x_ptr + offsets, mask=inside, other=0.0), tl.load(y_ptr + offsets, mask=inside, other=0.0)
        tl.store(out_ptr + offsets, x + y, mask=inside)

    _kernel = triton.jit(_add)
