"""Run the user's code in another process, so that a crash, an exit or an endless loop becomes a finding."""

import contextlib
import copy
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, Self

from kassay.errors import OutOfStep, UsageError, WorkerLost
from kassay.frames import lines_in_dump, waits_for_ranks
from kassay.results import Finding, Verdict
from kassay.workflows.processes.allowance import Allowance
from kassay.workflows.processes.messages import OVER_MEMORY, Failure, Reply, Stage

INTERRUPTED = "interrupted"
_KEPT_OUTPUT_BYTES = 4096
_HUGE_PAGES = {"THP_MEM_ALLOC_ENABLE": "1"}
"""Torch's own switch. Without it, faults on fresh pages take most of the time of a large check."""


class ForkServer:
    """The command's end of `forkserver`. It starts to import torch at once, and `start` waits for that."""

    def __init__(self, service: str, environment: Mapping[str, str] | None = None) -> None:
        self._allowance: Allowance | None = None
        self._control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                # -P, so that an operator.py in the current folder does not stand in for Python's own.
                [sys.executable, "-P", "-m", "kassay.workflows.processes.forkserver", str(theirs.fileno()), service],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                env={**_HUGE_PAGES, **os.environ, **(environment or {})},
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._control.close()
        self._process.kill()
        self._process.wait()

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def within(self, allowance: Allowance) -> Self:
        """The same server, with workers that keep to `allowance`."""
        view = copy.copy(self)
        view._allowance = allowance
        return view

    def start(self, settings: object, echo: Callable[[bytes], object] | None = None) -> "Worker":
        """A new worker that holds `Service(settings, announce)`. `echo` is given all that it prints."""
        if self._allowance is not None and self._allowance.overrun is not None:
            raise WorkerLost(self._allowance.overrun, "The worker")
        with self._control.makefile("rb") as stream:
            complaint = stream.read().decode()
        if not complaint:
            with contextlib.suppress(ConnectionError):
                return Worker(self._control, settings, echo, self._allowance or Allowance())
        raise UsageError(f"torch and Triton cannot be loaded here.\n{complaint or 'The process that tried has died.'}")


class Worker:
    """One process that runs the user's code."""

    def __init__(
        self, control: socket.socket, settings: object, echo: Callable[[bytes], object] | None, allowance: Allowance
    ) -> None:
        self._allowance = allowance
        self._leash, keepers = Pipe()
        self._leash.send(allowance.confines)
        self._channel, workers = Pipe()
        self._output, printed = os.pipe()
        os.set_blocking(self._output, False)
        self._stacks = tempfile.TemporaryFile()  # noqa: SIM115
        self._echo = echo
        self._last_output = b""
        self._stage = "The worker"
        self._interrupted, self._leash_lock = False, threading.RLock()
        with keepers, workers:
            socket.send_fds(control, [b"w"], [keepers.fileno(), workers.fileno(), printed, self._stacks.fileno()])
        os.close(printed)
        self._channel.send(settings)

    def call(self, method: str, *arguments: object, timeout: float, announce: Callable[[str], object]) -> Any:
        """Call a method of the service, giving each of its stages `timeout` seconds. Raises `WorkerLost`."""
        with contextlib.suppress(ConnectionError):  # The leash will say how it died.
            self._channel.send((method, arguments))
        watched: list[Connection | int] = [self._channel, self._leash, self._output]
        deadline = time.monotonic() + timeout
        while (remaining := min(deadline, self._allowance.deadline) - time.monotonic()) > 0:
            ready = wait(watched, min(remaining, 3600))
            if self._output in ready and not self._read_output():
                watched.remove(self._output)
            if self._channel in ready:
                match self._receive():
                    case Stage(name):
                        self._stage, deadline = name, time.monotonic() + timeout
                        announce(name)
                    case Reply(value):
                        return value
                    case UsageError() | OutOfStep() | WorkerLost() as error:
                        raise error
                    case Failure(trace):
                        raise self._lose("internal", f"kassay itself failed, and this is not your fault:\n{trace}")
                    case None:
                        watched.remove(self._channel)
            elif self._leash in ready:
                status = self._exit_status()
                if status is None and self._interrupted:
                    raise self._lose(INTERRUPTED, f"{self._stage} was stopped.")
                if isinstance(status, str):
                    raise self._overrun(OVER_MEMORY, self._allowance.over_memory(self._stage))
                self._allowance.was_killed |= status in (None, -signal.SIGKILL)
                raise self._lose("crash", f"{self._stage} {ending(status)}")
        self._stop(dump_stacks=True)
        if deadline > self._allowance.deadline:
            raise self._overrun("timeout", self._allowance.over_time(self._stage))
        message = f"{self._stage} timed out after {timeout:g} s. If it is only slow, raise --timeout."
        raise self._lose("timeout", message)

    def interrupt(self) -> None:
        """From another thread, make the call that is under way raise `WorkerLost`, with the lines that were running."""
        with self._leash_lock, contextlib.suppress(OSError):
            self._interrupted = True
            self._leash.send(True)

    def close(self) -> None:
        """End the worker and every process that it started, and wait until they are gone."""
        with self._leash_lock:
            if self._leash.closed:
                return
            self._stop(dump_stacks=False)
            for each in (self._leash, self._channel, self._stacks):
                each.close()
            os.close(self._output)

    def _receive(self) -> object:
        try:
            return self._channel.recv()
        except (EOFError, OSError):
            return None

    def _read_output(self) -> bool:
        try:
            chunk = os.read(self._output, 2**20)
        except BlockingIOError:
            return False
        self._last_output = (self._last_output + chunk)[-_KEPT_OUTPUT_BYTES:]
        if self._echo is not None:
            self._echo(chunk)
        return bool(chunk)

    def _stop(self, *, dump_stacks: bool) -> None:
        with self._leash_lock, contextlib.suppress(ConnectionError):
            self._leash.send(dump_stacks)
        self._exit_status()
        self._read_output()

    def _exit_status(self) -> int | str | None:
        try:
            return self._leash.recv()
        except (EOFError, ConnectionError):
            return None

    def _overrun(self, kind: str, message: str) -> WorkerLost:
        loss = self._lose(kind, message)
        self._allowance.overrun = self._allowance.overrun or loss.finding
        return loss

    def _lose(self, kind: str, message: str) -> WorkerLost:
        self._read_output()
        last_lines = self._last_output.decode(errors="replace").strip().splitlines()[-5:]
        if kind == "crash" and last_lines:
            message += "\nIts last output:" + "".join(f"\n  {line[:200]}" for line in last_lines)
        self._stacks.seek(0)
        dump = self._stacks.read()
        self.close()
        finding = Finding(kind=kind, verdict=Verdict.ERROR, message=message, suspects=lines_in_dump(dump))
        return WorkerLost(finding, self._stage, waits_for_ranks(dump))


def ending(status: int | None) -> str:
    if status is None or status == -signal.SIGKILL:
        return "was killed by signal SIGKILL, most likely because memory ran out."
    if status < 0:
        name = signal.Signals(-status).name if -status in set(signal.Signals) else -status
        return f"crashed with signal {name} ({signal.strsignal(-status)})."
    return f"ended the process with exit status {status} before it gave a result."
