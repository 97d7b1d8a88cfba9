"""The order that locks, flags and counters put between programs."""

import ctypes
from collections import defaultdict

from kassay.engine.abi import Worker
from kassay.engine.ir import Op


class Signals:
    """Vector clocks, as sets of segments held in the bits of integers. Segment n below `programs` starts program n."""

    def __init__(self, first_segment: int, programs: int) -> None:
        self._first, self._programs = first_segment, programs
        self._later_segments: list[int] = []
        self._released: dict[int, int] = defaultdict(int)
        self._known: dict[int, tuple[int, int, bytes]] = {}
        self._latest: tuple[int, Op] | None = None

    @property
    def segments(self) -> int:
        return self._programs + len(self._later_segments)

    def program_of(self, segment: int) -> int:
        number = segment - self._first
        return number if number < self._programs else self._later_segments[number - self._programs]

    def meet(self, worker: Worker, op: Op, address: int, *, acquires: bool) -> None:
        thread = ctypes.addressof(worker)
        program, known, _ = self._known.get(thread, (None, 0, b""))
        known = known if program == worker.program else 0
        if acquires:
            known |= self._released[address]
        if op.name != "tt.load":
            known |= 1 << (worker.segment - self._first)
            # A segment for each element of a tile would be too many. Releasing a little more can only hide a race.
            if not op.operands[0].type.shape or self._latest != (worker.program, op):
                worker.segment = self._first + self.segments
                self._later_segments.append(worker.program)
            self._released[address] |= known
        self._latest = (worker.program, op)
        bits = known.to_bytes(known.bit_length() // 8 + 1, "little")
        self._known[thread] = (worker.program, known, bits)
        worker.known, worker.known_count = ctypes.cast(ctypes.c_char_p(bits), ctypes.c_void_p).value, known.bit_length()
