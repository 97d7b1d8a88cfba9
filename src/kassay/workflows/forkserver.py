"""The process that imports torch once, runs nothing, and forks a worker on request.

Each worker has a keeper as its parent. The keeper runs none of the user's code, so it can always end the worker and
all that the worker started: when the worker dies, and when the command lets go of the leash or is itself killed.
"""

import contextlib
import ctypes
import faulthandler
import gc
import importlib
import os
import signal
import socket
import sys
import time
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import NoReturn

import psutil

from kassay.errors import OutOfStep, UsageError, WorkerLost
from kassay.workflows.messages import OVER_MEMORY, Confines, Failure, Reply, Stage

_PR_SET_CHILD_SUBREAPER = 36
_STACK_DUMP_SECONDS = 0.2
_WEIGHING_SECONDS, _CENSUS_SECONDS = 0.02, 0.5
"""Finding a worker's descendants takes far longer than reading their sizes."""


def serve(control: socket.socket, service: str) -> None:
    """Fork workers until the command ends. `service` is a module with `preload()` and a class `Service`."""
    try:
        module = importlib.import_module(service)
        module.preload()
    except Exception:
        control.sendall(traceback.format_exc().encode(errors="replace"))
        return
    gc.freeze()  # Or else each worker's first collection copies every page.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    control.shutdown(socket.SHUT_WR)
    while descriptors := socket.recv_fds(control, 1, 4)[1]:
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        if os.fork() == 0:
            control.close()
            try:
                _keep(module.Service, *descriptors)
            finally:
                os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


def _keep(service: type, leash: int, channel: int, output: int, stacks: int) -> None:
    if sys.platform == "linux":  # Orphans, even those in a session of their own, become our children.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    command = Connection(leash)
    confines: Confines = command.recv()
    worker = os.fork()
    if worker == 0:
        command.close()
        os.environ.update(confines.environment)
        _work(service, Connection(channel), output, stacks)
    os.close(channel)
    os.close(output)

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


def _work(service: type, channel: Connection, output: int, stacks: int) -> NoReturn:
    os.setsid()
    with contextlib.suppress(OSError):  # If memory runs out, the kernel should pick this process.
        Path("/proc/self/oom_score_adj").write_text("1000")
    os.dup2(output, 1)
    os.dup2(output, 2)
    printed = open(1, "w", buffering=1, encoding="utf-8", errors="replace", closefd=False)  # noqa: SIM115
    sys.stdout = sys.stderr = printed
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    faulthandler.enable(stacks)
    faulthandler.register(signal.SIGUSR2, stacks)
    worker = os.getpid()

    def send(message: object) -> None:
        with contextlib.suppress(ValueError, OSError):  # The user's code may have closed it.
            printed.flush()
        if os.getpid() != worker:  # The user's code forked, and the child came back here.
            os._exit(0)
        channel.send(message)

    instance = service(channel.recv(), lambda stage: send(Stage(stage)))
    while True:
        method, arguments = channel.recv()
        try:
            send(Reply(getattr(instance, method)(*arguments)))
        except (UsageError, OutOfStep, WorkerLost) as error:
            send(error)
        except BaseException:
            send(Failure(traceback.format_exc()))


if __name__ == "__main__":
    with contextlib.suppress(OSError):  # The command has gone.
        serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2])
    os._exit(0)
