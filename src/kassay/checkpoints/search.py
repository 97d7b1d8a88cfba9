"""The search that every front end shares: halve the ops that feed the earliest wrong value, then confirm it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from kassay.devices.probes import Site

MOST_RUNS = 48


class State(StrEnum):
    RIGHT = "right"
    WRONG = "wrong"
    UNWRITTEN = "unwritten"
    ZERO = "zero"
    UNPAIRED = "unpaired"
    INTRUSIVE = "intrusive"


@dataclass(frozen=True)
class Reading:
    """How one checkpoint stands to the reference. One that is neither right nor differs says nothing."""

    state: State
    since: tuple[float, ...] | None = None
    """Set if it differs: the least of these is the first wrong op. In a loop that need not be the first line."""
    error: float | None = None
    reference: str = ""
    evidence: str = ""
    is_certain: bool = True
    """False if the reference may only lack this value, as it lacks a partial sum."""
    is_partial: bool = False
    """Whether it has right values, but not all of them."""
    is_scaled: bool = False
    """Whether it is a multiple of a right value, which a later factor could still make right."""
    has_holes: bool = False
    """Whether it is NaN or infinite where the reference is not. `error` leaves those elements out."""
    ends_early: bool = False
    """Whether what it lacks is what more passes of its loop would bring."""


class Subject(Protocol):
    """A failing run that can be repeated with checkpoints."""

    sites: Sequence[Site]
    ends: Collection[int]
    """The ops whose values are results."""
    reference: str
    """What it is compared with, such as "the golden"."""

    def take(self, positions: Collection[int]) -> Mapping[int, Reading] | None:
        """One run. None if these checkpoints changed the result."""


class Search:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.sites = {site.position: site for site in subject.sites}
        self.readings: dict[int, Reading] = {}
        """In the order in which they were taken."""
        self.run_of: dict[int, int] = {}
        self.runs = 0
        self.is_confirmed = True
        """Whether every op that could bring an error to the results has been read."""

    def run(self) -> "Search":
        while self.runs < MOST_RUNS and (unread := self._unread_before_first()):
            self._take(self._cut(unread))
        # An error can heal or be masked on its way, and another branch may have an earlier one.
        if rest := self._live() - self.readings.keys():
            self.is_confirmed = self._read(rest)
        return self

    def read_all(self) -> "Search":
        """Where checkpoints cost nothing, those that cannot matter are still worth showing."""
        if rest := self.sites.keys() - self.readings.keys():
            self._read(rest)
        return self

    @property
    def wrong(self) -> list[int]:
        """The ops whose difference reaches the results, the first wrong one first."""
        live = self._live()
        sinces = {at: each.since for at, each in self.readings.items() if each.since is not None and at in live}
        wrong = sorted(sinces, key=lambda at: (sinces[at], at))
        # A factor that enters an exponential or the like was not put off until later: it is the fault.
        while wrong and len(operands := self.sites[wrong[0]].operands) == 1:
            (operand,) = operands
            if operand >= wrong[0] or operand not in sinces or not self.readings[operand].is_scaled:
                break
            wrong = [operand, *(at for at in wrong if at != operand)]
        return wrong

    @property
    def healed(self) -> list[int]:
        """The ops that differ to no effect."""
        wrong = self.wrong
        return sorted(at for at, each in self.readings.items() if each.since is not None and at not in wrong)

    def feeding(self, positions: Collection[int]) -> list[int]:
        """The nearest checkpoints that say something of what these ops read, the latest first."""
        operands = {operand for at in positions for operand in self.sites[at].operands}
        passed = self._upstream(operands, lambda at: not self._speaks(at))
        nearest = operands | {operand for at in passed for operand in self.sites[at].operands}
        return sorted(filter(self._speaks, nearest - set(positions)), reverse=True)

    def ancestors(self, position: int) -> list[int]:
        """The latest first."""
        return sorted(self._upstream(self.sites[position].operands, lambda _: True), reverse=True)

    def with_state(self, state: State) -> list[int]:
        return sorted(at for at, each in self.readings.items() if each.state is state)

    def _speaks(self, position: int) -> bool:
        reading = self.readings.get(position)
        return reading is not None and (reading.state is State.RIGHT or reading.since is not None)

    def _live(self) -> set[int]:
        """The ops from which a path leads to the results through no value that is right."""
        right = set(self.with_state(State.RIGHT))
        partial = {at for at, each in self.readings.items() if each.is_partial}
        # A right part of a value does not vouch for the op that lost the rest.
        losers = {at for at in self._reaching(right - partial) if at in partial - right or at not in self.readings}
        return self._reaching(right) | losers

    def _reaching(self, right: set[int]) -> set[int]:
        # A value that the reference merely lacks is shown to be harmless by any right value that is made from it.
        doubted = {at for at, each in self.readings.items() if each.since is not None and not each.is_certain}
        cleared = right | (doubted & self._upstream(right, lambda _: True))
        return self._upstream(self.subject.ends, lambda at: at not in cleared)

    def _upstream(self, starts: Collection[int], passes: Callable[[int], bool]) -> set[int]:
        seen, pending = set[int](), list(starts)
        while pending:
            if (at := pending.pop()) not in seen and passes(at):
                seen.add(at)
                pending += self.sites[at].operands
        return seen

    def _unread_before_first(self) -> list[int]:
        starts = self.sites[wrong[0]].operands if (wrong := self.wrong) else self.subject.ends
        return sorted(self._upstream(starts, lambda at: not self._speaks(at)) - self.readings.keys())

    def _cut(self, unread: Sequence[int]) -> set[int]:
        """The middle op and the other values that are live there. If all are right, so is everything before."""
        middle = (len(unread) - 1) // 2
        later = {*unread[middle + 1 :], *self.wrong[:1]}
        read_later = {operand for at in later for operand in self.sites[at].operands}
        return {unread[middle], *(read_later | set(self.subject.ends)).intersection(unread[:middle])}

    def _take(self, positions: Collection[int]) -> None:
        if self._read(positions):
            return
        if len(positions) == 1:
            self._note(dict.fromkeys(positions, Reading(State.INTRUSIVE)))
            return
        ordered = sorted(positions)
        for half in (ordered[: len(ordered) // 2], ordered[len(ordered) // 2 :]):
            if self.runs < MOST_RUNS:
                self._take(half)

    def _read(self, positions: Collection[int]) -> bool:
        self.runs += 1
        readings = self.subject.take(positions)
        if readings is not None:
            self._note({at: readings[at] for at in sorted(positions)})
        return readings is not None

    def _note(self, readings: Mapping[int, Reading]) -> None:
        self.readings.update(readings)
        self.run_of.update(dict.fromkeys(readings, self.runs))
