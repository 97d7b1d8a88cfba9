"""What to write beside the source: the last values that match, the first that does not, the first NaN."""

from dataclasses import dataclass, field

from kassay.locate.fingerprints import Pool
from kassay.locate.flow import Flow
from kassay.locate.ranking import first_difference, matches_before
from kassay.locate.scores import Scores
from kassay.results import SourceLine


@dataclass
class Remarks:
    matches: dict[SourceLine, str] = field(default_factory=dict)
    unwritten: dict[SourceLine, str] = field(default_factory=dict)
    first: dict[SourceLine, str] = field(default_factory=dict)
    """The first difference, if there is one."""


def first_non_finite(flow: Flow, scores: Scores) -> dict[SourceLine, str]:
    remarks: dict[SourceLine, str] = {}
    for step, words in ((flow.overflow, "the first overflow"), (flow.invalid, "the first NaN")):
        if step is not None and step.site.stack:
            remarks.setdefault(step.site.stack[0], words)
            scores.blame(step.site, 1.3, 1.1)
    return remarks


def remarks_on(flow: Flow, pool: Pool, noun: str = "value") -> Remarks:
    evidence, remarks = flow.evidence, Remarks()
    first, (*_, end) = first_difference(evidence), evidence
    matching = matches_before(first, evidence)
    differing = {
        line for site, seen in evidence.items() if seen.strange and not seen.matched for line in site.stack[:1]
    }
    differing |= set(first.stack[:1])
    had = [evidence[site].prints.most_common(1)[0][0] for site in matching]
    for site, known in list(zip(matching, had, strict=True))[:2]:
        if site.stack[0] not in differing:
            remarks.matches[site.stack[0]] = "matches the golden" + _at(known.line, site.stack[0])
    for site in flow.unwritten:
        remarks.unwritten |= dict.fromkeys(site.stack[:1], "leaves part of the result unwritten")
    if first is not end:
        lost = [each for each in pool.prints if not (each.is_input or each.found)]
        after = (each for each in lost if not set(had).isdisjoint(each.parents))
        counterpart = next(after, None) or next(iter(lost), None)
        seen = evidence[first]
        share = f", in {seen.strange:,} of {seen.live:,} elements" if seen.matched > seen.live // 20 else ""
        where = _at(counterpart.line if counterpart else None, first.stack[0])
        remarks.first[first.stack[0]] = f"first {noun} that differs{share}{where}"
    return remarks


def _at(golden: SourceLine | None, ours: SourceLine) -> str:
    if golden is None:
        return ""
    return f" (golden: line {golden.line})" if golden.file == ours.file else f" (golden: {golden})"
