"""Confirm a suspect by trying small edits to it, the likeliest first."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from itertools import islice
from typing import Any

from kassay.engine.ir import Kernel
from kassay.errors import KernelError
from kassay.locate.candidates import Candidate
from kassay.locate.edits import edits
from kassay.locate.patching import Inapplicable, Patcher
from kassay.locate.probes import Probe, Switchboard
from kassay.locate.reading import ReadingMode
from kassay.results import Edit, SourceLine

_BATCHES = (150, 250, 400, 800)
"""Each is one compilation of each kernel that it touches."""
_AFTER_A_CURE = 0.4
"""The search goes on while the odds are this share of the cure's, since another line may cure it as well."""
_SPELLINGS = 8
_NEW_KERNELS = 5
"""So many edits to the source may need a kernel compiled, which takes as long as fifty other trials."""

Shortfall = Callable[[ReadingMode], float]
"""Runs the op under a mode, and counts the wrong elements."""
_Boards = dict[Kernel, tuple[Kernel, list[Probe]]]


class _Switched(ReadingMode):
    def __init__(self, kernel: Kernel, board: Kernel, number: int) -> None:
        super().__init__()
        self._kernel, self._board, self._chosen = kernel, board, number

    def rewrite_launch(self, kernel: Kernel, arguments: Sequence[Any]) -> tuple[Kernel, Sequence[Any]]:
        whole, numbers = super().rewrite_launch(kernel.whole, arguments)
        if whole is self._kernel:
            return self._board, [*numbers, self._chosen]
        return super().rewrite_launch(kernel, arguments)


class _Rationed(ReadingMode):
    """Refuses to compile once `known` has grown to `most` kernels, and refuses larger blocks than the `originals` have.

    One block that holds everything hides most faults of loops and masks, and cures none.
    """

    def __init__(self, originals: Collection[Kernel], known: set[str], most: float) -> None:
        super().__init__()
        self._originals, self._known, self._most = originals, known, most

    def rewrite_launch(self, kernel: Kernel, arguments: Sequence[Any]) -> tuple[Kernel, Sequence[Any]]:
        before = [each.constants for each in self._originals if each.line == kernel.line]
        sizes = ((name, size) for name, size in kernel.constants.items() if isinstance(size, int) and size > 4)
        grown = before and any(all(size > each.get(name, size) for each in before) for name, size in sizes)
        if grown or (kernel.digest not in self._known and len(self._known) >= self._most):
            raise KernelError.unsupported(kernel.line, "an edit that is not worth trying")
        self._known.add(kernel.digest)
        return super().rewrite_launch(kernel, arguments)


class Repair:
    def __init__(
        self, shortfall: Shortfall, before: float, kernels: Collection[Kernel], patcher: Patcher, seconds: float
    ) -> None:
        """`before` is the shortfall with no edit. The time is the processor's, so that a busy machine finds as much."""
        self._shortfall, self._patcher, self._deadline = shortfall, patcher, time.process_time() + seconds
        self._known: set[str] = set()
        self._kernels = kernels
        self._most = len(kernels) + _NEW_KERNELS
        self._least = before / 4
        self.helped: list[SourceLine] = []
        """Lines where an edit puts most of the wrong elements right, the best first."""

    def search(self, candidates: list[Candidate]) -> list[Candidate]:
        """The best candidate that cures the case on each line that has one, the likeliest first."""
        waiting = sorted(candidates, key=lambda each: -each.odds)
        found: dict[SourceLine, Candidate] = {}
        for size in _BATCHES:
            batch, waiting = waiting[:size], waiting[size:]
            boards: _Boards = {}
            for candidate in batch:
                least = _AFTER_A_CURE * max((each.odds for each in found.values()), default=0.0)
                if time.process_time() > self._deadline or candidate.odds < least:
                    return list(found.values())
                left = math.inf if candidate.line in found else self._try(candidate, batch, boards)
                if not left:
                    found[candidate.line] = candidate
                elif left < self._least < math.inf:
                    self._least, self.helped = left, [candidate.line, *self.helped]
            if found:
                break
        return list(found.values())

    def spell(self, cure: Candidate) -> Edit | None:
        """The edit to the source that does what a candidate does."""
        if cure.probe is None:
            return cure.edit
        for edit in islice(edits(cure.line, cure.probe.change), _SPELLINGS):
            if time.process_time() < self._deadline + 0.7 and not self._edited(edit, math.inf):
                return edit
        return None

    def _try(self, candidate: Candidate, batch: list[Candidate], boards: _Boards) -> float:
        if candidate.edit is not None:
            return self._edited(candidate.edit, self._most)
        assert candidate.kernel is not None and candidate.probe is not None
        if (kernel := candidate.kernel) not in boards:
            probes = [each.probe for each in batch if each.probe is not None and each.kernel is kernel]
            boards[kernel] = Switchboard(kernel, probes).build(), probes
        board, probes = boards[kernel]
        return self._shortfall(_Switched(kernel, board, probes.index(candidate.probe)))

    def _edited(self, edit: Edit, most_kernels: float) -> float:
        try:
            with self._patcher.applied(edit):
                return self._shortfall(_Rationed(self._kernels, self._known, most_kernels))
        except Inapplicable:
            return math.inf
