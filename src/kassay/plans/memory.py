"""Do the buffers that are alive together fit in their memory, aligned and apart?"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from kassay.plans.calls import counted, finding, given, here, misuse, new_name, too_large, whole
from kassay.plans.pipeline import Slots
from kassay.results import Finding, SourceLine, Verdict

MOST_BUFFERS = 2**10
_SHOWN_BUFFERS = 6


@dataclass(frozen=True, order=True)
class Phase:
    """A stretch of the kernel's life. Each ends before the next begins."""

    number: int
    name: str


@dataclass(eq=False, repr=False, kw_only=True)
class Buffer(Slots):
    """`buffer[i]` is its slot i, for a pipeline."""

    memory: "Memory"
    size: int
    """Of one slot."""
    at: int | None
    life: tuple[Phase, Phase] | None
    """Its first and last phase. None is always."""

    @property
    def end(self) -> int:
        """The address after its last slot."""
        if self.at is None:
            raise misuse(f"{self.name} has no end, since it has no address. Give it at=.")
        return self.at + self.footprint

    @property
    def footprint(self) -> int:
        """An allocator pads each slot. A buffer with an address is taken as it stands."""
        return self.count * (self.memory.aligned(self.size) if self.at is None else self.size)

    def addresses(self, index: int) -> tuple[object, range]:
        if self.at is None or not self.size:
            return super().addresses(index)
        return self.memory, range(self.at + index * self.size, self.at + (index + 1) * self.size)

    def lives_in(self, phase: Phase | None) -> bool:
        return self.life is None or (phase is not None and self.life[0] <= phase <= self.life[1])

    def lives_with(self, other: "Buffer") -> bool:
        return self.life is None or other.life is None or self.lives_in(other.life[0]) or other.lives_in(self.life[0])


@dataclass(eq=False)
class Memory:
    """One address space. Sizes and addresses are in bytes."""

    name: str
    capacity: int | None
    alignment: int
    line: SourceLine
    buffers: dict[str, Buffer] = field(default_factory=dict, repr=False)

    def buffer(
        self,
        name: str,
        size: int,
        *,
        slots: int = 1,
        at: int | None = None,
        alive: Phase | Iterable[Phase] | None = None,
    ) -> Buffer:
        """`slots` adjacent slots of `size` bytes each, alive from the first to the last of the phases in `alive`."""
        if len(self.buffers) == MOST_BUFFERS:
            raise too_large(f"{self.name} has over {MOST_BUFFERS:,} buffers.", here())
        listed = alive if isinstance(alive, Iterable) and not isinstance(alive, str) else [alive]
        phases = [] if alive is None else [given(each, Phase, "phases from plan.phases(…)") for each in listed]
        buffer = Buffer(
            new_name(name, self.buffers, "buffer"),
            whole(slots, "slots", 1),
            here(),
            memory=self,
            size=whole(size, f"the size of {name}", 0),
            at=None if at is None else whole(at, "an address"),
            life=(min(phases), max(phases)) if phases else None,
        )
        self.buffers[name] = buffer
        return buffer

    def aligned(self, size: int) -> int:
        return -(-size // self.alignment) * self.alignment


def memory_faults(memory: Memory) -> Iterator[Finding]:
    buffers = [buffer for buffer in memory.buffers.values() if buffer.size]
    placed = sorted((buffer for buffer in buffers if buffer.at is not None), key=lambda buffer: buffer.at or 0)
    faults = [_overlap(memory, placed), _excess(memory, buffers) or _outside(memory, placed), _misaligned(placed)]
    yield from filter(None, faults)
    if memory.capacity is not None and not any(faults) and not _can_be_placed(memory, buffers):
        message = (
            f"The buffers that are alive together fit in {memory.name} by size, but no addresses were found for them "
            "between the others. Give each one at=."
        )
        yield finding("plan-placement", Verdict.UNCHECKED, message, *(b.line for b in buffers if b.at is None))


def handover_faults(memory: Memory, pipeline: str, used: Collection[object]) -> Iterator[Finding]:
    """A pipeline keeps buffers with no address apart. So it vouches for them only if they need not share space."""
    buffers = [buffer for buffer in memory.buffers.values() if buffer.size]
    lives = {buffer: buffer.life for buffer in buffers if buffer.life and buffer in used}
    if memory.capacity is None or not (loose := [buffer for buffer in lives if buffer.at is None]):
        return
    span = min(first for first, _ in lives.values()), max(last for _, last in lives.values())
    if not _can_be_placed(memory, [replace(each, life=span) if each in loose else each for each in buffers]):
        message = (
            f"The pipeline {pipeline} uses {', '.join(buffer.name for buffer in lives)} as if each had space of its "
            f"own, but they fit in {memory.name} only if phases share space. Give each one at=, so that the pipeline "
            "shows whether the space is handed over safely."
        )
        yield finding("plan-placement", Verdict.UNCHECKED, message, *(buffer.line for buffer in loose))


def peak(memory: Memory) -> tuple[int, Phase | None]:
    """The most bytes that are alive together, and a phase in which they are."""
    buffers = memory.buffers.values()
    phases = [None, *sorted({buffer.life[0] for buffer in buffers if buffer.life})]
    loads = ((sum(buffer.footprint for buffer in buffers if buffer.lives_in(phase)), phase) for phase in phases)
    return max(loads, key=lambda load: load[0])


def amount(size: int) -> str:
    return f"{size // 1024:,} KiB" if size and not size % 1024 else counted(size, "byte")


def _extent(buffer: Buffer) -> str:
    return f"{buffer.name} ({amount(buffer.end - buffer.footprint)} to {amount(buffer.end)})"


def _overlap(memory: Memory, placed: Sequence[Buffer]) -> Finding | None:
    for position, late in enumerate(placed):
        start = late.end - late.footprint
        for early in placed[:position]:
            if start < early.end and early.lives_with(late):
                message = (
                    f"{_extent(late)} and {_extent(early)} are alive together, and overlap in {memory.name} at "
                    f"{amount(start)}, by {amount(min(early.end, late.end) - start)}."
                )
                return finding("plan-overlap", Verdict.UNSAFE, message, late.line, early.line)
    return None


def _excess(memory: Memory, buffers: Sequence[Buffer]) -> Finding | None:
    needed, phase = peak(memory)
    if memory.capacity is None or needed <= memory.capacity:
        return None
    alive = sorted((buffer for buffer in buffers if buffer.lives_in(phase)), key=lambda buffer: -buffer.footprint)
    lines = [
        f"{memory.name} holds {amount(memory.capacity)}, but the buffers that are alive together"
        f"{f' in the phase {phase.name}' if phase else ''} need {amount(needed)}:"
    ]
    for buffer in alive[:_SHOWN_BUFFERS]:
        each = buffer.footprint // buffer.count
        padding = f", padded from {buffer.size:,}" * (each != buffer.size)
        lines.append(f"  {buffer.name}: {f'{buffer.count} × ' * (buffer.count > 1)}{amount(each)}{padding}")
    if rest := alive[_SHOWN_BUFFERS:]:
        lines.append(f"  {len(rest)} more: {amount(sum(buffer.footprint for buffer in rest))}")
    return finding("plan-capacity", Verdict.UNSAFE, "\n".join(lines), *(buffer.line for buffer in alive[:3]))


def _outside(memory: Memory, placed: Sequence[Buffer]) -> Finding | None:
    for buffer in placed:
        if buffer.end < buffer.footprint or buffer.end > (math.inf if memory.capacity is None else memory.capacity):
            holds = "" if memory.capacity is None else f", which holds {amount(memory.capacity)}"
            message = f"{_extent(buffer)} reaches outside {memory.name}{holds}."
            return finding("plan-capacity", Verdict.UNSAFE, message, buffer.line)
    return None


def _misaligned(placed: Sequence[Buffer]) -> Finding | None:
    for buffer in placed:
        for index in range(min(buffer.count, 2)):
            start, memory = buffer.addresses(index)[1].start, buffer.memory
            if start % memory.alignment:
                message = (
                    f"{buffer[index]} starts at byte {start:,} of {memory.name}, which is not a multiple of "
                    f"{memory.alignment:,}. The next one is {memory.aligned(start):,}."
                )
                return finding("plan-alignment", Verdict.UNSAFE, message, buffer.line)
    return None


def _can_be_placed(memory: Memory, buffers: Sequence[Buffer]) -> bool:
    """A total that fits proves nothing, as the free bytes may be in pieces. Try first fit in a few orders."""
    free = [buffer for buffer in buffers if buffer.at is None]
    orders = (
        sorted(free, key=lambda buffer: (buffer.life is not None, -buffer.footprint)),
        sorted(free, key=lambda buffer: (buffer.life[0].number, -buffer.life[1].number) if buffer.life else (-1, 0)),
        sorted(
            free, key=lambda buffer: (-buffer.life[1].number, buffer.life[0].number) if buffer.life else (-(2**63),)
        ),
        free,
    )
    fixed = {buffer: buffer.at for buffer in buffers if buffer.at is not None}
    return any(_first_fit(memory, order, dict(fixed)) for order in orders)


def _first_fit(memory: Memory, order: Sequence[Buffer], starts: dict[Buffer, int]) -> bool:
    for buffer in order:
        address = 0
        for start, size in sorted((at, other.footprint) for other, at in starts.items() if other.lives_with(buffer)):
            if address + buffer.footprint <= start:
                break
            address = max(address, memory.aligned(start + size))
        if address + buffer.footprint > (memory.capacity or 0):
            return False
        starts[buffer] = address
    return True
