"""The parts of torch that need a CUDA library, turned to their CPU counterparts."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed

from kassay.pretend.patches import Patch, returning, wrapping
from kassay.pretend.transfers import Function


def _restore(restore: Function, storage: Any, location: str) -> Any:
    """`torch.load` leaves what it reads for a GPU where it is."""
    return storage if location.startswith("cuda") else restore(storage, location)


def _share_on_the_host(allocate: Function, storage: Any, size: int, *, device: object = None) -> Any:
    """A data loader's worker allocates each batch on the device of its first sample."""
    return allocate(storage, size)


def _profile_the_host(initialise: Function, *args: Any, **kwargs: Any) -> None:
    kwargs.pop("use_cuda", None)
    initialise(*args, **kwargs | {"use_device": None, "use_cpu": True})


def _join_through_gloo(join: Function, backend: str | None = None, *args: Any, **kwargs: Any) -> None:
    kwargs.pop("device_id", None)
    join("gloo" if backend is None or "nccl" in backend else backend, *args, **kwargs)


def _refuse_gaps(collective: Function, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """NCCL refuses a view with gaps, where gloo would take the gaps for elements."""
    if isinstance(tensor, torch.Tensor) and not (tensor.is_cpu or tensor.is_meta) and tensor.layout is torch.strided:
        in_order = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
        if not in_order.is_contiguous() and torch.distributed.get_world_size() > 1:
            raise ValueError("Tensors must be contiguous")
    return collective(tensor, *args, **kwargs)


def patches() -> Iterator[Patch]:
    yield wrapping(torch.serialization, "default_restore_location", _restore)
    yield wrapping(torch.TypedStorage, "_new_shared", _share_on_the_host)
    yield wrapping(torch.autograd.profiler.profile, "__init__", _profile_the_host)
    yield Patch(torch.backends.cudnn, "is_acceptable", returning(False))
    if torch.distributed.is_available():
        yield wrapping(torch.distributed, "init_process_group", _join_through_gloo)
        yield from (wrapping(torch.distributed, name, _refuse_gaps) for name in ("all_reduce", "reduce", "broadcast"))
