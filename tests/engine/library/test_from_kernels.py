import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import cuda, libdevice

from kassay import engine
from kassay.engine.session import EngineOptions


@triton.jit
def mapped(x, out, FUNCTION: tl.constexpr, COUNT: tl.constexpr):
    offsets = tl.arange(0, COUNT)
    tl.store(out + offsets, FUNCTION(tl.load(x + offsets)))


@triton.jit
def inverse_erf(x):
    return libdevice.erfinv(x)


@triton.jit
def scaled_and_classified(x):
    return libdevice.ldexp(x, libdevice.float2int_ru(x)) + libdevice.isnan(libdevice.log(x))


@triton.jit
def sum_rounded_up(x):
    return libdevice.add_ru(x, tl.full(x.shape, 1e-30, tl.float32))


@triton.jit
def square_in_pairs(x):
    return tl.inline_asm_elementwise("mul.f16x2 $0, $1, $1;", "=r,r", [x.to(tl.float16)], tl.float16, True, pack=2)


@triton.jit
def after_waiting(x):
    cuda.gdc_wait()
    return x + cuda.smid() * 0


@pytest.mark.parametrize(
    ("function", "oracle"),
    [
        (inverse_erf, lambda x: x.double().erfinv()),
        (scaled_and_classified, lambda x: x * 2 ** x.ceil() + (x < 0)),
        (sum_rounded_up, lambda x: x.nextafter(torch.tensor(2.0))),
        (square_in_pairs, lambda x: x.half().square()),
        (after_waiting, lambda x: x),
    ],
    ids=["special function", "integer operands and results", "directed rounding", "packed assembly", "no inputs"],
)
def test_a_kernel_can_call_the_library(function, oracle):
    x, out = torch.linspace(-0.99, 0.99, 64), torch.empty(64)
    with engine.running(EngineOptions()):
        mapped[(1,)](x, out, function, 64)
    torch.testing.assert_close(out, oracle(x).float(), rtol=0, atol=0)
