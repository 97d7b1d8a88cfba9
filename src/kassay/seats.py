"""Where one rank sits among the others, and where they meet."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Seat:
    """The default is a rank that is alone."""

    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    local_size: int = 1
    """The ranks on this machine."""
    store: str | tuple[str, int] | None = None
    """A file that all ranks can reach, or the host and port of a store that is already running."""
    prefix: str = ""
    """Keeps these ranks' keys apart from those of earlier ranks in the same store."""
    on_loopback: bool = True


ALONE = Seat()


def name_ranks(ranks: list[int]) -> str:
    """Such as `rank 1`, or `ranks 0, 2 and 3`."""
    *others, last = ranks
    return f"ranks {', '.join(map(str, others))} and {last}" if others else f"rank {last}"
