"""Name the line of a fault that float64 does not cure: a wrong formula, address, mask or bound."""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kassay.errors import CaseFailed, KassayError
from kassay.locate.candidates import kernel_candidates, source_candidates
from kassay.locate.equivalence import Nudge, Observation
from kassay.locate.fingerprints import Pool, Reference, among
from kassay.locate.flow import follow
from kassay.locate.gaps import Goal
from kassay.locate.location import Location, Search
from kassay.locate.oddities import rank_source
from kassay.locate.op_errors import op_errors
from kassay.locate.ranking import (
    rank_accesses,
    rank_constants,
    rank_loads,
    rank_masks,
    rank_values,
)
from kassay.locate.reading import ReadingMode
from kassay.locate.remarks import first_non_finite, remarks_on
from kassay.locate.repair import Repair
from kassay.locate.sampling import record
from kassay.locate.scores import Scores
from kassay.locate.sides import Sides
from kassay.locate.tape import MOST_BYTES
from kassay.results import Edit, OpError, SourceLine

NUDGES = (Nudge(draw=1, inputs=2.0**-12), Nudge())
"""The first gives 16-bit inputs all the digits of a float64, so that their sums and products do not match by chance."""
_LAUNCH_SECONDS = 0.5
"""An edited kernel may never end."""
_FAR_FETCHED = 0.1
"""A cure with lower odds more likely dodges the fault, if it spoils a maximum or has no spelling in the source."""


def locate_formula(
    sides: Sides, references: Callable[[Nudge], Reference], search: Search, named: Collection[SourceLine]
) -> Location | None:
    """None if the op gives the golden's results in float64. `named` are the lines that the finding has already."""
    failures = (_Failure(sides, nudge, references(nudge)) for nudge in NUDGES)
    if (failure := next((each for each in failures if each.shortfall), None)) is None:
        return None
    scores, evidence = Scores(failure.tape), _Evidence()
    if isinstance(failure.seen, CaseFailed):
        rank_accesses(scores, failure.seen.finding.suspects)
    elif failure.tape.is_full or not failure.golden.is_whole:
        return Location(words=f"No line is named: this case has over {MOST_BYTES >> 20} MiB of values to record.")
    else:
        evidence = _rank(scores, failure, failure.seen, named)
    oddities = rank_source(scores)
    cured, edit, helped = _cure(scores, failure, search)
    lines = list(scores.lines())
    ranked = tuple(dict.fromkeys((*cured, *lines[:2], *helped[:1], *lines)))
    remarks = {line: text for line, text in evidence.matches.items() if line not in cured[:1]} | evidence.faults
    remarks |= {line: text for line, text in oddities.items() if line in ranked[:3]}
    return Location(ranked=ranked, cured=cured, remarks=remarks, edit=edit, op_errors=evidence.op_errors)


class _Failure:
    """One recorded run of the op, beside the golden's."""

    def __init__(self, sides: Sides, nudge: Nudge, golden: Reference) -> None:
        self.sides, self.nudge, self.golden = sides, nudge, golden
        self.tape, self.seen = record(sides, nudge)
        self.goal = Goal(golden.results, None if isinstance(self.seen, CaseFailed) else self.seen.values)
        self.shortfall = math.inf if isinstance(self.seen, CaseFailed) else self._shortfall_of(self.seen)

    def shortfall_under(self, mode: ReadingMode) -> float:
        with suppress(KassayError):
            return self._shortfall_of(replace(self.sides, launch_seconds=_LAUNCH_SECONDS).custom_op(self.nudge, mode))
        return math.inf

    def matter(self, sizes: Any) -> bool:
        """Whether the golden's result moves with the inputs of these magnitudes."""
        other = self.sides.with_inputs(self.nudge, lambda x: np.where(among(np.abs(x), sizes), x * 1.25, x))
        with suppress(CaseFailed):
            return self.golden.is_golden and bool(self._shortfall_of(other.golden(Nudge())))
        return False

    def _shortfall_of(self, seen: Observation) -> float:
        return self.goal.shortfall(seen.values, seen.scratch | self.golden.scratch)


@dataclass
class _Evidence:
    matches: dict[SourceLine, str] = field(default_factory=dict)
    faults: dict[SourceLine, str] = field(default_factory=dict)
    op_errors: tuple[OpError, ...] = ()


def _rank(scores: Scores, failure: _Failure, seen: Observation, named: Collection[SourceLine]) -> _Evidence:
    pool, misses = Pool(failure.golden, failure.tape.numbers), failure.goal.misses(seen.values)
    flow, evidence = follow(failure.tape, misses, pool), _Evidence()
    has_wrong_values = any(wrong.any() for wrong in misses.values())
    rank_values(scores, flow)
    rank_constants(scores, pool)
    if not all(each.is_input for each in pool.prints):  # NumPy hides what it computes on the way.
        remarks = remarks_on(flow, pool)
        evidence = _Evidence(remarks.matches, remarks.unwritten | remarks.first)
        evidence.op_errors = op_errors(flow) if has_wrong_values else ()
    if any(not np.isfinite(seen.values[name][wrong]).all() for name, wrong in misses.items()):
        evidence.faults |= first_non_finite(flow, scores)
    if failure.tape.every == 1:  # In a sample, much is missing that the op did.
        evidence.faults |= rank_loads(scores, flow, pool, failure.matter) or rank_masks(scores, flow, pool)
    if not has_wrong_values:
        rank_accesses(scores, named)
    return evidence


def _cure(
    scores: Scores, failure: _Failure, search: Search
) -> tuple[tuple[SourceLine, ...], Edit | None, Sequence[SourceLine]]:
    """The lines where an edit cures the case, the likeliest such edit, and the lines where one only helps."""
    numbers = failure.golden.numbers
    candidates = [*kernel_candidates(scores, numbers), *source_candidates(scores, numbers, search.on_host)]
    repair = Repair(failure.shortfall_under, failure.shortfall, failure.tape.launches, search.patcher, search.seconds)
    found = [each for each in repair.search(candidates) if each.odds > _FAR_FETCHED or not each.may_dodge]
    edit = repair.spell(found[0]) if found else None
    found = found if edit else [each for each in found if each.odds > _FAR_FETCHED]
    return tuple(edit.line if edit and each is found[0] else each.line for each in found), edit, repair.helped
