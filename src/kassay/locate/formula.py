"""Name the line of a fault that float64 does not cure: a wrong formula, address, mask or bound."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from kassay.errors import CaseFailed
from kassay.locate import source
from kassay.locate.equivalence import Nudge, Observation
from kassay.locate.fingerprints import FingerprintMode, Pool
from kassay.locate.flow import WRONG, Flow, follow
from kassay.locate.gaps import Goal
from kassay.locate.patching import Patcher
from kassay.locate.ranking import Scores, depths, is_strange, rank_accesses, rank_values
from kassay.locate.reading import ReadingMode
from kassay.locate.recording import RecordingMode
from kassay.locate.repair import Repair, host_candidates, kernel_candidates
from kassay.locate.sides import Sides
from kassay.locate.tape import MOST_BYTES, Site, Tape
from kassay.results import Edit, SourceLine

_ENTROPY = Nudge(draw=1, inputs=2.0**-12)
"""Gives 16-bit inputs all the digits of a float64, so that their sums and products do not match by chance."""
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


def locate_formula(sides: Sides, search: Search) -> Location | None:
    """None if the op gives the golden's results in float64."""
    for nudge in (_ENTROPY, Nudge()):
        prints = FingerprintMode()
        golden = sides.golden(nudge, prints)
        tape, seen = record(sides, nudge)
        goal = Goal(golden.values, None if isinstance(seen, CaseFailed) else seen.values)
        if isinstance(seen, CaseFailed) or not goal.is_met(seen.values):
            break
    else:
        return None
    remarks: dict[SourceLine, str] = {}
    if isinstance(seen, CaseFailed):
        scores = rank_accesses(tape, seen.finding.suspects)
    elif tape.is_full or prints.size > MOST_BYTES:
        return Location(words=f"No line is named: this case has over {MOST_BYTES >> 20} MiB of values to record.")
    else:
        pool = Pool(prints.prints, prints.numbers | tape.numbers)
        flow = follow(tape, goal.misses(seen.values), pool)
        scores, remarks = rank_values(tape, flow), dict(_remarks(flow, pool))
        if any(
            not np.isfinite(seen.values[name][wrong]).all()
            for name, wrong in goal.misses(seen.values).items()
            if name in seen.values and seen.values[name].shape == wrong.shape
        ):
            remarks |= first_non_finite(flow, scores)

    def cures(mode: ReadingMode) -> bool:
        with suppress(CaseFailed):
            return goal.is_met(sides.custom_op(nudge, mode).values)
        return False

    candidates = list(kernel_candidates(tape, scores, prints.numbers))
    candidates += host_candidates(tape, scores, prints.numbers) if search.on_host else ()
    repair = Repair(cures, search.patcher, search.seconds)
    found = repair.search(candidates)
    edit = repair.spell(found[0]) if found else None
    cured = tuple(edit.line if edit and each is found[0] else each.line for each in found)
    starts = {source.start_of(line) for line in cured}
    others = (line for line in scores.lines() if source.start_of(line) not in starts)
    return Location(ranked=(*cured, *others), cured=cured, remarks=remarks, edit=edit)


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
    *_, end = evidence
    first = min(strange, key=lambda site: (depth[site], evidence[site].agreed / evidence[site].live), default=end)
    matching = [site for site in _computed_before(first, flow) if evidence[site].matched and site.stack]
    had = [evidence[site].prints.most_common(1)[0][0] for site in matching]
    for site, known in list(zip(matching, had, strict=True))[:2]:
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
