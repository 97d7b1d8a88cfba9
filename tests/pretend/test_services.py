import io

import torch
import torch.distributed as dist


def test_a_saved_tensor_loads_to_the_gpu(literal):
    saved = io.BytesIO()
    torch.save(torch.ones(2, device="cuda"), saved)
    saved.seek(0)
    loaded = torch.load(saved, map_location="cuda")
    assert (loaded.is_cuda, loaded.tolist()) == (True, [1, 1])


def test_a_data_loader_pins_what_its_worker_made(pretended):
    (batch,) = torch.utils.data.DataLoader(torch.arange(2), batch_size=2, pin_memory=True, num_workers=1)
    assert (batch.is_pinned(), batch.tolist()) == (True, [0, 1])


def test_the_profiler_shows_no_device_time(pretended):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        torch.ones(2, device="cuda").neg()
    assert {event.key: event.device_time_total for event in profile.key_averages()}["aten::neg"] == 0


def test_nccl_is_gloo(literal):
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1, device_id=torch.device(0))
    try:
        assert dist.get_backend() == "gloo"
    finally:
        dist.destroy_process_group()


def test_a_recurrent_module_does_not_reach_for_cudnn(literal):
    output, _ = torch.nn.GRU(2, 3).cuda()(torch.ones(4, 2, device="cuda"))
    assert (output.is_cuda, output.shape) == (True, (4, 3))
