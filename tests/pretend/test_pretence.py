import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.utils.checkpoint

from kassay.pretend import gpu
from kassay.targets import TARGETS


def what_is_patched():
    modules = (torch, torch.cuda, torch.cuda.random, torch.accelerator, torch.version, torch.autograd)
    attributes = [{name: id(value) for name, value in vars(module).items()} for module in modules]
    return attributes, dict(os.environ), torch._C._len_torch_function_stack()


def test_everything_is_undone_after_an_exception():
    with gpu():
        pass
    before = what_is_patched()
    with pytest.raises(ZeroDivisionError), gpu():
        x = torch.ones(1, device="cuda")
        x.item() / 0
    assert what_is_patched() == before
    assert x.device == torch.device("cpu")


def test_a_function_imported_by_name_turns_back_into_the_real_one():
    real = torch.cuda.device_count()
    with gpu():
        from torch.cuda import device_count

        assert device_count() == 1
    assert device_count() == real


def test_the_innermost_target_answers():
    with gpu(TARGETS["sm_80"]):
        with gpu(TARGETS["sm_100"]):
            assert torch.cuda.get_device_capability() == (10, 0)
        assert torch.cuda.get_device_capability() == (8, 0)
        assert torch.ones(1, device="cuda").is_cuda


def test_a_new_thread_sees_the_gpu_until_the_pretence_ends():
    with ThreadPoolExecutor(1) as pool:
        with gpu():
            assert pool.submit(lambda: torch.ones(1, device="cuda").is_cuda).result()
        assert pool.submit(lambda: torch.ones(1).is_cpu).result()


class Triple(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        assert x.is_cuda
        return 3 * x

    @staticmethod
    def backward(ctx, gradient):
        assert gradient.is_cuda
        return gradient * torch.full((1,), 3.0, device="cuda")


@pytest.mark.parametrize("reentrant", [False, True])
def test_backward_functions_hooks_and_recomputation_see_the_gpu(literal, reentrant):
    x = torch.ones(2, device="cuda", requires_grad=True)
    x.register_hook(lambda gradient: gradient + torch.ones(1, device=gradient.device) * gradient.is_cuda)
    y = torch.utils.checkpoint.checkpoint(lambda x: Triple.apply(x) ** 2, x, use_reentrant=reentrant)
    Triple.apply(y).cpu().backward(torch.ones(2))
    assert x.grad.is_cuda
    assert x.grad.tolist() == [55, 55]


def test_compiled_functions_run_as_written():
    def where(x):
        return torch.ones(1, device="cuda") + x.is_cuda

    compiled_before = torch.compile(where)
    with gpu():
        for compiled in (compiled_before, torch.compile(where), torch.compile(fullgraph=True)(where)):
            assert compiled(torch.ones(1)).item() == 2


def test_nvidia_smi_describes_the_target():
    query = ["nvidia-smi", "--query-gpu=name,compute_cap,memory.total,serial", "--format=csv,noheader,nounits"]
    with gpu(TARGETS["sm_75"]):
        assert subprocess.check_output(query, text=True) == "Tesla T4, 7.5, 16384, [N/A]\n"
        assert "pretended" in subprocess.check_output("nvidia-smi", text=True)
