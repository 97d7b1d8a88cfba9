"""The process that imports torch once, runs nothing, and forks a worker on request, under a keeper."""

import contextlib
import faulthandler
import gc
import importlib
import os
import signal
import socket
import sys
import traceback
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from kassay.errors import OutOfStep, UsageError, WorkerLost
from kassay.workflows.processes.keeper import keep
from kassay.workflows.processes.messages import Failure, Reply, Stage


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
                leash, channel, output, stacks = descriptors
                keep(partial(_work, module.Service, channel, output, stacks), leash, (channel, output))
            finally:
                os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


def _work(service: type, descriptor: int, output: int, stacks: int) -> NoReturn:
    channel = Connection(descriptor)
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
