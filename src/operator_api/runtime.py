"""What the launcher hands to an operator file."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from types import ModuleType
from typing import TYPE_CHECKING, Any

from operator_api.declarations import InputBundle, OperatorCase, ShmemConfig

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, kw_only=True)
class RuntimeContext:
    """The process that a case runs in."""

    rank: int
    world_size: int
    local_rank: int
    device: torch.device
    torch: ModuleType
    dist: ModuleType
    synchronize: Callable[[], None]

    def barrier(self) -> None:
        if self.world_size > 1:
            self.dist.barrier()


@dataclass(kw_only=True)
class PrepareContext:
    """One case, its inputs, and resources that last until it ends."""

    case: OperatorCase
    inputs: InputBundle
    runtime: RuntimeContext
    _dtype: torch.dtype
    _shmem: ShmemConfig | None
    _allocate_shared: Callable[[Sequence[int], torch.dtype], AbstractContextManager[Any]]
    _deferred: ExitStack
    _shared_bytes: int = field(default=0, init=False)
    _shared: list[Any] = field(default_factory=list, init=False)

    @property
    def rank(self) -> int:
        return self.runtime.rank

    @property
    def world_size(self) -> int:
        return self.runtime.world_size

    @property
    def device(self) -> torch.device:
        return self.runtime.device

    def label(self, name: str) -> Any:
        if name not in self.case.labels:
            raise LookupError(f"This case has no label {name!r}. Its labels are {list(self.case.labels)}.")
        return self.case.labels[name]

    def empty(self, shape: int | Sequence[int], dtype: torch.dtype | None = None) -> torch.Tensor:
        return self.runtime.torch.empty(shape, dtype=dtype or self._dtype, device=self.device)

    def shmem_tensor(
        self, shape: int | Sequence[int], dtype: torch.dtype | None = None, device_id: int | None = None
    ) -> torch.Tensor:
        if self._shmem is None:
            raise RuntimeError("context.shmem_tensor needs the file to declare SHMEM = ShmemConfig(...).")
        if device_id not in (None, self.runtime.local_rank):
            raise ValueError(f"device_id is {device_id}, but this rank's device is {self.runtime.local_rank}.")
        shape, dtype = (shape,) if isinstance(shape, int) else shape, dtype or self._dtype
        needed = self._shared_bytes + math.prod(shape) * dtype.itemsize
        if needed > self._shmem.local_mem_size:
            raise MemoryError(
                f"This case needs {needed} bytes of symmetric memory at once, "
                f"but SHMEM's local_mem_size is {self._shmem.local_mem_size}."
            )
        self._shared_bytes = needed
        self._shared.append(self._deferred.enter_context(self._allocate_shared(shape, dtype)))
        return self._shared[-1].local

    def peer_tensors(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        """What each rank got from the call of `shmem_tensor` that gave `tensor`, by rank."""
        for shared in self._shared:
            if shared.local is tensor:
                return list(shared.peers())
        raise ValueError("context.peer_tensors takes a tensor just as context.shmem_tensor gave it.")

    def defer(self, callback: Callable[[], object]) -> None:
        """Call `callback` when the case ends. The last one deferred is called first."""
        self._deferred.callback(callback)
