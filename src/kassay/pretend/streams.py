"""Streams and events. All work is done when its call returns, so there is never anything to wait for.

Waits are still followed, so that work which was never waited for can be told: an observer calls `note_work`.
"""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import Self

import torch

from kassay.pretend.patches import Patch, StandInClass, ignore, replacing
from kassay.pretend.state import CUDA

_identifiers = itertools.count()
_ISSUED: Counter[int] = Counter()
"""How much work each stream has been given. The others of its type say how much of that has been waited for."""
_AWAITED_BY_HOST: Counter[int] = Counter()


class Event(metaclass=StandInClass):
    """Its times are the host's clock."""

    device = CUDA
    cuda_event = 0

    def __init__(self, *args: object, **kwargs: object) -> None:
        self._recorded_at: float | None = None
        self.after: Counter[int] = Counter()

    def record(self, stream: "Stream | None" = None) -> None:
        self._recorded_at = time.perf_counter()
        self.after = _after(stream or _current.stream).copy()

    def elapsed_time(self, end_event: "Event") -> float:
        if self._recorded_at is None or end_event._recorded_at is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return (end_event._recorded_at - self._recorded_at) * 1000

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        _merge(_AWAITED_BY_HOST, self)

    def wait(self, stream: "Stream | None" = None) -> None:
        _merge(_after(stream or _current.stream), self)


class Stream(metaclass=StandInClass):
    device = CUDA
    device_index = 0
    device_type = 1

    def __init__(self, device: object = None, priority: int = 0, **kwargs: object) -> None:
        self.priority = priority
        self.stream_id = self.cuda_stream = self.native_handle = next(_identifiers)
        self._outer: list[Stream] = []
        self.after: Counter[int] = Counter()

    def __enter__(self) -> Self:
        self._outer.append(_current.stream)
        _set_stream(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _set_stream(self._outer.pop())

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -5

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return torch.cuda.is_current_stream_capturing()

    def synchronize(self) -> None:
        _merge(_AWAITED_BY_HOST, self)

    def wait_event(self, event: Event) -> None:
        _merge(self.after, event)

    def wait_stream(self, stream: "Stream") -> None:
        _merge(self.after, stream)


class _AnyDeviceEvent(Event):
    """`torch.Event`, which has another original to go back to."""


class _AnyDeviceStream(Stream):
    """`torch.Stream`, likewise."""


_DEFAULT: Stream = type.__call__(Stream)


class _Current(threading.local):
    stream = _DEFAULT


_current = _Current()


def _set_stream(stream: Stream | None) -> None:
    _current.stream = stream or _current.stream


def _after(marker: object) -> Counter[int]:
    """The work that a stream or an event comes after. One from before the pretence has none."""
    return marker.after if hasattr(marker, "after") else Counter()


def _merge(awaited: Counter[int], marker: object) -> None:
    awaited |= _after(marker)


def note_work() -> None:
    if not torch.cuda.is_current_stream_capturing():
        stream = _current.stream
        _ISSUED[stream.stream_id] += 1
        _after(stream)[stream.stream_id] = _ISSUED[stream.stream_id]


def wait_for_stream() -> None:
    """As a copy to the host does."""
    _merge(_AWAITED_BY_HOST, _current.stream)


def wait_for_device(device: object = None) -> None:
    _AWAITED_BY_HOST.update(_ISSUED - _AWAITED_BY_HOST)


def has_stray_work() -> bool:
    """Whether the current stream's next work could start before some that was noted has ended."""
    return bool(_ISSUED - (_AWAITED_BY_HOST | _after(_current.stream)))


def patches() -> Iterator[Patch]:
    yield from replacing(
        torch.cuda,
        {
            "Event": Event,
            "Stream": Stream,
            "current_stream": lambda device=None: _current.stream,
            "default_stream": lambda device=None: _DEFAULT,
            "set_stream": _set_stream,
            "synchronize": wait_for_device,
        },
    )
    yield Patch(torch.Tensor, "record_stream", ignore)
    for name, stand_in in (("Event", _AnyDeviceEvent), ("Stream", _AnyDeviceStream)):
        stand_in.original = getattr(torch, name)
        yield Patch(torch, name, stand_in)
