"""The parent of each worker, which holds the cap on its memory.

It runs none of the user's code, so it can always end the worker and all that the worker started: when the worker dies,
and when the command lets go of the leash or is itself killed.
"""

import contextlib
import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import NoReturn

import psutil

from kassay.workflows.processes.messages import OVER_MEMORY, Confines

_PR_SET_CHILD_SUBREAPER = 36
_STACK_DUMP_SECONDS = 0.2
_WEIGHING_SECONDS, _CENSUS_SECONDS = 0.02, 0.5
"""Finding a worker's descendants takes far longer than reading their sizes."""


def keep(work: Callable[[], NoReturn], leash: int, workers_own: Sequence[int]) -> None:
    """Fork a worker that does `work`, and send its exit status along the leash. It alone keeps `workers_own` open."""
    if sys.platform == "linux":  # Orphans, even those in a session of their own, become our children.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    command = Connection(leash)
    confines: Confines = command.recv()
    worker = os.fork()
    if worker == 0:
        command.close()
        os.environ.update(confines.environment)
        work()
    for descriptor in workers_own:
        os.close(descriptor)

    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    status: int | str | None = None
    sizes = _resident_bytes(worker)
    try:
        while status is None:
            ended, how = os.waitpid(worker, os.WNOHANG)
            if ended:
                status = os.waitstatus_to_exitcode(how)
            elif not (ready := wait([command, woken], _WEIGHING_SECONDS if confines.memory_bytes else None)):
                if next(sizes) > (confines.memory_bytes or 0):
                    os.kill(worker, signal.SIGUSR2)
                    time.sleep(_WEIGHING_SECONDS)
                    status = OVER_MEMORY
            elif command in ready:
                if command.recv():  # It asks where the worker is stuck.
                    os.kill(worker, signal.SIGUSR2)
                    time.sleep(_STACK_DUMP_SECONDS)
                break
            else:
                os.read(woken, 4096)
    finally:
        _end_descendants(worker)
    command.send(status)


def _resident_bytes(worker: int) -> Iterator[int]:
    """A limit on the address space would not do: CUDA and the engine reserve far more than they touch."""
    processes, census = [psutil.Process(worker)], time.monotonic()
    while True:
        if time.monotonic() > census + _CENSUS_SECONDS:
            processes, census = psutil.Process().children(recursive=True), time.monotonic()
        total = 0
        for process in processes:
            with contextlib.suppress(psutil.Error):
                # Forked processes share most of their pages, which only the slower count divides among them.
                total += process.memory_info().rss if len(processes) == 1 else process.memory_full_info().pss
        yield total


def _end_descendants(worker: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(worker, signal.SIGKILL)
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()
        with contextlib.suppress(ChildProcessError):
            os.wait()
