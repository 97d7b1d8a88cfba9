import copy

import numpy
import pytest
import torch

from kassay.pretend import gpu

CUDA = torch.device("cuda", 0)

TO_THE_GPU = {
    "string": lambda: torch.ones(2, device="cuda"),
    "indexed string": lambda: torch.ones(2, device="cuda:0"),
    "index": lambda: torch.ones(2, device=0),
    "device": lambda: torch.ones(2, device=torch.device("cuda")),
    "device from an index": lambda: torch.ones(2, device=torch.device(0)),
    "cuda": lambda: torch.ones(2).cuda(),
    "cuda with arguments": lambda: torch.ones(2).cuda(0, non_blocking=True),
    "to": lambda: torch.ones(2).to("cuda"),
    "to an index": lambda: torch.ones(2).to(0),
    "to with a dtype": lambda: torch.ones(2).double().to("cuda", torch.float32),
    "to by keyword": lambda: torch.ones(2).to(dtype=torch.float32, device="cuda"),
    "to a tensor": lambda: torch.ones(2).to(torch.zeros(1, device="cuda")),
    "type_as": lambda: torch.ones(2).type_as(torch.zeros(1, device="cuda")),
    "type": lambda: torch.ones(2).type(torch.cuda.FloatTensor),
    "legacy constructor": lambda: torch.cuda.FloatTensor([1, 1]),
    "like": lambda: torch.ones_like(torch.zeros(2), device="cuda"),
    "new": lambda: torch.zeros(1, device="cuda").new_ones(2),
    "as_tensor": lambda: torch.as_tensor(numpy.ones(2, "float32"), device="cuda"),
    "from_numpy": lambda: torch.from_numpy(numpy.ones(2, "float32")).cuda(),
    "aten": lambda: torch.ops.aten.ones([2], device=torch.device("cuda")),
    "pinned": lambda: torch.ones(2, pin_memory=True).to("cuda", non_blocking=True),
    "with a host scalar": lambda: torch.tensor(1.0) * torch.ones(2, device="cuda"),
}


@pytest.mark.parametrize("literal", [False, True])
@pytest.mark.parametrize("make", TO_THE_GPU.values(), ids=TO_THE_GPU)
def test_every_spelling_gives_a_gpu_tensor(make, literal):
    with gpu(literal=literal):
        x = make()
        assert (x.device, x.is_cuda, x.is_cpu, x.get_device()) == (CUDA, True, False, 0)
        assert x.type() == "torch.cuda.FloatTensor"
        assert isinstance(x, torch.cuda.FloatTensor)
        assert x.cpu().numpy().tolist() == [1, 1]


def test_a_tensor_with_no_stated_device_says_cuda_unless_the_pretence_is_literal():
    from_before = torch.ones(2)
    with gpu():
        assert from_before.is_cuda
        assert torch.ones(2).is_cuda
    with gpu(literal=True):
        assert from_before.is_cuda
        assert (torch.ones(2) * 2).device == torch.device("cpu")
        assert torch.from_numpy(numpy.ones(2)).is_cpu


def test_what_is_computed_from_host_tensors_stays_on_the_host(pretended):
    x = torch.ones(4, device="cuda").cpu()
    results = [x[1:], x.double(), x + x, torch.cat([x, x]), x.sort().values, x.sum(dim=0), torch.zeros_like(x)]
    results += [copy.deepcopy(x), x * torch.ones(4), torch.ones(1, device="cpu"), x.pin_memory(), *x.chunk(2)]
    assert [result.device.type for result in results] == ["cpu"] * len(results)
    assert x.get_device() == -1


def test_a_transfer_copies(pretended):
    array = numpy.zeros(2)
    host = torch.zeros(2) * 2
    device = host.cuda()
    back = device.cpu()
    device += 1
    torch.as_tensor(array, device="cuda").add_(1)
    assert (host.tolist(), back.tolist(), array.tolist()) == ([0, 0], [0, 0], [0, 0])


def test_a_tensor_that_is_there_already_is_not_copied(pretended):
    device, host, unstated = torch.ones(2, device="cuda"), torch.ones(2, device="cpu"), torch.ones(2)
    assert device.cuda() is device
    assert device.to("cuda:0") is device
    assert host.cpu() is host
    assert unstated.to(device.device) is unstated


def test_copying_into_a_tensor_does_not_move_it(pretended):
    device, host = torch.ones(2, device="cuda"), torch.ones(2, device="cpu")
    assert device.copy_(host).is_cuda
    assert host.copy_(device).is_cpu
    assert torch.add(host, host, out=device).is_cuda


def test_assert_close_takes_a_reference_with_no_stated_device(pretended):
    torch.testing.assert_close(torch.ones(2, device="cuda").cpu(), torch.ones(2))
    with pytest.raises(AssertionError, match="not close"):
        torch.testing.assert_close(torch.ones(2, device="cuda").cpu(), torch.zeros(2))


def test_the_default_device_is_heeded_and_undone():
    with gpu(literal=True):
        with torch.device("cuda"):
            assert torch.nn.Linear(2, 2).weight.is_cuda
        assert torch.ones(1).is_cpu
        torch.set_default_device("cuda")
        assert torch.arange(3).is_cuda
        assert torch.tensor([1.0]).is_cuda
        assert torch.ones(1, device="cpu").is_cpu
    assert torch.ones(1).is_cpu


def test_a_module_moves_and_trains(literal):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    assert all(tensor.is_cpu for tensor in model.state_dict().values())
    for move in (model.cuda, model.cpu, lambda: model.to(0)):
        move()
        assert {tensor.is_cuda for tensor in model.state_dict().values()} == {move != model.cpu}
    before = model[1].bias.clone()
    model(torch.randn(4, 2, device="cuda")).sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.5).step()
    assert (before - model[1].bias).tolist() == [2, 2]


def test_other_devices_are_left_alone_or_refused(pretended):
    assert torch.ones(1, device="meta").device.type == "meta"
    with pytest.raises(RuntimeError, match="invalid device ordinal 1"):
        torch.ones(1, device="cuda:1")


def test_only_pinned_memory_says_so(literal):
    assert torch.ones(1).pin_memory().is_pinned()
    assert torch.empty(1, pin_memory=True).is_pinned()
    assert not (torch.ones(1).pin_memory() + 1).is_pinned()


def test_the_repr_names_the_gpu(literal):
    assert repr(torch.ones(1, device="cuda").half()) == "tensor([1.], device='cuda:0', dtype=torch.float16)"
