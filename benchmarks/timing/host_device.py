"""A device that is this machine's CPU with nothing pretended, so that `bench` gives speed-ups from real times."""

from contextlib import AbstractContextManager, nullcontext

import psutil
import torch

from kassay.devices.base import Device
from kassay.engine.session import EngineOptions, Session
from kassay.results import Platform


class Host(Device):
    torch_device = torch.device("cpu")
    collectives = "gloo"
    not_checked = ("anything of a GPU",)

    @classmethod
    def is_available(cls) -> bool:
        return True

    def platform(self) -> Platform:
        return Platform(executed_on="mock", device="this machine's CPU")

    def free_bytes(self) -> int:
        return psutil.virtual_memory().available

    def synchronize(self) -> None:
        """Torch's ops on the CPU have finished when they return."""

    def watch(self, options: EngineOptions) -> AbstractContextManager[Session]:
        return nullcontext(Session(options))
