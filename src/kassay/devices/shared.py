"""Symmetric memory on the host: each rank's tensor, mapped into every rank of the machine.

The memory has no name in any file system, so it goes when its last process does, however that ends.
"""

import math
import mmap
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import torch
from torch import Tensor

from kassay.devices.team import Team
from kassay.engine.runtime.regions import share_with_ranks
from kassay.tracing.modes import untraced


@dataclass(frozen=True)
class Shared:
    """One allocation of symmetric memory."""

    local: Tensor
    peers: Callable[[], Sequence[Tensor]]
    """Gives every rank's tensor, by rank."""


def require_symmetry(team: Team, shape: Sequence[int], dtype: torch.dtype) -> None:
    wishes = team.gather(f"{dtype} of shape {tuple(shape)}")
    for rank, wish in enumerate(wishes):
        if wish != wishes[0]:
            raise ValueError(
                f"Symmetric memory is alike on all ranks, but rank 0 asks for {wishes[0]} and rank {rank} for {wish}."
            )


@contextmanager
def shared_on_host(team: Team, fresh: Tensor) -> Iterator[Shared]:
    """Every rank must call this. The new memory starts as a copy of `fresh`, and so has its poison."""
    shape, dtype, size = tuple(fresh.shape), fresh.dtype, fresh.nbytes
    require_symmetry(team, shape, dtype)
    if not size or not hasattr(os, "memfd_create"):
        yield Shared(fresh, lambda: _all_mapped([None if size else fresh] * team.size))
        return

    def tensor_on(memory: mmap.mmap) -> Tensor:
        with untraced():
            return torch.frombuffer(memory, dtype=dtype, count=math.prod(shape)).view(shape)

    with ExitStack() as descriptors:
        name = f"kassay-{secrets.token_hex(8)}"
        descriptors.callback(os.close, descriptor := os.memfd_create(name))
        os.ftruncate(descriptor, size)
        local = tensor_on(memory := mmap.mmap(descriptor, size))
        with untraced():
            local.copy_(fresh)
        addresses = team.gather((f"/proc/{os.getpid()}/fd/{descriptor}", name))
        others = [None if rank == team.rank else _mapped(*each, size) for rank, each in enumerate(addresses)]
        team.barrier()
    tensors = [local if rank == team.rank else each and tensor_on(each) for rank, each in enumerate(others)]

    def peers() -> list[Tensor]:
        mapped = _all_mapped(tensors)
        for tensor in mapped:
            share_with_ranks(tensor)
        return mapped

    try:
        yield Shared(local, peers)
    finally:
        with suppress(OSError):  # The pages go now, even if the user's code holds on to a tensor.
            memory.madvise(mmap.MADV_REMOVE)


def _mapped(path: str, name: str, size: int) -> mmap.mmap | None:
    """None for a rank on another machine, where the same path is another process's file or nothing."""
    with suppress(OSError):
        if name in os.readlink(path):
            with open(path, "r+b") as file:
                return mmap.mmap(file.fileno(), size)
    return None


def _all_mapped(tensors: Sequence[object]) -> list[Tensor]:
    mapped = [tensor for tensor in tensors if isinstance(tensor, Tensor)]
    if len(mapped) < len(tensors):
        raise RuntimeError("On the CPU, ranks can reach each other's symmetric memory only on one Linux machine.")
    return mapped
