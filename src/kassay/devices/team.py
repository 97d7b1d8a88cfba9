"""The ranks of one run, and how they pool what each has seen.

The user's code makes collective calls, so all ranks must run it equally often and in one order. Whatever decides
that is pooled first, and so every rank decides as rank 0 does. Pooling has a gloo group of its own, on the host, which
never meets the user's calls.
"""

import os
import pickle
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any, TypeVar

import numpy
import torch

from kassay.errors import CaseFailed, OutOfStep, UsageError
from kassay.results import Finding, Verdict
from kassay.seats import ALONE, Seat, name_ranks
from kassay.tracing.modes import untraced

T = TypeVar("T")

_SLOT_BYTES = 1024
_PATIENCE_SECONDS = 3.0
"""How long a rank that has failed waits for the others, which may be waiting for it in a collective call."""
_LONGEST_SECONDS = 7 * 86400.0
_BETWEEN_STAGES = "kassay's own work"


class Team:
    """With one rank every method gives back what it was given, at no cost."""

    def __init__(self, seat: Seat = ALONE, group: Any = None) -> None:
        self.seat, self._group = seat, group
        self.rank, self.size = seat.rank, seat.world_size

    def gather(self, value: T) -> list[T]:
        """Each rank's value, by rank. It is a barrier too."""
        return [value] if self.size == 1 else self._meet(_BETWEEN_STAGES, value)

    def barrier(self) -> None:
        self.gather(None)

    def any(self, condition: object) -> bool:
        return any(self.gather(bool(condition)))

    def all(self, condition: object) -> bool:
        return all(self.gather(bool(condition)))

    def pool(self, findings: Iterable[Finding]) -> list[Finding]:
        """The findings of all ranks, one for each cause. A fault names the ranks that have it."""
        return list(findings) if self.size == 1 else _merged(self.gather(list(findings)))

    @contextmanager
    def together(self, stage: str) -> Iterator[None]:
        """If the block raises `CaseFailed` on any rank, it does so on all."""
        if self.size == 1:
            yield
            return
        started = time.monotonic()
        try:
            yield
        except CaseFailed as failure:
            patience = _PATIENCE_SECONDS + time.monotonic() - started
            try:
                failures = self._meet(stage, [failure.finding], patience)
            except OutOfStep:
                raise OutOfStep(failure.finding, stage) from None
        else:
            failures = self._meet(stage, list[Finding]())
        if found := _merged(failures):
            raise CaseFailed(max(found, key=lambda finding: finding.verdict.gravity), stage)

    @contextmanager
    def taking_turns(self, run: Callable[[Any], T]) -> Iterator[Callable[[Any], T]]:
        """For searches that go another way on each rank: whatever one rank asks `run` for, all ranks run."""

        def ask(wish: object) -> Any:
            while (chosen := next((each for each in self.gather(wish) if each is not None), None)) is not None:
                if chosen == wish:
                    return run(wish)
                try:
                    run(chosen)
                except CaseFailed:  # It is for the rank that asked to say what that means.
                    continue
            return None

        yield ask
        ask(None)

    def _meet(self, stage: str, value: T, patience: float | None = None) -> list[T]:
        data = pickle.dumps((stage, value))
        try:
            parts = self._exchange(len(data).to_bytes(8) + data[: _SLOT_BYTES - 8], _SLOT_BYTES, patience)
            longest = max(int.from_bytes(part[:8]) for part in parts)
            parts = [part[8:] for part in parts] if longest <= _SLOT_BYTES - 8 else self._exchange(data, longest, None)
        except RuntimeError as error:
            raise _out_of_step(f"Contact with another rank was lost: {error}", stage) from None
        stages, values = zip(*map(pickle.loads, parts), strict=True)
        if len(set(stages)) > 1:
            places = "; ".join(f"rank {rank} is at: {each}" for rank, each in enumerate(stages))
            raise _out_of_step(f"The ranks do not make the same calls ({places}).", stage)
        return list(values)

    def _exchange(self, data: bytes, size: int, patience: float | None) -> list[bytes]:
        table = numpy.zeros((self.size + 1, size), numpy.uint8)
        table[-1, : len(data)] = numpy.frombuffer(data, numpy.uint8)
        with untraced():
            *theirs, ours = (torch.frombuffer(row, dtype=torch.uint8) for row in table)
            work = self._group.allgather([theirs], [ours])
            work.wait(*(() if patience is None else (timedelta(seconds=patience),)))
        return [row.tobytes() for row in table[:-1]]


def _out_of_step(message: str, stage: str) -> OutOfStep:
    return OutOfStep(Finding(kind="out-of-step", verdict=Verdict.ERROR, message=message), stage)


def _merged(by_rank: list[list[Finding]]) -> list[Finding]:
    causes: dict[object, tuple[Finding, list[int]]] = {}
    for rank, findings in enumerate(by_rank):
        seen: Counter[object] = Counter()
        for finding in findings:
            seen[cause := (finding.kind, finding.verdict, finding.suspects)] += 1
            causes.setdefault((cause, seen[cause]), (finding, []))[1].append(rank)
    return [_on(ranks, finding) if finding.verdict.gravity else finding for finding, ranks in causes.values()]


def _on(ranks: list[int], finding: Finding) -> Finding:
    others = f" (and {name_ranks(ranks[1:])})" if ranks[1:] else ""
    return replace(finding, message=f"On rank {ranks[0]}{others}: {finding.message}")


def join_team(seat: Seat, backend: str, timeout: float) -> Team:
    """Set up torch.distributed for the user's code, even for one rank: files call it with no set-up of their own."""
    dist: Any = torch.distributed
    if not dist.is_available():
        if seat.world_size > 1:
            raise UsageError("This build of torch has no torch.distributed, so it can run one rank only.")
        return Team()
    if seat.on_loopback:
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    if seat.world_size == 1:
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
        return Team()
    os.environ.update(RANK=str(seat.rank), WORLD_SIZE=str(seat.world_size))
    os.environ.update(LOCAL_RANK=str(seat.local_rank), LOCAL_WORLD_SIZE=str(seat.local_size))
    # The command's own time limit must come first, since only the command can tell which rank is at fault.
    limit = timedelta(seconds=min(2 * timeout + 60, _LONGEST_SECONDS))
    if isinstance(seat.store, tuple):
        store = dist.TCPStore(*seat.store, is_master=False, timeout=limit)
    else:
        store = dist.FileStore(seat.store)
        store.set_timeout(limit)
    users, ours = (dist.PrefixStore(f"{seat.prefix}/{name}", store) for name in ("users", "team"))
    dist.init_process_group(backend, store=users, rank=seat.rank, world_size=seat.world_size, timeout=limit)
    return Team(seat, dist.ProcessGroupGloo(ours, seat.rank, seat.world_size, limit))
