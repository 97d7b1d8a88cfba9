"""Show, on standard error, that long work is going on."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

_LOG_SECONDS = 20


@contextmanager
def showing_progress(console: Console) -> Iterator[Callable[[str], object]]:
    """A spinner on a terminal; elsewhere, as in a CI log, a line now and then."""
    if console.is_terminal:
        with console.status("") as status:
            yield lambda activity: status.update(Text(activity))
        return
    activities, done, started = [""], threading.Event(), time.monotonic()

    def report() -> None:
        while not done.wait(_LOG_SECONDS):
            console.out(f"[{time.monotonic() - started:.0f} s] {activities[-1]}", highlight=False)

    threading.Thread(target=report, daemon=True).start()
    try:
        yield activities.append
    finally:
        done.set()
