"""One worker for each rank. All get the same calls, and when one is lost all are ended and the cause is named."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from kassay.errors import KassayError, OutOfStep, UsageError, WorkerLost
from kassay.results import Finding, Verdict
from kassay.seats import ALONE, Seat, name_ranks
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.processes.torchrun import GONE, Job
from kassay.workflows.processes.workers import INTERRUPTED, ForkServer

_GRACE_SECONDS = 1.0
"""After the first loss. A death makes the others fail too, and their news may come first."""


class Member(Protocol):
    """A worker, on this machine or another."""

    def call(self, method: str, *arguments: object, timeout: float, announce: Callable[[str], object]) -> Any: ...

    def interrupt(self) -> None: ...

    def close(self) -> None: ...


class Crew:
    def __init__(
        self,
        server: ForkServer,
        path: Path,
        options: CheckOptions,
        job: Job | None = None,
        echo: Callable[[bytes], object] | None = None,
    ) -> None:
        self._members: list[Member] = []
        self._seats = [ALONE]
        size = options.num_cards
        with ExitStack() as stack:
            if job is not None:
                self._seats, remote = job.hire(options)
            elif size > 1:
                store = str(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kassay-")), "ranks"))
                self._seats = [
                    Seat(rank=n, world_size=size, local_rank=n, local_size=size, store=store) for n in range(size)
                ]
            self._threads = stack.enter_context(ThreadPoolExecutor(size, "kassay-rank"))
            for rank in range(size):
                self._members.append(remote[rank - 1] if job and rank else server.start((path, options), echo))
                stack.callback(self._members[-1].close)
            self._resources = stack.pop_all()

    def seat(self, method: str, *, timeout: float, announce: Callable[[str], object]) -> list[Any]:
        """Like `call`, with each rank's seat as the argument."""
        return self._call(method, [(seat,) for seat in self._seats], timeout, announce)

    def call(self, method: str, *arguments: object, timeout: float, announce: Callable[[str], object]) -> list[Any]:
        """Each rank's reply. After a `WorkerLost` the crew is of no more use."""
        return self._call(method, [arguments] * len(self._members), timeout, announce)

    def close(self) -> None:
        self._resources.close()

    def _call(
        self, method: str, arguments: Sequence[Sequence[object]], timeout: float, announce: Callable[[str], object]
    ) -> list[Any]:
        if len(self._members) == 1:
            return [self._members[0].call(method, *arguments[0], timeout=timeout, announce=announce)]
        calls = [
            self._threads.submit(member.call, method, *given, timeout=timeout, announce=str if rank else announce)
            for rank, (member, given) in enumerate(zip(self._members, arguments, strict=True))
        ]
        try:
            wait(calls, return_when=FIRST_EXCEPTION)
            wait(calls, _GRACE_SECONDS)
            unprompted = _losses(calls)
        finally:
            for member, call in zip(self._members, calls, strict=True):
                if not call.done():
                    member.interrupt()
            wait(calls)
        if unprompted:
            raise _blame(unprompted, _losses(calls), len(calls))
        return [call.result() for call in calls]


def _losses(calls: Sequence[Future[Any]]) -> dict[int, BaseException]:
    return {rank: error for rank, call in enumerate(calls) if call.done() and (error := call.exception())}


def _workers_own(losses: Mapping[int, BaseException]) -> dict[int, WorkerLost | OutOfStep]:
    return {rank: loss for rank, loss in losses.items() if isinstance(loss, WorkerLost | OutOfStep)}


def _blame(unprompted: Mapping[int, BaseException], every: Mapping[int, BaseException], size: int) -> BaseException:
    """The one loss that explains the others. `every` also has the ranks that were ended because of them."""
    for rank, error in unprompted.items():
        if isinstance(error, UsageError):
            alike = sum(str(other) == str(error) for other in unprompted.values())
            return error if alike == size else UsageError(f"On rank {rank}: {error}")
        if not isinstance(error, KassayError):
            return error
    lost = _workers_own(unprompted)
    # It takes long to be sure that another machine has gone, and its peers fail at once.
    lost |= {rank: loss for rank, loss in _workers_own(every).items() if loss.finding.kind == GONE}
    order = ("internal", GONE, "crash", "timeout", None, "out-of-step")

    def precedence(rank: int) -> tuple[int, bool]:
        """An error from gloo is most often the echo of another rank's."""
        kind = lost[rank].finding.kind
        return order.index(kind if kind in order else None), "gloo" in lost[rank].finding.message

    rank = min(lost, key=precedence)
    loss = lost[rank]
    if loss.finding.kind == "timeout":
        return _blame_for_hang(loss.finding, _workers_own(every))
    return WorkerLost(replace(loss.finding, message=f"On rank {rank}: {loss.finding.message}"), loss.stage)


def _blame_for_hang(timeout: Finding, lost: Mapping[int, WorkerLost | OutOfStep]) -> WorkerLost:
    """All ranks run out of time at once. The one at fault is the one that is not waiting for another."""
    stopped = {rank: loss for rank, loss in lost.items() if isinstance(loss, WorkerLost)}
    hung = [
        rank for rank, loss in stopped.items() if loss.finding.kind in ("timeout", INTERRUPTED) and not loss.waiting
    ]
    limit = timeout.message[timeout.message.index("timed out") :]
    if hung:
        first, waiting = lost[hung[0]], [rank for rank in lost if rank not in hung]
        message = f"On {name_ranks(hung)}: {first.stage} {limit}"
        message += f" It kept {name_ranks(waiting)} waiting." if waiting else ""
        return WorkerLost(replace(timeout, message=message, suspects=first.finding.suspects), first.stage)
    calling = {rank: loss for rank, loss in lost.items() if loss.finding.suspects}
    places = [f"rank {rank} at {loss.finding.suspects[0]}" for rank, loss in calling.items()]
    places += [f"rank {rank} past the end of your code" for rank in lost if rank not in calling]
    stage = next(iter((calling or lost).values())).stage
    message = (
        f"{stage} {limit}\nThe ranks were waiting for each other: {', '.join(places)}. "
        f"Every rank must make the same collective calls, in the same order."
    )
    suspects = tuple(dict.fromkeys(loss.finding.suspects[0] for loss in calling.values()))
    return WorkerLost(Finding(kind="timeout", verdict=Verdict.ERROR, message=message, suspects=suspects), stage)
