"""The CPU, running Triton on the engine while host code sees a GPU."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import psutil
import torch

from kassay.devices.base import Device
from kassay.devices.clock import Clock, cuda_timers
from kassay.devices.shared import Shared, shared_on_host
from kassay.engine import running
from kassay.engine.session import EngineOptions, Session
from kassay.numerics.fpsan.releases import Release, default_release
from kassay.pretend import gpu
from kassay.results import Platform
from kassay.tracing.payloads import PayloadMode
from kassay.tracing.wide import wide

_NOT_CHECKED = ("races inside one program", "shared-memory and register limits", "the GPU's own compiler")

TORCH_MODES: dict[str, Callable[[EngineOptions], AbstractContextManager[object]]] = {
    "native": lambda _: nullcontext(),
    "wide": lambda _: wide(),
    "fpsan": lambda options: PayloadMode(options.fpsan),
}
"""How torch's ops compute in each arithmetic of the engine."""


@contextmanager
def emulating(options: EngineOptions, cards: int = 1) -> Iterator[Session]:
    """Run code that was written for a GPU: its host code, its Triton kernels and its torch ops."""
    arithmetic = TORCH_MODES[options.arithmetic](options)
    with gpu(options.target, cards=cards), running(options) as session, arithmetic:
        yield session


class _EngineClock(Clock):
    wall_source = "this machine's CPU running the engine, which says nothing of a GPU's time"

    def parts(self) -> list[tuple[object, str]]:
        return cuda_timers()


class CpuEngine(Device):
    """Once a plug-in's language is in use, it is that language's interpreter, which is as opaque as a chip."""

    collectives = "gloo"
    interprets = True
    visible_variable = "CUDA_VISIBLE_DEVICES"
    torch_device = torch.device("cuda", 0)

    @property
    def not_checked(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.language.not_checked if self.language else _NOT_CHECKED

    @property
    def emulated(self) -> bool:  # type: ignore[override]
        return self.language is None

    @classmethod
    def is_available(cls) -> bool:
        return True

    def platform(self) -> Platform:
        if self.language:
            return self.language.platform()
        return Platform(executed_on="cpu-engine", device="cpu", target=self.target.name)

    def free_bytes(self) -> int:
        return psutil.virtual_memory().available // self.team.seat.local_size

    def synchronize(self) -> None:
        """A launch on the engine has finished when it returns."""

    def seed(self, seed: int) -> None:
        # torch.manual_seed would record a stack trace for each kind of device that is absent, which is slow.
        torch.default_generator.manual_seed(seed)
        torch.cuda.manual_seed_all(seed)

    def fpsan(self) -> Release:
        return default_release()

    def watch(self, options: EngineOptions) -> AbstractContextManager[Session]:
        return running(options)

    def activate(self) -> AbstractContextManager[Session]:
        return emulating(EngineOptions(target=self.target), self.team.seat.local_size)

    def clock(self) -> Clock:
        return _EngineClock(self.synchronize)

    def allocate_shared(self, shape: Sequence[int], dtype: torch.dtype) -> AbstractContextManager[Shared]:
        if self.team.size == 1:
            return super().allocate_shared(shape, dtype)
        return shared_on_host(self.team, torch.empty(shape, dtype=dtype, device=self.torch_device))
