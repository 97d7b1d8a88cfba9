"""Join the ranks that `torchrun` has started, on one machine or several.

Each of its processes is a kassay command with a worker of its own. Rank 0 decides everything and writes the results;
the others pass its orders to their workers. Orders and replies go through torchrun's store.
"""

import ipaddress
import itertools
import os
import pickle
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from kassay.errors import KassayError, UsageError, WorkerLost
from kassay.results import Finding, Verdict
from kassay.seats import Seat
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.processes.workers import ForkServer, Worker

GONE = "rank-gone"
"""The kind of finding for a rank whose whole command has gone."""
_START_SECONDS = 300.0
_SILENCE_SECONDS = 20.0
"""A command that gives no sign of life for so long is taken to be dead."""
_PULSE_SECONDS = 0.5
_POLL_SECONDS = (0.001, 0.02)


class _Gone(KassayError):
    """Another rank's command, or the store, no longer answers."""


class Job:
    """This process's part in a job of several ranks."""

    def __init__(self) -> None:
        import torch.distributed  # Only here, since a command that is alone has no need of torch.

        rank, size, local_rank, local_size, port = map(
            _number, ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_PORT")
        )
        host = os.environ.get("MASTER_ADDR", "localhost")
        prefix = f"kassay/{os.environ['TORCHELASTIC_RUN_ID']}/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
        dist: Any = torch.distributed
        try:
            store, _, _ = next(dist.rendezvous("env://", timeout=timedelta(seconds=_START_SECONDS)))
            self._store = dist.PrefixStore(prefix, store)
            self.seat = Seat(
                rank=rank,
                world_size=size,
                local_rank=local_rank,
                local_size=local_size,
                store=(host, port),
                prefix=prefix,
                on_loopback=local_size == size or _is_loopback(host),
            )
            self._store.set(f"seat/{rank}", pickle.dumps(self.seat))
            self._seats: list[Seat] = [pickle.loads(self._store.get(f"seat/{other}")) for other in range(size)]
        except (RuntimeError, ValueError) as error:
            raise UsageError(f"Rank {rank} cannot meet the other ranks at {host}:{port}: {error}") from error
        self._crews, self._replies = itertools.count(), itertools.count()
        self._orders = [itertools.count() for _ in range(size)]
        self._gone: set[int] = set()
        self._ended = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="kassay-pulse", daemon=True)
        self._heart.start()

    def hire(self, options: CheckOptions) -> tuple[list[Seat], list["RemoteWorker"]]:
        """For rank 0: every rank's seat in a new crew, and a new worker on each of the others."""
        crew = next(self._crews)
        seats = [replace(seat, prefix=f"{seat.prefix}/{crew}") for seat in self._seats]
        for seat in seats[1:]:
            self.order(seat.rank, "start", crew, options)
        return seats, [RemoteWorker(self, seat.rank, crew) for seat in seats[1:]]

    def order(self, rank: int, verb: str, *details: object) -> str:
        """Give an order, and name the key of its reply."""
        key = f"reply/{next(self._replies)}"
        with suppress(RuntimeError):  # Whoever waits for the reply will find that the store has gone.
            self._store.set(f"order/{rank}/{next(self._orders[rank])}", pickle.dumps((key, verb, details)))
        return key

    def receive(self, key: str, sender: int) -> Any:
        pulse, heard, pause = -1, time.monotonic(), _POLL_SECONDS[0]
        try:
            while not self._store.check([key]):
                if (latest := self._store.add(f"pulse/{sender}", 0)) != pulse:
                    pulse, heard = latest, time.monotonic()
                if sender in self._gone or time.monotonic() - heard > _SILENCE_SECONDS:
                    self._gone.add(sender)
                    raise _Gone(f"has given no sign of life for {_SILENCE_SECONDS:g} s")
                time.sleep(pause := min(pause * 1.2, _POLL_SECONDS[1]))
            data = self._store.get(key)
            self._store.delete_key(key)
        except RuntimeError as error:
            raise _Gone("cannot be reached, because torchrun's store has gone") from error
        return pickle.loads(data)

    def follow(self, service: str, path: Path, echo: Callable[[bytes], object] | None) -> int:
        """For the other ranks: obey until rank 0 is done, and give its exit code."""
        with ForkServer(service) as server, closing(_Follower(server, path.absolute(), echo)) as follower:
            for number in itertools.count():
                try:
                    key, verb, details = self.receive(f"order/{self.seat.rank}/{number}", 0)
                except _Gone as gone:
                    raise WorkerLost(_lost(f"Rank 0 {gone}."), "The job") from None
                if verb == "dismiss":
                    break
                follower.obey(verb, details, partial(self._reply, key))
        self._reply(key, None)
        return int(details[0])

    def _reply(self, key: str, reply: object) -> None:
        with suppress(RuntimeError):
            self._store.set(key, pickle.dumps(reply))

    def dismiss(self, code: int) -> None:
        """For rank 0, once it has written all: torchrun ends every rank as soon as one exits with an error."""
        keys = {seat.rank: self.order(seat.rank, "dismiss", code) for seat in self._seats[1:]}
        for rank, key in keys.items():
            with suppress(_Gone):
                self.receive(key, rank)

    def leave(self) -> None:
        self._ended.set()
        self._heart.join()

    def _beat(self) -> None:
        with suppress(RuntimeError):
            while not self._ended.wait(_PULSE_SECONDS):
                self._store.add(f"pulse/{self.seat.rank}", 1)


class _Follower:
    """This rank's workers, by the number of their crew. A call runs in a thread, so that it can be interrupted."""

    def __init__(self, server: ForkServer, path: Path, echo: Callable[[bytes], object] | None) -> None:
        self._server, self._path, self._echo = server, path, echo
        self._workers: dict[int, Worker] = {}
        self._refusal: UsageError | None = None
        self._thread = ThreadPoolExecutor(1, "kassay-rank")

    def obey(self, verb: str, details: tuple[Any, ...], reply: Callable[[object], None]) -> None:
        crew, *rest = details
        if verb == "start":
            try:
                self._workers[crew] = self._server.start((self._path, *rest), self._echo)
            except UsageError as error:
                self._refusal = error
        elif crew not in self._workers:
            reply(self._refusal)
        elif verb == "call":
            method, arguments, timeout = rest
            call = self._thread.submit(self._workers[crew].call, method, *arguments, timeout=timeout, announce=str)
            call.add_done_callback(lambda done: reply(done.exception() or done.result()))
        elif verb == "interrupt":
            self._workers[crew].interrupt()
        else:
            self._workers.pop(crew).close()

    def close(self) -> None:
        for worker in self._workers.values():
            worker.interrupt()
        self._thread.shutdown()
        for worker in self._workers.values():
            worker.close()


class RemoteWorker:
    """Rank 0's handle on another rank's worker."""

    def __init__(self, job: Job, rank: int, crew: int) -> None:
        self._job, self._rank, self._crew = job, rank, crew

    def call(self, method: str, *arguments: object, timeout: float, announce: Callable[[str], object]) -> Any:
        key = self._job.order(self._rank, "call", self._crew, method, arguments, timeout)
        try:
            reply = self._job.receive(key, self._rank)
        except _Gone as gone:
            raise WorkerLost(_lost(f"Its kassay command {gone}."), "The job") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def interrupt(self) -> None:
        self._job.order(self._rank, "interrupt", self._crew)

    def close(self) -> None:
        self._job.order(self._rank, "close", self._crew)


@contextmanager
def joined() -> Iterator[Job | None]:
    """The job, if torchrun started this process as one of several."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or _number("WORLD_SIZE") == 1:
        yield None
        return
    job = Job()
    try:
        yield job
    finally:
        job.leave()


def _number(name: str) -> int:
    if not (text := os.environ.get(name, "")).isdecimal():
        raise UsageError(f"TORCHELASTIC_RUN_ID says that torchrun started this, but {name} is {text!r}, not a number.")
    return int(text)


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _lost(message: str) -> Finding:
    return Finding(kind=GONE, verdict=Verdict.ERROR, message=message)
