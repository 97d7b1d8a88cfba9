"""What a device's clock reports, as plain data that needs no torch."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Lap:
    """One timed call. A clock leaves out what it did not measure."""

    wall_us: float | None = None
    """From the call until the whole device is idle."""
    event_us: float | None = None
    """Between two events on the current stream."""
    overhang_us: float | None = None
    """How long the device stayed busy after the second event."""
    kernel_us: float | None = None
    """How long at least one kernel or copy was running."""
    kernels: int = 0


@dataclass(frozen=True)
class Memory:
    """The limits of a device's memory, which put a floor under any time."""

    bytes_a_second: float
    cache_bytes: int


def busy_time(spans: list[tuple[int, int]]) -> int:
    """The length of the union of spans. Their sum would count twice what runs on two streams at once."""
    total, reached = 0, None
    for start, stop in sorted(spans):
        start = start if reached is None else max(start, reached)
        total, reached = total + max(stop - start, 0), max(start, stop)
    return total
