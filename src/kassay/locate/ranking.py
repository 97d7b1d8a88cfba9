"""Turn each kind of evidence into scores."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from itertools import takewhile
from typing import Any

import numpy as np

from kassay.engine.ir import Kernel
from kassay.locate import source
from kassay.locate.fingerprints import Pool, Print, among, informative
from kassay.locate.flow import SUSPECT, WRONG, Evidence, Flow
from kassay.locate.scores import Scores
from kassay.locate.tape import Site
from kassay.locate.tapping import MEMORY_OPS, is_float
from kassay.results import SourceLine

_LATER = 0.65
"""Each line of strange values that comes before a site makes it this much less likely to be the cause."""
_BEHIND_A_MATCH = 0.15
_FEW = 16
_RARELY = 0.03
"""A site that agrees with the golden less often than this does so by chance."""


def is_strange(site: Site, evidence: Evidence) -> bool:
    return site.computes and evidence.strange > 0 and not evidence.is_scaled


def is_off_by_a_factor(evidence: Evidence) -> bool:
    """Right kernels have such values too, as after folding log2(e) into a scale."""
    return evidence.is_scaled and evidence.agreed <= _RARELY * evidence.live


def depths(evidence: Mapping[Site, Evidence]) -> dict[Site, int]:
    """For each site, the most lines with strange values that come before it."""
    before: dict[Site, frozenset[SourceLine]] = {}
    for site, seen in evidence.items():
        chains = (
            before[each] | set(each.stack[:1] if is_strange(each, evidence[each]) else ())
            for each in seen.sources
            if each in before
        )
        before[site] = max(chains, key=len, default=frozenset())
    return {site: len(lines - set(site.stack[:1])) for site, lines in before.items()}


def first_difference(evidence: Mapping[Site, Evidence]) -> Site:
    """The site whose values first part from the golden's, or the results' if none does."""
    depth, (*_, end) = depths(evidence), evidence
    strange = [site for site, seen in evidence.items() if is_strange(site, seen) and site.stack]
    scaled = [site for site, seen in evidence.items() if is_off_by_a_factor(seen) and site.stack]
    return min(strange or scaled, key=lambda x: (depth[x], evidence[x].agreed / evidence[x].live), default=end)


def matches_before(site: Site, evidence: Mapping[Site, Evidence]) -> list[Site]:
    """The nearest sites that computed what a site took, and that match the golden."""
    reached = [site]
    for each in reached:
        if each is site or not evidence[each].matched:
            reached += [x for x in evidence if x in evidence[each].sources and x not in reached]
    return [each for each in reached[1:] if evidence[each].matched and each.stack]


def rank_values(scores: Scores, flow: Flow) -> None:
    """The first strange values are the likeliest causes, and then what chose their operands."""
    evidence, depth = flow.evidence, depths(flow.evidence)
    handed: dict[Site, float] = defaultdict(float)
    for site, seen in evidence.items():
        if site.op is not None and site.kernel is not None and site.op.name == "tt.load" and seen.is_vouched:
            scores.clear(site.kernel, site.op.operands[0])
    *_, end = evidence
    first = first_difference(evidence)
    last_matches = set(matches_before(first, evidence)) if evidence[first].matched < evidence[first].live / 20 else ()
    for site in reversed(evidence):
        seen, weight, passing = evidence[site], max(_LATER ** depth[site], 0.25), 0.0
        if site is end:
            passing = weight * (0.6 if any(map(is_off_by_a_factor, evidence.values())) else 1.0)
        elif is_strange(site, seen):
            # A wrong op is wrong nearly everywhere. One that is often right was given the wrong operands.
            is_always = seen.agreed <= _RARELY * seen.live
            scores.blame(site, weight * (1.0 if is_always else 0.75), weight * 0.9)
            passing = weight * (0.75 if is_always else 0.9)
        elif is_off_by_a_factor(seen):
            passing = max(handed[site], 0.7 * weight)
            scores.blame(site, passing, passing * 1.3)
            passing *= 0.85
        elif seen.marks & SUSPECT:
            passing = handed[site] * (0.7 if seen.is_scaled else 1.0)
            scores.blame(site, passing * (0.4 if _only_moves(site) else 0.9), passing * 0.9)
        if seen.marks & WRONG:
            # The last value that matches may be the wrong one of the golden's.
            behind = max(_BEHIND_A_MATCH * (0.5 if seen.matched else 1.0), 0.9 * handed[site] * bool(seen.matched))
            scores.blame(site, max(behind, 0.8 * (site in last_matches)), behind * 0.5)
            if site.name == "tt.gather":  # Like a wrong address, a wrong index puts right values in wrong places.
                scores.blame(site, *[weight * (0.95 if first is end else 0.8)] * 2)
        for each in seen.sources:
            handed[each] = max(handed[each], passing * (0.9 if each.stack[:1] != site.stack[:1] else 1.0))
    if flow.blank:  # A launch or a store is missing, most likely beside the launches that follow the allocation.
        scores.scale(0.5)
        starts = [site.stack[0] for site in flow.blank if site.stack]
        for line in (stack[0] for stacks in scores.tape.launches.values() for stack in stacks if stack):
            if any(x < line and source.function_at(x) is source.function_at(line) for x in starts):
                scores.host[line] = max(scores.host[line], 0.9)
    for site in flow.unwritten:
        scores.blame(site, 1.2, 1.2)
        if site.kernel is not None:
            scores.blame_launch(site.kernel, None, 1.1)


def rank_loads(scores: Scores, flow: Flow, pool: Pool, matter: Callable[[Any], bool]) -> dict[SourceLine, str]:
    """Blame the loads of an input if no load gave some values of it that `matter`. The result is their remarks."""
    loads = {
        site: np.unique(np.abs(np.concatenate([*seen.loaded, [0.0]])))
        for site, seen in flow.evidence.items()
        if seen.loaded
    }
    everything = np.unique(np.concatenate([*loads.values(), [0.0]]))
    remarks: dict[SourceLine, str] = {}
    short: list[Site] = []
    whole: list[Site] = []
    for known in (each for each in pool.prints if each.is_input):
        table = np.unique(np.append(known.sizes, 0.0))
        sites = [site for site, values in loads.items() if values.size > 1 and among(values[1:], table).mean() > 0.5]
        missed = table[~among(table, everything)]
        if sites and missed.size and matter(missed):
            short += sites
            remarks[sites[0].stack[0]] = "never loads some values that the golden's result depends on"
        else:
            whole += sites
    if short:
        scores.scale(0.7)
    for site in (*whole, *short) if short else ():
        assert site.op is not None and site.kernel is not None
        if site in short:
            scores.blame_op(site.kernel, site.op, 0.9, 1.05 if site.stack[0] in remarks else 0.95, with_bounds=True)
        else:
            scores.clear(site.kernel, site.op.operands[0])
    return remarks


def rank_masks(scores: Scores, flow: Flow, pool: Pool) -> dict[SourceLine, str]:
    """A wrong mask or bound makes no strange value. It loses values that the golden uses, or keeps those that it masks.

    The result is the remarks on such lines.
    """
    for (kernel, known), (sites, used) in _counterparts(flow, pool).items():
        telling = informative(known.values)
        sizes = np.abs(known.values[telling])
        is_used = among(sizes, np.unique(np.abs(np.concatenate(used))))
        is_masked = np.zeros_like(is_used) if known.unused is None else known.unused[telling]
        # What overflowed looks masked. And of very many values, a masked one equals an unmasked one by chance.
        lost = 0 if flow.overflow else int((~is_used & ~is_masked).sum())
        kept = int((~among(sizes[is_used & is_masked], np.unique(np.append(sizes[~is_masked], 0.0)))).sum())
        here = [site for site in flow.evidence if site.kernel is kernel]
        later = [site for site in here[here.index(sites[0]) :] if site.stack and flow.evidence[site].marks & SUSPECT]
        early = takewhile(lambda x: not (flow.evidence[x].strange and not flow.evidence[x].agreed), later)
        maskers = [site for site in early if flow.evidence[site].masks]
        maskers = maskers or [site for site in later if kept and site.name in ("arith.select", "where")]
        is_last = any(is_strange(x, flow.evidence[x]) and not flow.evidence[x].sources.isdisjoint(sites) for x in later)
        # An online softmax has only a few of the golden's weights, and they match.
        if kept or (lost and (maskers or (kernel and is_last and is_used.sum() > lost / 3))):
            culprit = next(iter(maskers), sites[-1])
            scores.scale(0.7)
            scores.blame(culprit, *[1.0 if maskers else 0.6] * 2)
            if lost and culprit.op is not None and kernel is not None:
                scores.blame_op(kernel, culprit.op, 0.0, 0.85, with_bounds=True)
            verb, count = ("keeps", kept) if kept > lost else ("drops" if maskers else "lacks", lost)
            return {culprit.stack[0]: f"{verb} {count:,} values that the golden {'masks' if kept > lost else 'has'}"}
    return {}


def _counterparts(flow: Flow, pool: Pool) -> dict[tuple[Kernel | None, Print], tuple[list[Site], list[Any]]]:
    """The golden's tensors that some sites of a kernel compute, perhaps scaled, with those sites and what they used."""
    found: dict[tuple[Kernel | None, Print], tuple[list[Site], list[Any]]] = defaultdict(lambda: ([], []))
    for site, seen in flow.evidence.items():
        if seen.live >= _FEW and seen.marks & WRONG and site.stack and not seen.has_nan:
            values = np.concatenate(seen.used)
            factor = pool.factor_of(values)
            if factor is not None and ((owners := pool.owners(values * factor)) >= 0).mean() > 0.98:
                known = pool.prints[int(np.bincount(owners[owners >= 0]).argmax())]
                if not known.is_input:
                    found[site.kernel, known][0].append(site)
                    found[site.kernel, known][1].append(values * factor)
    return found


def _only_moves(site: Site) -> bool:
    if site.op is None or site.computes:
        return site.allocates or not site.name
    return site.op.name.startswith(("tt.", "arith.ext")) and site.op.name not in (*MEMORY_OPS, "tt.reduce")


def rank_accesses(scores: Scores, lines: Collection[SourceLine]) -> None:
    """For a fault in the memory ops on some lines: those, and all that makes their addresses and masks."""
    for kernel in scores.tape.launches:
        for op in kernel.body.walk():
            if op.name in MEMORY_OPS and op.line in lines:
                scores.blame_op(kernel, op, 1.0, 1.0)
                scores.blame_launch(kernel, None, 0.5)


def rank_constants(scores: Scores, pool: Pool) -> None:
    """A constant that feeds a wrong result, and that the golden does not have, is a lead."""

    def is_foreign(number: object) -> bool:
        if not isinstance(number, float) or not 0 < abs(number) < 1e6 or abs(number) in (0.5, 2.0):
            return False
        return not (pool.knows(number) or (math.isclose(1 / number, round(1 / number)) and abs(number) > 1e-2))

    for (kernel, value), score in list(scores.arguments.items()):
        if is_float(value) and is_foreign(scores.tape.arguments[kernel][kernel.body.arguments.index(value)]):
            scores.blame_launch(kernel, value.name, 2.2 * score)
    for op, score in scores.ops.items():
        if is_foreign(op.attributes.get("exact")):
            scores.ops[op] = 2 * score
