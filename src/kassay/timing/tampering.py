"""Notice an op that replaces a timer, or that leaves its work to another thread."""

import inspect
import sys
import threading
import time
from contextlib import suppress
from time import clock_gettime_ns

from kassay.devices.clock import Clock
from kassay.results import Finding, Verdict

_TIMERS = ("time", "time_ns", "monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns")
_OUR_MODULES = ("kassay.timing.", "kassay.devices.")
_TIDYING_US, _SHARE = 100.0, 0.25
"""A thread that was waited for still needs a moment to go back to sleep."""


class Timers:
    """Python's timers, the device's and kassay's own timing code, as they are when this is made."""

    def __init__(self, clock: Clock) -> None:
        places: list[tuple[object, str]] = [*((time, name) for name in _TIMERS), *clock.parts()]
        for module in [module for name, module in sys.modules.items() if name.startswith(_OUR_MODULES)]:
            classes = [each for each in vars(module).values() if getattr(each, "__module__", "") == module.__name__]
            for owner in (module, *filter(inspect.isclass, classes)):
                places += [(owner, name) for name, value in vars(owner).items() if inspect.isroutine(value)]
        self._originals = [(owner, name, inspect.getattr_static(owner, name, None)) for owner, name in places]

    def findings(self) -> list[Finding]:
        replaced = [
            f"{getattr(owner, '__name__', owner)}.{name}"
            for owner, name, original in self._originals
            if (vars(owner).get(name) or inspect.getattr_static(owner, name, None)) is not original
        ]
        message = f"The file's code replaces {', '.join(replaced)}, so no time that is taken beside it can be trusted."
        return [Finding(kind="patched-timer", verdict=Verdict.WRONG, message=message)] if replaced else []


class Threads:
    """The user's threads round one call."""

    def __init__(self) -> None:
        self._before = _users_threads()

    def note_return(self) -> None:
        self._at_return = {thread: _processor_us(thread) for thread in _users_threads()}

    def were_at_work(self, call_us: float) -> bool:
        """Whether the call left a new thread running, or an old one has been busy since it returned."""
        if self._at_return.keys() - self._before:
            return True
        busy = sum(max(_processor_us(thread) - then, 0.0) for thread, then in self._at_return.items())
        return busy > _TIDYING_US + _SHARE * call_us


def _users_threads() -> set[threading.Thread]:
    others = (thread for thread in threading.enumerate() if thread is not threading.current_thread())
    return {thread for thread in others if not thread.name.startswith("kassay-")}


def _processor_us(thread: threading.Thread) -> float:
    if sys.platform == "linux" and thread.native_id is not None:
        with suppress(OSError):  # This is what pthread_getcpuclockid gives, but that may crash if the thread has ended.
            return clock_gettime_ns(~thread.native_id << 3 | 6) / 1000
    return 0.0
