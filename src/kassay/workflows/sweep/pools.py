"""Where the files of a sweep are judged: the interface, and processes on this machine."""

import os
import queue
import threading
from collections.abc import Iterable, Iterator
from typing import Protocol

import psutil

from kassay.errors import UsageError
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.processes.messages import Confines
from kassay.workflows.sweep.finding import Item
from kassay.workflows.sweep.judging import Judge, Terms
from kassay.workflows.sweep.ledger import Record

_LEAST_SHARE = 2**31


class Pool(Protocol):
    device: str
    """What `auto` stands for there."""

    def judge(self, items: Iterable[Item], terms: Terms) -> Iterator[tuple[Item, Record]]:
        """In the order in which they finish. It takes an item only when it has room for one."""

    def close(self) -> None: ...


def memory_cap(terms: Terms, jobs: int) -> int:
    share = max(psutil.virtual_memory().total // jobs, _LEAST_SHARE)
    return share if terms.memory_gib is None else max(int(terms.memory_gib * 2**30), 1)


class LocalPool:
    """One job for each card, or on the engine for each core."""

    def __init__(self, options: CheckOptions, jobs: int | None, *, times: bool) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._judge = Judge(
            {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(max(cores // (jobs or cores), 1)))}
        )
        try:
            cards = self._judge.cards(options)
            if times and jobs and 0 < cards.count < jobs:
                raise UsageError(
                    f"--jobs {jobs} would share {cards.count} cards, which spoils the times. Add --correctness-only."
                )
        except BaseException:
            self.close()
            raise
        self.device = cards.device
        listed = os.environ.get(cards.variable, "").strip()
        names = listed.split(",") if listed else list(map(str, range(cards.count)))
        self._environments = [
            {cards.variable: names[slot % cards.count]} if cards.count and cards.variable else {}
            for slot in range(jobs or cards.count or cores)
        ]

    def judge(self, items: Iterable[Item], terms: Terms) -> Iterator[tuple[Item, Record]]:
        finished: queue.SimpleQueue[tuple[Item, dict[str, str], Record | BaseException]] = queue.SimpleQueue()
        free, memory, waiting = list(self._environments), memory_cap(terms, len(self._environments)), iter(items)

        def work(item: Item, environment: dict[str, str]) -> None:
            try:
                confines = Confines(memory_bytes=memory, environment=environment)
                finished.put((item, environment, self._judge.judge(item, terms, confines)))
            except BaseException as error:
                finished.put((item, environment, error))

        while True:
            while free and (item := next(waiting, None)) is not None:
                # Daemons, so that Ctrl-C need not wait for them. Their workers end with this process.
                threading.Thread(target=work, args=(item, free.pop()), daemon=True).start()
            if len(free) == len(self._environments):
                return
            item, environment, record = finished.get()
            free.append(environment)
            if isinstance(record, BaseException):
                raise record
            yield item, record

    def close(self) -> None:
        self._judge.close()
