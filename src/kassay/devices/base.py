"""What kassay needs from a device, and how one is found."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.metadata import entry_points
from pathlib import Path

import torch

from kassay.devices.clock import Clock
from kassay.devices.languages import Language, adopting, language_of
from kassay.devices.shared import Shared
from kassay.devices.team import Team
from kassay.engine.session import EngineOptions, Session
from kassay.errors import UsageError
from kassay.numerics.fpsan.releases import Release
from kassay.results import Platform
from kassay.seats import Seat
from kassay.targets import Target
from operator_api import ShmemConfig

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
    visible_variable = ""
    """The environment variable that lists the cards which may be used."""
    interprets = False
    """Whether the languages of plug-ins run on their interpreters here."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.team = Team()
        self._languages: list[Language] = []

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

    @contextmanager
    def hosting(self) -> Iterator[None]:
        """`activate`, with each language of a plug-in taken in hand from the moment that it is imported."""
        with self.activate(), adopting(self._languages, interpreted=self.interprets):
            yield

    @property
    def language(self) -> Language | None:
        """That of a plug-in, if the user's code has imported it or launched one of its kernels."""
        return next((each for each in self._languages if each.is_new or each.launches), None)

    def seed(self, seed: int) -> None:
        """Seed torch's generators, on the host and here."""
        torch.manual_seed(seed)

    def take(self, seat: Seat) -> None:
        """Become the card of one rank, before anything else is asked. `torch_device` then names that card."""
        listed = os.environ.get(self.visible_variable, "").strip()
        # An empty list, or -1, is how a machine's GPUs are hidden altogether.
        if listed not in ("", "-1") and (count := len(listed.split(","))) < seat.local_size:
            raise UsageError(
                f"{seat.local_size} ranks need a card each, but {self.visible_variable}={listed} lists {count}."
            )

    def clock(self) -> Clock:
        """Make it before any of the user's code runs."""
        return Clock(self.synchronize)

    def shared_pool(self, config: ShmemConfig) -> AbstractContextManager[object]:
        """Lasts from before the first case until after the last, for a library that must be set up and finalised."""
        return nullcontext()

    def allocate_shared(self, shape: Sequence[int], dtype: torch.dtype) -> AbstractContextManager[Shared]:
        """Memory that every rank can reach, until the block ends. All ranks ask together."""
        if self.team.size > 1:
            raise NotImplementedError(f"The device {self.platform().device} has no symmetric memory.")
        tensor = torch.empty(shape, dtype=dtype, device=self.torch_device)
        return nullcontext(Shared(tensor, lambda: [tensor]))


def device_for(path: Path, name: str) -> str:
    """`auto` passes over an accelerator that cannot run the language of the file."""
    if name != "auto" or (language := language_of(path)) is None:
        return name
    known = entry_points(group=ENTRY_POINTS)
    return (
        language.device if language.device in known.names and known[language.device].load().is_available() else ENGINE
    )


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
