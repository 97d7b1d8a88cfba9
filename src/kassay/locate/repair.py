"""Confirm a suspect by trying small edits to it, the likeliest first."""

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice
from typing import Any

from kassay.engine.ir import Kernel
from kassay.errors import KernelError
from kassay.locate.candidates import Candidate
from kassay.locate.edits import edits
from kassay.locate.patching import Inapplicable, Patcher
from kassay.locate.reading import ReadingMode
from kassay.locate.switchboard import Switchboard
from kassay.results import Edit, SourceLine

_BATCHES = (150, 250, 400, 800)
"""Each is one compilation of each kernel that it touches."""
_AFTER_A_CURE = 0.4
"""The search goes on while the odds are this share of the cure's, since another line may cure it as well."""
_BLOCK_SIZES = {2**power for power in range(2, 21)}
_SPELLINGS = 8
_NEW_KERNELS = 6
"""So many edits to the source may need a kernel compiled, which takes as long as fifty other trials."""

Shortfall = Callable[[ReadingMode], float]
"""Runs the op under a mode, and counts the wrong elements."""


class _Switched(ReadingMode):
    def __init__(self, boards: Mapping[Kernel, Kernel], number: int) -> None:
        super().__init__()
        self._boards, self._chosen = boards, number

    def rewrite_launch(self, kernel: Kernel, arguments: Sequence[Any]) -> tuple[Kernel, Sequence[Any]]:
        whole, numbers = super().rewrite_launch(kernel.whole, arguments)
        if whole in self._boards:
            return self._boards[whole], [*numbers, self._chosen]
        return super().rewrite_launch(kernel, arguments)


class _Rationed(ReadingMode):
    """Refuses to compile once `known` has grown to `most` kernels, and refuses blocks much unlike the `originals`'.

    One block that holds everything, or a block for each element, hides most faults of loops and masks and cures none.
    """

    def __init__(self, originals: Collection[Kernel], known: set[str], most: float) -> None:
        super().__init__()
        self._originals, self._known, self._most = originals, known, most
        self.refused = False

    def rewrite_launch(self, kernel: Kernel, arguments: Sequence[Any]) -> tuple[Kernel, Sequence[Any]]:
        before = [each.constants for each in self._originals if each.line == kernel.line]
        blocks = [{name: size for name, size in each.items() if size in _BLOCK_SIZES} for each in before]
        is_like = (
            all(size / 2 <= kernel.constants.get(name, size) <= size for name, size in x.items()) for x in blocks
        )
        if (before and not any(is_like)) or (kernel.digest not in self._known and len(self._known) >= self._most):
            self.refused = True  # The user's code may catch the exception.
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
        self._least = before / 8
        self.helped: list[SourceLine] = []
        """Lines where an edit puts most of the wrong elements right, the best first."""

    def search(self, candidates: list[Candidate]) -> list[Candidate]:
        """The best candidate that cures the case on each line that has one, the likeliest first."""
        waiting = sorted(candidates, key=lambda each: -each.odds)
        found: dict[SourceLine, Candidate] = {}
        least = 0.0
        for size in _BATCHES:
            batch, waiting = waiting[:size], waiting[size:]
            boards: dict[Kernel, Kernel] = {}
            for number, candidate in enumerate(batch):
                if time.process_time() > self._deadline or candidate.odds < least:
                    break
                left = math.inf if candidate.line in found else self._try(number, batch, boards)
                if not left:
                    found[candidate.line] = candidate
                    least = least or _AFTER_A_CURE * candidate.odds * (not candidate.may_dodge)
                elif left < self._least < math.inf:
                    self._least, self.helped = left, [candidate.line, *self.helped]
            if least:
                break
        return sorted(found.values(), key=lambda each: each.may_dodge)

    def spell(self, cure: Candidate) -> Edit | None:
        """The edit to the source that does what a candidate does."""
        if not cure.probes:
            return cure.edit
        for edit in islice(edits(cure.line, cure.probes[0][1].change), _SPELLINGS):
            if time.process_time() < self._deadline + 0.7 and not self._edited(edit, math.inf):
                return edit
        return None

    def _try(self, number: int, batch: list[Candidate], boards: dict[Kernel, Kernel]) -> float:
        candidate = batch[number]
        if candidate.edit is not None:
            return self._edited(candidate.edit, self._most)
        kernels = {kernel for kernel, _ in candidate.probes}
        for kernel in kernels - boards.keys():
            probes = [(n, probe) for n, each in enumerate(batch) for owner, probe in each.probes if owner is kernel]
            boards[kernel] = Switchboard(kernel, probes).build()
        return self._shortfall(_Switched({kernel: boards[kernel] for kernel in kernels}, number))

    def _edited(self, edit: Edit, most_kernels: float) -> float:
        try:
            with self._patcher.applied(edit):
                left = self._shortfall(mode := _Rationed(self._kernels, self._known, most_kernels))
                return math.inf if mode.refused else left
        except Inapplicable:
            return math.inf
