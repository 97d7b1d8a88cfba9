"""What to write beside the source: the last values that match, the first that does not, the first NaN."""

from collections.abc import Iterator

from kassay.locate.fingerprints import Pool
from kassay.locate.flow import WRONG, Flow
from kassay.locate.ranking import depths, is_off_by_a_factor, is_strange
from kassay.locate.scores import Scores
from kassay.locate.tape import Site
from kassay.results import SourceLine


def first_non_finite(flow: Flow, scores: Scores) -> dict[SourceLine, str]:
    remarks: dict[SourceLine, str] = {}
    for step, words in ((flow.overflow, "the first overflow"), (flow.invalid, "the first NaN")):
        if step is not None and step.site.stack:
            remarks.setdefault(step.site.stack[0], words)
            scores.blame(step.site, 1.3, 1.1)
    return remarks


def remarks_on(flow: Flow, pool: Pool) -> Iterator[tuple[SourceLine, str]]:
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
