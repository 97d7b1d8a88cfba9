import pickle

import pytest
import torch
import triton
import triton.language as tl

import kassay
from kassay.errors import KernelError, UsageError


@triton.jit
def third_kernel(x_ptr, out_ptr, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(out_ptr + offsets, tl.load(x_ptr + offsets) / 3)


def third(x):
    x, out = x.contiguous(), torch.empty(x.shape, dtype=x.dtype, device="cuda")
    third_kernel[(1,)](x, out, BLOCK=16)
    return out


def test_a_right_kernel_passes_on_the_engine():
    result = kassay.check(third, lambda x: x / 3, torch.randn(16))
    assert result
    assert (result.verdict, result.platform.executed_on) == ("passed", "cpu-engine")


def test_assert_matches_raises_the_text_of_the_result():
    arguments = (lambda x, *, by: x * by, lambda x, *, by: x + by, torch.randn(5))
    result = kassay.check(*arguments, kwargs={"by": 2})
    with pytest.raises(AssertionError) as raised:
        kassay.assert_matches(*arguments, kwargs={"by": 2})
    assert not result
    assert str(result).startswith("WRONG")
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(result)


def test_the_callers_tensors_and_generator_are_left_as_they_were():
    x = torch.ones(4, requires_grad=True)
    state = torch.get_rng_state()
    assert kassay.check(lambda x: x.detach().mul_(2), lambda x: x * 2, x, overwrites=["x"])
    assert (x.tolist(), x.grad, x.is_cuda) == ([1] * 4, None, False)
    assert torch.equal(torch.get_rng_state(), state)


def test_gradients_are_compared_on_request():
    arguments = (lambda x: x * x.detach(), torch.square, torch.randn(9))
    assert kassay.check(*arguments)
    assert "The gradient of x is wrong" in str(kassay.check(*arguments, gradients=True))


def test_an_exception_is_a_finding_at_the_users_line():
    def broken(x):
        return x.no_such_method()

    (finding,) = kassay.check(broken, abs, torch.ones(1)).findings
    assert (finding.verdict, finding.suspects[0].line) == ("error", broken.__code__.co_firstlineno + 1)


def test_emulate_runs_launches_and_reports_faults():
    with kassay.emulate() as session:
        assert third(torch.full((16,), 6.0)).tolist() == [2] * 16
        with pytest.raises(KernelError):
            third(torch.ones(10))
    assert [finding.verdict for finding in session.findings] == ["unsafe"]


def test_wide_arithmetic_keeps_what_the_dtype_would_lose():
    with kassay.emulate(arithmetic="wide"):
        out = third(torch.ones(16, dtype=torch.bfloat16))
    assert kassay.wide_values(out).tolist() == [1 / 3] * 16


@pytest.mark.parametrize(
    "call",
    [
        lambda: kassay.emulate(arithmetic="roman"),
        lambda: kassay.emulate(target="sm_1"),
        lambda: kassay.check(torch.ones(1), abs),
        lambda: kassay.check(abs, abs, torch.ones(1), atol=-1),
        lambda: kassay.check(abs, abs, torch.ones(1), device="cuda"),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(UsageError):
        call()
