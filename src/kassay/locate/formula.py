"""Name the line of a fault that float64 does not cure: a wrong formula, address, mask or bound."""

import math
from collections.abc import Callable, Collection, Mapping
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
from kassay.locate.oddities import rank_source
from kassay.locate.op_errors import op_errors
from kassay.locate.patching import Patcher
from kassay.locate.ranking import (
    rank_accesses,
    rank_constants,
    rank_loads,
    rank_masks,
    rank_values,
)
from kassay.locate.reading import ReadingMode
from kassay.locate.recording import RecordingMode
from kassay.locate.remarks import first_non_finite, remarks_on
from kassay.locate.repair import Repair
from kassay.locate.scores import Scores
from kassay.locate.sides import Sides
from kassay.locate.tape import MOST_BYTES, Tape
from kassay.results import Edit, OpError, SourceLine

NUDGES = (Nudge(draw=1, inputs=2.0**-12), Nudge())
"""The first gives 16-bit inputs all the digits of a float64, so that their sums and products do not match by chance."""
_LAUNCH_SECONDS = 0.5
"""An edited kernel may never end."""
_FAR_FETCHED = 0.1
"""A cure with lower odds more likely dodges the fault, if it spoils a maximum or has no spelling in the source."""
_SAMPLINGS = (1, 7, 61)


@dataclass(frozen=True, kw_only=True)
class Location:
    ranked: tuple[SourceLine, ...] = ()
    cured: tuple[SourceLine, ...] = ()
    """Those of them where a small edit cures the case."""
    remarks: Mapping[SourceLine, str] = field(default_factory=dict)
    edit: Edit | None = None
    words: str = ""
    """What to add to the finding's message."""
    op_errors: tuple[OpError, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Search:
    """How hard to look for an edit."""

    seconds: float
    on_host: bool
    """Whether host code may be edited too. What it does then may stay behind in the process."""
    patcher: Patcher


def locate_formula(
    sides: Sides, references: Callable[[Nudge], Reference], search: Search, named: Collection[SourceLine]
) -> Location | None:
    """None if the op gives the golden's results in float64. `named` are the lines that the finding has already."""
    for nudge in NUDGES:
        golden, (tape, seen) = references(nudge), record(sides, nudge)
        goal = Goal(golden.results, None if isinstance(seen, CaseFailed) else seen.values)
        before = (
            math.inf if isinstance(seen, CaseFailed) else goal.shortfall(seen.values, seen.scratch | golden.scratch)
        )
        if before:
            break
    else:
        return None

    def matter(sizes: Any) -> bool:
        """Whether the golden's result moves with the inputs of these magnitudes."""
        other = sides.with_inputs(nudge, lambda x: np.where(among(np.abs(x), sizes), x * 1.25, x))
        with suppress(CaseFailed):
            return golden.is_golden and bool(goal.shortfall((moved := other.golden(Nudge())).values, moved.scratch))
        return False

    scores, remarks = Scores(tape), dict[SourceLine, str]()
    by_op: tuple[OpError, ...] = ()
    if isinstance(seen, CaseFailed):
        rank_accesses(scores, seen.finding.suspects)
    elif tape.is_full or not golden.is_whole:
        return Location(words=f"No line is named: this case has over {MOST_BYTES >> 20} MiB of values to record.")
    else:
        pool, misses = Pool(golden, tape.numbers), goal.misses(seen.values)
        flow = follow(tape, misses, pool)
        rank_values(scores, flow)
        rank_constants(scores, pool)
        if any(each.line is not None for each in pool.prints):  # NumPy hides what it computes on the way.
            remarks |= remarks_on(flow, pool)
            by_op = op_errors(flow) if any(wrong.any() for wrong in misses.values()) else ()
        if any(not np.isfinite(seen.values[name][wrong]).all() for name, wrong in misses.items()):
            remarks |= first_non_finite(flow, scores)
        if tape.every == 1:  # In a sample, much is missing that the op did.
            remarks |= rank_loads(scores, flow, pool, matter) or rank_masks(scores, flow, pool)
        if not any(wrong.any() for wrong in misses.values()):
            rank_accesses(scores, named)
    oddities = rank_source(scores)

    limited = replace(sides, launch_seconds=_LAUNCH_SECONDS)

    def shortfall(mode: ReadingMode) -> float:
        with suppress(KassayError):
            tried = limited.custom_op(nudge, mode)
            return goal.shortfall(tried.values, tried.scratch | golden.scratch)
        return math.inf

    candidates = [
        *kernel_candidates(scores, golden.numbers),
        *source_candidates(scores, golden.numbers, search.on_host),
    ]
    repair = Repair(shortfall, before, tape.launches, search.patcher, search.seconds)
    found = [each for each in repair.search(candidates) if each.odds > _FAR_FETCHED or not each.may_dodge]
    edit = repair.spell(found[0]) if found else None
    found = found if edit else [each for each in found if each.odds > _FAR_FETCHED]
    cured = tuple(edit.line if edit and each is found[0] else each.line for each in found)
    lines = list(scores.lines())
    ranked = tuple(dict.fromkeys((*cured, *lines[:2], *repair.helped[:1], *lines)))
    remarks = {line: text for line, text in remarks.items() if not (line in cured[:1] and text.startswith("matches"))}
    remarks |= {line: text for line, text in oddities.items() if line in ranked[:3]}
    return Location(ranked=ranked, cured=cured, remarks=remarks, edit=edit, op_errors=by_op)


def locate_makers(sides: Sides, message: str) -> tuple[SourceLine, ...]:
    """The host lines that made the result whose name starts a message, the latest first."""
    tape, _ = record(sides, Nudge())
    storages = {
        cells.storage for name, cells in tape.results.items() if message.lower().startswith(f"{name.lower()} is")
    }
    lines: list[SourceLine] = []
    for step in reversed(tape.steps):
        if step.rule == "write" and step.site.op is None and step.detail.storage in storages:
            lines += step.site.stack[:1]
            operands = (each for made in filter(None, step.inputs) for each in made.inputs)
            storages.update(each.detail.storage for each in operands if each is not None)
    return tuple(dict.fromkeys(lines))


def record(
    sides: Sides, nudge: Nudge, kind: Callable[[], Any] = RecordingMode
) -> tuple[Tape, Observation | CaseFailed]:
    """If a whole run is too much to hold, a sample of its programs is recorded."""
    for every in _SAMPLINGS:
        mode = kind()
        mode.tape.every = every
        try:
            seen = sides.custom_op(nudge, mode)
        except CaseFailed as failure:
            return mode.tape, failure
        if not (mode.tape.is_full and mode.tape.launches):
            break
    return mode.tape, seen
