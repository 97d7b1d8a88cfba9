"""Name the line of a fault that float64 does not cure: a wrong formula, address, mask or bound."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from torch.nn.attention import SDPBackend, sdpa_kernel

from kassay.errors import CaseFailed
from kassay.locate.candidates import kernel_candidates, source_candidates
from kassay.locate.equivalence import Nudge, Observation
from kassay.locate.fingerprints import FingerprintMode, Pool
from kassay.locate.flow import WRONG, Flow, follow
from kassay.locate.gaps import Goal
from kassay.locate.patching import Patcher
from kassay.locate.ranking import (
    depths,
    is_off_by_a_factor,
    is_strange,
    rank_accesses,
    rank_constants,
    rank_loose_ends,
    rank_values,
)
from kassay.locate.reading import ReadingMode
from kassay.locate.recording import RecordingMode
from kassay.locate.repair import Repair
from kassay.locate.scores import Scores
from kassay.locate.sides import Sides
from kassay.locate.tape import MOST_BYTES, Site, Tape
from kassay.results import Edit, SourceLine

_ENTROPY = Nudge(draw=1, inputs=2.0**-12)
"""Gives 16-bit inputs all the digits of a float64, so that their sums and products do not match by chance."""
_LAUNCH_SECONDS = 0.5
"""An edited kernel may never end."""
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


@dataclass(frozen=True, kw_only=True)
class Search:
    """How hard to look for an edit."""

    seconds: float
    on_host: bool
    """Whether host code may be edited too. What it does then may stay behind in the process."""
    patcher: Patcher


def locate_formula(sides: Sides, search: Search, named: Collection[SourceLine]) -> Location | None:
    """None if the op gives the golden's results in float64. `named` are the lines that the finding has already."""
    for nudge in (_ENTROPY, Nudge()):
        with sdpa_kernel(SDPBackend.MATH):  # The fused forms hide their scores and weights.
            golden = sides.golden(nudge, prints := FingerprintMode())
        tape, seen = record(sides, nudge)
        goal = Goal(golden.values, None if isinstance(seen, CaseFailed) else seen.values)
        before = (
            math.inf if isinstance(seen, CaseFailed) else goal.shortfall(seen.values, seen.scratch | golden.scratch)
        )
        if before:
            break
    else:
        return None
    scores, remarks = Scores(tape), dict[SourceLine, str]()
    if isinstance(seen, CaseFailed):
        rank_accesses(scores, seen.finding.suspects)
    elif tape.is_full or prints.size > MOST_BYTES:
        return Location(words=f"No line is named: this case has over {MOST_BYTES >> 20} MiB of values to record.")
    else:
        pool, misses = Pool(prints.prints, prints.numbers, tape.numbers), goal.misses(seen.values)
        flow = follow(tape, misses, pool)
        rank_values(scores, flow)
        rank_constants(scores, pool)
        remarks |= _remarks(flow, pool)
        if any(not np.isfinite(seen.values[name][wrong]).all() for name, wrong in misses.items()):
            remarks |= first_non_finite(flow, scores)
        if not any(wrong.any() for wrong in misses.values()):
            rank_accesses(scores, named)
    remarks = rank_loose_ends(scores) | remarks

    limited = replace(sides, launch_seconds=_LAUNCH_SECONDS)

    def shortfall(mode: ReadingMode) -> float:
        with suppress(CaseFailed):
            tried = limited.custom_op(nudge, mode)
            return goal.shortfall(tried.values, tried.scratch | golden.scratch)
        return math.inf

    candidates = [
        *kernel_candidates(scores, prints.numbers),
        *source_candidates(scores, prints.numbers, search.on_host),
    ]
    repair = Repair(shortfall, before, tape.launches, search.patcher, search.seconds)
    found = repair.search(candidates)
    edit = repair.spell(found[0]) if found else None
    cured = tuple(edit.line if edit and each is found[0] else each.line for each in found)
    ranked = tuple(dict.fromkeys((*cured, *repair.helped[:1], *scores.lines())))
    remarks = {line: text for line, text in remarks.items() if line in ranked[:3] or "never" not in text}
    return Location(ranked=ranked, cured=cured, remarks=remarks, edit=edit)


def locate_makers(sides: Sides, message: str) -> tuple[SourceLine, ...]:
    """The host lines that made the result whose name starts a message, the latest first."""
    tape, _ = record(sides, Nudge())
    storages = {cells.storage for name, cells in tape.results.items() if message.lower().startswith(f"{name} is")}
    lines: list[SourceLine] = []
    for step in reversed(tape.steps):
        if step.rule == "write" and step.site.op is None and step.detail.storage in storages:
            lines += step.site.stack[:1]
            operands = (each for made in filter(None, step.inputs) for each in made.inputs)
            storages.update(each.detail.storage for each in operands if each is not None)
    return tuple(dict.fromkeys(lines))


def record(
    sides: Sides, nudge: Nudge, kind: type[RecordingMode] = RecordingMode
) -> tuple[Tape, Observation | CaseFailed]:
    """If a whole run is too much to hold, a sample of its programs is recorded."""
    for every in _SAMPLINGS:
        mode = kind(every)
        try:
            seen = sides.custom_op(nudge, mode)
        except CaseFailed as failure:
            return mode.tape, failure
        if not (mode.tape.is_full and mode.tape.launches):
            break
    return mode.tape, seen


def first_non_finite(flow: Flow, scores: Scores) -> dict[SourceLine, str]:
    remarks: dict[SourceLine, str] = {}
    for step, words in ((flow.overflow, "the first overflow"), (flow.invalid, "the first NaN")):
        if step is not None and step.site.stack:
            remarks.setdefault(step.site.stack[0], words)
            scores.blame(step.site, 1.3, 1.1)
    return remarks


def _remarks(flow: Flow, pool: Pool) -> Iterator[tuple[SourceLine, str]]:
    evidence, depth = flow.evidence, depths(flow.evidence)
    strange = [site for site, seen in evidence.items() if is_strange(site, seen) and site.stack]
    scaled = [site for site, seen in evidence.items() if is_off_by_a_factor(seen) and site.stack]
    *_, end = evidence
    first = min(
        strange or scaled, key=lambda site: (depth[site], evidence[site].agreed / evidence[site].live), default=end
    )
    matching = [site for site in _computed_before(first, flow) if evidence[site].matched and site.stack]
    differing = {site.stack[0] for site in (*strange, *scaled)}
    had = [evidence[site].prints.most_common(1)[0][0] for site in matching]
    for site, known in list(zip(matching, had, strict=True))[:2]:
        if site.stack[0] not in differing:
            yield site.stack[0], "matches the golden" + _at(known.line, site.stack[0])
    for site in flow.unwritten:
        yield from ((line, "leaves part of the result unwritten") for line in site.stack[:1])
    if first is not end:
        lost = [each for each in pool.prints if each.line and not each.found]
        after = (each for each in lost if not set(had).isdisjoint(each.parents))
        counterpart = next(after, None) or next(iter(lost), None)
        seen = evidence[first]
        share = f", in {seen.strange:,} of {seen.live:,} elements" if seen.matched > seen.live // 20 else ""
        yield (
            first.stack[0],
            f"first value that differs{share}" + _at(counterpart.line if counterpart else None, first.stack[0]),
        )


def _computed_before(site: Site, flow: Flow) -> list[Site]:
    """The nearest sites that computed what a site took."""
    reached = [site]
    for each in reached:
        if each is site or not (each.computes and flow.evidence[each].matched):
            reached += [x for x in flow.evidence if x in flow.evidence[each].sources and x not in reached]
    return [each for each in reached[1:] if each.computes and flow.evidence[each].marks & WRONG]


def _at(golden: SourceLine | None, ours: SourceLine) -> str:
    if golden is None:
        return ""
    return f" (golden: line {golden.line})" if golden.file == ours.file else f" (golden: {golden})"
