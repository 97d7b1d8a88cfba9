"""The list of known mistakes, and the settings that each is tried with."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from kassay.contracts.goldens.base import Golden, Setting

ANYTHING = -54321.0
"""Stands in a mistake's result wherever the mistake does not decide the value."""

Settings = Callable[[Sequence[int]], Iterable[Setting]]
"""From the tile sizes that are worth trying."""
Faulty = TypeVar("Faulty", bound=type[Golden[Any]])


@dataclass(frozen=True, kw_only=True)
class Slip:
    name: str
    golden: type[Golden[Any]]
    """A subclass of the golden that it can befall."""
    settings: Settings
    needs: tuple[str, ...]
    """Options of which one must be set for it to matter."""
    partly: bool
    """Whether a kernel's loop bounds may spare some of the elements that it spoils."""
    vague: bool
    """Whether it decides so little that any other match is better."""


SLIPS: list[Slip] = []


def tiles(sizes: Sequence[int]) -> list[Setting]:
    return [Setting(tile=tile) for tile in sizes]


def forms(count: int, each: Settings = lambda _: [Setting()]) -> Settings:
    return lambda sizes: [Setting(tile=one.tile, form=form) for one in each(sizes) for form in range(count)]


def slip(
    name: str, settings: Settings | None = None, *, needs: str = "", partly: bool = False, vague: bool = False
) -> Callable[[Faulty], Faulty]:
    def register(golden: Faulty) -> Faulty:
        tried = settings or forms(1)
        SLIPS.append(
            Slip(name=name, golden=golden, settings=tried, needs=tuple(needs.split()), partly=partly, vague=vague)
        )
        return golden

    return register
