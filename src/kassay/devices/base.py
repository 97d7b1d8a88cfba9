"""What kassay needs from a device, and how one is found."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib.metadata import entry_points

import torch

from kassay.engine.session import EngineOptions, Session
from kassay.errors import UsageError
from kassay.numerics.fpsan.releases import Release
from kassay.results import Platform
from kassay.targets import Target

ENTRY_POINTS = "kassay.devices"
ENGINE = "cpu"


class Device(ABC):
    """A place to run operators. A package adds one as an entry point in the group `kassay.devices`."""

    torch_device: torch.device
    collectives: str
    """The backend of torch.distributed."""
    not_checked: tuple[str, ...]
    """The faults that cannot be seen here."""
    emulated = False
    """Whether it checks every access and follows every option. If not, tensors get guard bands and runs repeat."""

    def __init__(self, target: Target) -> None:
        self.target = target

    @classmethod
    @abstractmethod
    def is_available(cls) -> bool: ...

    @abstractmethod
    def platform(self) -> Platform: ...

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all work, on every stream."""

    @abstractmethod
    def watch(self, options: EngineOptions) -> AbstractContextManager[Session]:
        """Observe the launches of one run, following those options that this device can."""

    def fpsan(self) -> Release | None:
        """The FpSan that `watch` runs kernels under when it is asked for that arithmetic, if there is one here."""
        return None

    def activate(self) -> AbstractContextManager[object]:
        """The setting for all of the user's code, imports included."""
        return nullcontext()

    def seed(self, seed: int) -> None:
        """Seed torch's generators, on the host and here."""
        torch.manual_seed(seed)

    def allocate_shared(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        """Memory that every rank can reach. With one rank, any memory is."""
        return torch.empty(shape, dtype=dtype, device=self.torch_device)


def open_device(name: str, target: Target) -> Device:
    """The device called `name`. `auto` is the first accelerator that is present, or else the engine."""
    known = entry_points(group=ENTRY_POINTS)
    if name == "auto":
        present = (each for each in sorted(known.names - {ENGINE}) if known[each].load().is_available())
        name = next(present, ENGINE)
    if name not in known.names:
        raise UsageError(
            f"No installed package provides the device {name!r}. There are: {', '.join(sorted(known.names))}."
        )
    kind: type[Device] = known[name].load()
    if not kind.is_available():
        raise UsageError(f"This machine has no {name} device that torch can use. --device cpu needs none.")
    return kind(target)
