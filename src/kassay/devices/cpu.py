"""The CPU, running Triton on the engine while host code sees a GPU."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import psutil
import torch

from kassay.devices.base import Device
from kassay.engine import running
from kassay.engine.session import EngineOptions, Session
from kassay.numerics.fpsan.releases import Release, default_release
from kassay.pretend import gpu
from kassay.results import Platform
from kassay.tracing.payloads import PayloadMode
from kassay.tracing.wide import wide


@contextmanager
def emulating(options: EngineOptions) -> Iterator[Session]:
    """Run code that was written for a GPU: its host code, its Triton kernels and its torch ops."""
    arithmetic: AbstractContextManager[object] = wide() if options.arithmetic == "wide" else nullcontext()
    if options.arithmetic == "fpsan":
        arithmetic = PayloadMode(options.fpsan)
    with gpu(options.target), running(options) as session, arithmetic:
        yield session


class CpuEngine(Device):
    torch_device = torch.device("cuda", 0)
    collectives = "gloo"
    not_checked = ("races inside one program", "shared-memory and register limits", "the GPU's own compiler")
    emulated = True

    @classmethod
    def is_available(cls) -> bool:
        return True

    def platform(self) -> Platform:
        return Platform(executed_on="cpu-engine", device="cpu", target=self.target.name)

    def free_bytes(self) -> int:
        return psutil.virtual_memory().available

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
        return emulating(EngineOptions(target=self.target))
