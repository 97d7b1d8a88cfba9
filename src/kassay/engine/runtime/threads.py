"""Runs a grid's programs: on several threads, or by turns when they wait for each other."""

import ctypes
import os
import threading
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import numpy as np
import torch

from kassay.engine.abi import Launch, Worker
from kassay.engine.runtime.compiled import Executable

_WORTH_A_THREAD_SECONDS = 150e-6
_UNINTERRUPTED_SECONDS = 0.1
_BATCHES_A_THREAD = 16
_PATIENCE = 2000
_LOCAL = threading.local()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "kassay-engine")


os.register_at_fork(after_in_child=_pool.cache_clear)


def _work(executable: Executable, launch: Launch) -> float:
    """Run programs until none is left, and give the time that took."""
    held: tuple[Any, int] | None = getattr(_LOCAL, "scratch", None)
    if held is None or held[0].size < executable.scratch_bytes + 64:
        memory = np.zeros(executable.scratch_bytes + 64, np.uint8)
        held = _LOCAL.scratch = (memory, memory.ctypes.data + -memory.ctypes.data % 64)
    worker = Worker(ctypes.addressof(launch), held[1])
    start = time.perf_counter()
    executable.run(ctypes.addressof(worker))
    return time.perf_counter() - start


def run_grid(executable: Executable, launch: Launch, *, in_order: bool, may_not_end: bool) -> None:
    pace = executable.seconds_a_program
    expected = _UNINTERRUPTED_SECONDS if pace is None else pace * launch.programs
    threads = 1 if in_order or expected < _WORTH_A_THREAD_SECONDS else min(torch.get_num_threads(), launch.programs)
    launch.batch = max(1, launch.programs // (threads * _BATCHES_A_THREAD))
    # Python hears Ctrl-C only in this thread, so it stays out of machine code that may run for long.
    joins = expected < _UNINTERRUPTED_SECONDS and not may_not_end
    others: list[Future[float]] = []
    try:
        others += (_pool().submit(_work, executable, launch) for _ in range(threads - joins))
        seconds = _work(executable, launch) if joins else 0.0
        seconds += sum(other.result() for other in others if not (joins and other.cancel()))
    except BaseException:
        launch.stop = 1
        wait([other for other in others if not other.cancel()])
        raise
    executable.seconds_a_program = seconds / launch.programs


class Turns:
    """One program runs at a time, so results repeat. One that waits gives its turn to a new program, or an old one."""

    def __init__(self, executable: Executable, launch: Launch, most_resident: int) -> None:
        self._executable, self._launch, self._most_resident = executable, launch, most_resident
        self._waiting: deque[threading.Event] = deque()
        self._done = threading.Event()
        self._progress = self._stalls = 0

    def run(self) -> None:
        self._launch.batch = 1
        self._start()
        try:
            self._done.wait()
        except BaseException:
            self._launch.stop = 1
            self._done.wait()
            raise

    def _start(self) -> None:
        threading.Thread(target=self._work, name="kassay-program", daemon=True).start()

    def _work(self) -> None:
        try:
            _work(self._executable, self._launch)
        finally:
            self._stalls = 0
            (self._waiting.popleft() if self._waiting else self._done).set()

    @property
    def resident(self) -> int:
        return len(self._waiting) + 1

    def yield_turn(self) -> bool:
        """False if every program that fits on the GPU is waiting, and none changes anything."""
        launch, turn = self._launch, threading.Event()
        self._stalls = self._stalls + 1 if launch.progress == self._progress else 0
        self._progress = launch.progress
        if self._stalls > _PATIENCE + 4 * self.resident:
            return False
        has_room = launch.next_program < launch.programs and self.resident < self._most_resident
        self._waiting.append(turn)
        if has_room:
            self._stalls = 0
            self._start()
        else:
            self._waiting.popleft().set()
        turn.wait()
        return True
