"""Other vendors' accelerators on the engine. A plug-in adds one as an entry point in the group `kassay.guests`."""

import importlib.util
import inspect
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any

ENTRY_POINTS = "kassay.guests"


class Guest(ABC):
    """Its module is loaded by every command, so it must import neither torch nor Triton."""

    targets: tuple[Any, ...]
    """The `Target`s that it adds. Where its build of Triton is installed, the first is the default."""
    distribution: str
    """The name by which its build of Triton is installed."""
    zeroes_masked_lanes = True
    """Whether, with that build, a masked load with no `other` happens to give zeros."""

    @abstractmethod
    def owns_triton(self, folder: Path) -> bool:
        """Whether the package `triton` in this folder is its build."""

    @abstractmethod
    def front_end(self) -> Any:
        """The `FrontEnd` for that build."""

    @abstractmethod
    def host(self, target: Any) -> AbstractContextManager[object]:
        """What host code is to see besides the pretended GPU. It is entered whatever the target."""


@cache
def guests() -> tuple[Guest, ...]:
    from importlib.metadata import entry_points  # It takes longer to import than all else that `--help` needs here.

    return tuple(each.load()() for each in entry_points(group=ENTRY_POINTS))


def guest_folders() -> list[Path]:
    return [Path(inspect.getfile(type(guest))).parent for guest in guests()]


@cache
def triton_folder() -> Path | None:
    spec = importlib.util.find_spec("triton")
    return Path(spec.origin).parent if spec and spec.origin else None


@cache
def triton_owner() -> Guest | None:
    """The guest whose build of Triton is installed. None for the ordinary one, which needs no search."""
    folder = triton_folder()
    if folder is None or {each.stem for each in folder.glob("backends/*/")} <= {"nvidia", "amd", "__pycache__"}:
        return None
    return next((guest for guest in guests() if guest.owns_triton(folder)), None)
