"""What a worker of `bench` does with an operator file, besides checking it."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TypeVar

from kassay.devices.base import Device
from kassay.errors import CaseFailed
from kassay.judge.cases import Outcome
from kassay.results import Finding
from kassay.seats import Seat
from kassay.timing.counting import count
from kassay.timing.figures import Counts, Side
from kassay.timing.protocol import Batch, Closing, Setup, TimingOptions
from kassay.timing.rounds import forward_only, timing
from kassay.timing.tampering import Timers
from kassay.workflows.check import service as file_service
from kassay.workflows.check.options import Request

T = TypeVar("T")

preload = file_service.preload


class Service(file_service.Service):
    """A failure of the user's code comes back as a `Finding`, and ends the case."""

    def start_timing(self, index: int, checked: Outcome, options: TimingOptions) -> Setup | Finding:
        request, self._for_case = Request(index=index), ExitStack()
        self._choose_threads(request)

        def start() -> Setup:
            case = timing(self._examiner.trial(request), checked, options, self._clock, self._timers)
            self._case = self._for_case.enter_context(case)
            return self._case.setup

        return self._attempt(start)

    def time_rounds(self, orders: Sequence[Sequence[Side]], profile: bool) -> Batch | Finding:
        return self._attempt(lambda: self._case.rounds(orders, profile))

    def finish_timing(self) -> Closing | Finding:
        def finish() -> Closing:
            with self._for_case:
                return self._case.closing()

        return self._attempt(finish)

    def count(self, index: int) -> Counts | Finding:
        return self._attempt(lambda: count(forward_only(self._examiner.trial(Request(index=index)))))

    def _attempt(self, step: Callable[[], T]) -> T | Finding:
        try:
            return step()
        except CaseFailed as failure:
            self._for_case.__exit__(CaseFailed, failure, failure.__traceback__)
            return failure.finding

    def _open_device(self, seat: Seat) -> Device:
        device = super()._open_device(seat)
        self._clock, self._for_case = device.clock(), ExitStack()
        self._timers = Timers(self._clock)
        return device
