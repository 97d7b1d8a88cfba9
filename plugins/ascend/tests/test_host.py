"""Host code for an NPU, with no NPU and whatever Triton is installed."""

import copy
import importlib.util
import pickle
import runpy
import subprocess
import sys

import pytest
import torch

import kassay
from kassay.pretend import gpu
from kassay.results import Verdict
from kassay.targets import find_target
from kassay.workflows.check.isolated import SERVICE
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.check.stages import check_file
from kassay.workflows.processes.workers import ForkServer
from kassay_ascend.device import Npu

pytestmark = pytest.mark.host


@pytest.fixture
def npu():
    with gpu(find_target("Ascend910B4"), literal=True):
        yield


def test_every_way_to_the_npu_leads_there(npu):
    host, device = torch.ones(3), torch.device("npu", 0)
    with torch.device("npu"):
        made = [torch.ones(3)]
    made += [host.npu(), host.npu(0), host.to("npu"), host.to(device), host.to(made[0]), torch.ones(3, device="npu:0")]
    made += [torch.nn.Linear(3, 3).npu().bias, torch.nn.Linear(3, 3).to(device).bias, torch.empty_like(made[0]) + 1]
    made += [torch.rand(3, generator=torch.Generator("npu"), device=device), copy.deepcopy(made[0])]
    for tensor in made:
        assert (tensor.device, tensor.device.type, tensor.device.index) == (device, "npu", 0)
        assert (tensor.is_npu, tensor.is_cuda, tensor.cpu().is_npu, host.is_npu) == (True, False, False, False)
    assert isinstance(device, torch.device)
    assert pickle.loads(pickle.dumps(device)).type == "npu"
    with pytest.raises(RuntimeError, match="ordinal 1"):
        host.to("npu:1")


def test_torch_npu_answers_for_the_target(npu):
    import torch_npu

    assert torch_npu.npu is torch.npu is torch.get_device_module("npu")
    assert (torch.npu.is_available(), torch.cuda.is_available(), Npu.is_available()) == (True, False, False)
    assert (torch.npu.get_device_name(0), torch.npu.get_device_properties(0).vector_core_num) == ("Ascend910B4", 40)
    start, stop = (torch.npu.Event(enable_timing=True) for _ in range(2))
    torch.npu.set_device("npu:0")
    with torch.npu.stream(stream := torch.npu.Stream()):
        start.record()
        assert torch.npu.current_stream().npu_stream == stream.npu_stream
        stop.record()
    assert start.elapsed_time(stop) > 0


def test_autocast_and_the_default_device_take_the_name(npu):
    torch.set_default_device("npu:0")
    x = torch.ones(2, 2, requires_grad=True)
    with torch.autocast(x.device.type, dtype=torch.float16):
        product = torch.utils.checkpoint.checkpoint(torch.mm, x, x, use_reentrant=False)
    product.sum().backward()
    assert (product.dtype, x.grad.is_npu, x.grad.tolist()) == (torch.float16, True, [[4, 4], [4, 4]])


def test_transfer_to_npu_brings_cuda_back(npu):
    from torch_npu.contrib import transfer_to_npu  # noqa: F401

    x = torch.ones(1).cuda()
    assert (torch.cuda.is_available(), x.is_cuda, x.device.type) == (True, True, "npu")


def test_fused_ops_have_their_formulas(npu):
    import torch_npu

    x, gamma = torch.tensor([[3.0, 4.0, 0.0, 0.0]]), torch.tensor([1.0, 2.0, 1.0, 1.0])
    normed, scale, total = torch_npu.npu_add_rms_norm(x / 2, x / 2, gamma, 0.0)
    torch.testing.assert_close((normed, scale, total), (torch.tensor([[1.2, 3.2, 0, 0]]), torch.tensor([[0.4]]), x))
    torch.testing.assert_close(torch_npu.npu_swiglu(torch.tensor([0.0, 30.0, 5.0, 2.0])), torch.tensor([0.0, 60.0]))
    assert torch_npu.npu_rotary_mul(x, gamma * 0, gamma).tolist() == [[0, 0, 3, 4]]
    assert torch_npu.npu_rotary_mul(x, gamma * 0, gamma, "interleave").tolist() == [[-4, 6, 0, 0]]


def test_with_a_gpu_only_an_import_that_insists_brings_an_npu(tmp_path):
    (probing := tmp_path / "probing.py").write_text("try:\n    import torch_npu\nexcept ImportError:\n    lacks = 1\n")
    (insisting := tmp_path / "insisting.py").write_text("from torch_npu import npu\n")
    with kassay.emulate(target="sm_80"):
        assert (runpy.run_path(probing)["lacks"], importlib.util.find_spec("torch_npu")) == (1, None)
        assert torch.ones(1).device.type == "cuda"
        assert runpy.run_path(insisting)["npu"].is_available()
        assert torch.ones(1).device.type == "npu"
    assert not any((hasattr(torch, "npu"), hasattr(torch.Tensor, "npu"), "torch_npu" in sys.modules))


OPERATOR = """\
import torch_npu
import torch
from operator_api import *
DTYPE = torch.float32
SHMEM = ShmemConfig(engine=ShmemEngine.UDMA, local_mem_size=1024)
def make_cases(runtime):
    assert runtime.device == torch.device("npu:0") and runtime.device.type == "npu"
    return [OperatorCase(((4, 6),))]
def golden(x):
    torch.distributed.all_reduce(x := x.clone(), group=torch.distributed.new_group(backend="hccl"))
    return {golden}
def build_plan(context):
    (x,), out = context.inputs.args, context.shmem_tensor((4, 6))
    def launch():
        torch.distributed.all_reduce(out.copy_(x))
        out.mul_({factor} * torch.ones(1).npu())
    return LaunchPlan(launch, out)
"""


def test_an_operator_file_is_checked_on_the_engine(tmp_path):
    def check(golden="x * 2", factor=2, **options):
        (path := tmp_path / "op.py").write_text(OPERATOR.format(golden=golden, factor=factor))
        result = check_file(path, CheckOptions(declared_only=True, **options), server=server)
        assert result.platform.executed_on == "cpu-engine"
        return result.verdict, [each.suspects[0].line for each in result.findings if each.verdict.gravity]

    with ForkServer(SERVICE) as server:
        assert check(num_cards=2) == (Verdict.PASSED, [])
        assert check(factor=3) == (Verdict.WRONG, [16])
        assert check(golden="torch_npu.npu_moe_init_routing(x)") == (Verdict.UNCHECKED, [11])


def test_a_program_may_import_torch_npu_before_torch():
    code = "import torch_npu, torch; print(torch.ones(1).npu().device)"
    run = subprocess.run([sys.executable, "-m", "kassay", "exec", "-c", code], capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (0, "npu:0\n"), run.stderr
