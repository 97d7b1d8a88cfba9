"""Run another program under a time limit, and keep what it prints."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

_SHOWN_LINES = 8
_WATCH_SECONDS = 0.005


def open_files(pid: int) -> Iterator[str]:
    """Of a process and its descendants, just now."""
    for link in _listed(Path(f"/proc/{pid}/fd")):
        with contextlib.suppress(OSError):
            yield os.readlink(link)
    for thread in _listed(Path(f"/proc/{pid}/task")):
        with contextlib.suppress(OSError):
            for child in (thread / "children").read_text().split():
                yield from open_files(int(child))


def _listed(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def run_logged(
    command: Sequence[object],
    log: Path,
    seconds: float,
    environment: Mapping[str, str],
    watch: Callable[[int], bool] | None = None,
) -> str:
    """What went wrong, as the end of a sentence, or nothing. It runs in the log's folder.

    `watch` is given the process's id again and again, until it returns true.
    """
    deadline = time.monotonic() + seconds
    with log.open("wb") as output:
        try:
            process = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=log.parent,
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            return f"cannot be started: {error.strerror}."
        try:
            while watch and process.poll() is None and time.monotonic() < deadline and not watch(process.pid):
                time.sleep(_WATCH_SECONDS)
            status = process.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            status = None
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
    if status == 0:
        return ""
    if status is None:
        ending = f"timed out after {seconds:g} s."
    else:
        ending = f"crashed ({signal.strsignal(-status)})." if status < 0 else f"exited with status {status}."
    lines = log.read_text("utf-8", "replace").strip().splitlines()[-_SHOWN_LINES:]
    return ending + "".join(f"\n  {line[:300]}" for line in lines)
