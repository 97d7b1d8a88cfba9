"""Run another program under a time limit, and keep what it prints."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

_SHOWN_LINES = 8


def run_logged(command: Sequence[object], log: Path, seconds: float, environment: Mapping[str, str]) -> str:
    """What went wrong, as the end of a sentence, or nothing. It runs in the log's folder."""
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
            status = process.wait(seconds)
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
