import pytest
import torch

from kassay.pretend import gpu


@pytest.fixture
def library():
    with torch.library._scoped_library("kassay_test", "FRAGMENT") as library:
        library.define("which(Tensor x) -> Tensor")
        yield library


def cuda_kernel(x):
    return torch.full((1,), 1 + x.is_cuda, device="cuda")


def test_an_op_for_cuda_only_runs_whenever_it_was_registered(library):
    library.impl("which", cuda_kernel, "CUDA")
    with gpu():
        assert torch.ops.kassay_test.which(torch.ones(1)).item() == 2
        with pytest.raises(NotImplementedError, match="CUDA only"):
            torch.ops.kassay_test.which(torch.ones(1).cpu())
    with pytest.raises(NotImplementedError, match="CPU"):
        torch.ops.kassay_test.which(torch.ones(1))


def test_gpu_tensors_go_to_the_cuda_kernel_and_host_tensors_to_the_cpu_kernel(library, literal):
    library.impl("which", cuda_kernel, "CUDA")
    library.impl("which", torch.zeros_like, "CPU")
    assert torch.ops.kassay_test.which(torch.ones(1, device="cuda")).item() == 2
    assert torch.ops.kassay_test.which(torch.ones(1)).item() == 0


@pytest.mark.parametrize("device_types", [None, "cuda"])
def test_a_custom_op_sees_the_gpu_forward_and_backward(literal, device_types):
    @torch.library.custom_op(f"kassay_test::double_{device_types}", mutates_args=(), device_types=device_types)
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * cuda_kernel(x)

    double.register_autograd(lambda ctx, gradient: double(gradient))
    x = torch.full((1,), 3.0, device="cuda", requires_grad=True)
    y = double(x)
    y.backward()
    assert (y.item(), x.grad.item()) == (6, 2)


def test_a_replaced_built_in_kernel_runs_for_gpu_tensors_only(literal):
    device, host = torch.full((2,), 3.0, device="cuda"), torch.full((2,), 3.0)
    with torch.library._scoped_library("aten", "IMPL") as aten:
        aten.impl("mul.Tensor", lambda a, b: -torch.mul(a, b), "CUDA")
        assert ((device * 2).tolist(), (host * 2).tolist()) == ([-6, -6], [6, 6])
        assert (torch.outer(device, device)[0, 0].item(), torch.outer(host, host)[0, 0].item()) == (-9, 9)
    assert (device * 2).tolist() == [6, 6]
