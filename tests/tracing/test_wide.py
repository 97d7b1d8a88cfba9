import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from kassay.tracing.wide import wide, wide_values


def in_place(x):
    y = x.clone()
    y[1:, ::2].mul_(0.1).add_(x[0, ::2])
    y.T[0] = x[:, 1] / 3
    return y


def into_out(x):
    out = x.new_empty(0)
    torch.mul(x, 0.1, out=out)
    return torch.add(out, x, out=out)


def gradient(x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(F.gelu(x * 0.1).sum(), x)[0]


def without_autograd(x):
    with torch.inference_mode():
        return F.linear(x, x).T.reshape(-1).contiguous().softmax(0)


def running_mean(x):
    mean = x.new_zeros(x.shape[1])
    F.batch_norm(x, mean, x.new_ones(x.shape[1]), training=True)
    return mean


def each_of_a_list(x):
    parts = [x.clone(), x * 0.3]
    torch._foreach_mul_(parts, 0.1)
    return torch.cat(torch._foreach_exp(parts))


@torch.library.custom_op("kassay_tests::tenth", mutates_args=())
def tenth(x: torch.Tensor) -> torch.Tensor:
    return x * 0.1


FUNCTIONS = {
    "constants": lambda x: x * 0.1 + 1e-9,
    "softmax of a product": lambda x: (x @ x.T).softmax(-1),
    "attention": lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3),
    "layer norm": lambda x: F.layer_norm(x, x.shape[1:]),
    "several results": lambda x: (x / 3).sort(1).values.cumsum(0),
    "expanded": lambda x: (x / 3)[:1].expand(4, -1) * x,
    "item": lambda x: x * (x / 3).sum().item(),
    "empty": lambda x: x[:0].exp().sum(0),
    **{f.__name__: f for f in (in_place, into_out, gradient, without_autograd, running_mean, each_of_a_list)},
    "custom op": tenth,
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_code_sees_its_dtype_and_computes_as_in_float64(name, dtype):
    x = torch.randn(4, 6, generator=torch.Generator().manual_seed(0)).to(dtype)
    expected = FUNCTIONS[name](x.double())
    with wide():
        result = FUNCTIONS[name](x)
    assert result.dtype is dtype
    torch.testing.assert_close(wide_values(result), expected, rtol=1e-13, atol=1e-15)
    assert torch.equal(result, wide_values(result).to(dtype))


def test_casts_between_floats_of_16_bits_or_more_are_erased():
    with wide():
        result = (torch.ones(1) / 3).bfloat16().half().float().double()
    assert result.item() == 1 / 3


def test_casts_to_integers_and_to_float8_stay():
    with wide():
        x = torch.full((1,), 2.999999999)
        assert x.int().item() == 2
        assert (x / 10).to(torch.float8_e4m3fn).float().item() == 0.3125


def test_floats_made_from_integers_are_wide():
    with wide():
        thirds, powers, steps = torch.arange(3) / 3, 0.1 ** torch.arange(3), torch.arange(0, 0.25, 0.1)
    assert thirds.dtype is powers.dtype is steps.dtype is torch.float32
    assert wide_values(thirds).tolist() == [0, 1 / 3, 2 / 3]
    assert wide_values(powers).tolist() == pytest.approx([1, 0.1, 0.01], rel=1e-15)
    assert wide_values(steps).tolist() == [0, 0.1, 0.2]


def test_promotion_follows_the_declared_dtypes():
    half, single = torch.ones(2, dtype=torch.float16), torch.ones(2)
    with wide():
        dtypes = [(half * other).dtype for other in (half, single, single[0], single.long(), 0.5)]
    assert dtypes == [torch.float16, torch.float32, torch.float16, torch.float16, torch.float16]


def test_a_bitcast_sees_the_rounded_value():
    with wide():
        bits = (torch.ones(1) / 3).bfloat16().view(torch.int16)
    assert bits.item() == 0x3EAB


def test_complex_values_are_wide():
    z = torch.tensor([1 + 2j, 3 - 1j])
    with wide():
        result = (z / 3).conj() * z
    torch.testing.assert_close(
        wide_values(result), torch.tensor([5 / 3, 10 / 3], dtype=torch.complex128), rtol=1e-15, atol=1e-15
    )


@pytest.mark.parametrize(
    "draw",
    [lambda x: torch.randn_like(x), lambda x: F.dropout(x, 0.5), lambda x: torch.native_dropout(x, 0.5, True)[0]],
)
def test_random_ops_draw_what_they_would_have_drawn(draw):
    x = torch.ones(64, dtype=torch.bfloat16)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        expected = draw(x)
        torch.manual_seed(0)
        with wide():
            assert torch.equal(draw(x), expected)


def test_an_op_with_no_float64_kernel_runs_as_declared_and_is_named():
    x, w, scales = torch.ones(2, 16), torch.ones(4, 16, dtype=torch.int8), torch.full((4,), 0.5)
    with wide() as mode:
        result = torch._weight_int8pack_mm(x, w, scales)
    assert result.tolist() == [[8.0] * 4] * 2
    assert mode.unwidened == {"_weight_int8pack_mm"}


def test_a_mistake_raises_torchs_own_error():
    with wide(), pytest.raises(RuntimeError, match="must match the size"):
        torch.ones(2).add_(torch.ones(3))


def test_nan_to_num_gives_the_declared_dtypes_limit():
    with wide():
        assert torch.full((1,), torch.inf, dtype=torch.float16).nan_to_num().item() == 65504


def test_collectives_carry_the_shadows_and_dynamo_is_not_imported():
    script = """
import sys, torch, torch.distributed as dist
from kassay.tracing.wide import wide, wide_values
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
with wide():
    x, parts = torch.ones(2) / 3, [torch.empty(2)]
    dist.all_reduce(x)
    dist.all_gather(parts, x)
print(wide_values(parts[0]).tolist() == [1 / 3] * 2, "torch._dynamo" in sys.modules)
dist.destroy_process_group()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.stdout.split()[-2:] == ["True", "False"], done.stderr
