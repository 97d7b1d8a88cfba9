"""Turn each kind of evidence into scores."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np

from kassay.engine.ir import Kernel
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


def rank_values(scores: Scores, flow: Flow) -> None:
    """The first strange values are the likeliest causes, and then what chose their operands."""
    evidence, depth = flow.evidence, depths(flow.evidence)
    handed: dict[Site, float] = defaultdict(float)
    for site, seen in evidence.items():
        if site.op is not None and site.kernel is not None and site.op.name == "tt.load" and seen.is_vouched:
            scores.clear(site.kernel, site.op.operands[0])
    *_, end = evidence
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
            scores.blame(site, passing, passing)
            passing *= 0.85
        elif seen.marks & SUSPECT:
            passing = handed[site] * (0.7 if seen.is_scaled else 1.0)
            scores.blame(site, passing * (0.4 if _only_moves(site) else 0.9), passing * 0.9)
        if seen.marks & WRONG:
            # The last value that matches may be the wrong one of the golden's.
            behind = max(_BEHIND_A_MATCH * (0.5 if seen.matched else 1.0), 0.9 * handed[site] * bool(seen.matched))
            scores.blame(site, behind, behind * 0.5)
        for each in seen.sources:
            handed[each] = max(handed[each], passing * (0.9 if each.stack[:1] != site.stack[:1] else 1.0))
    if flow.is_blank:
        scores.scale(0.5)
    for site in flow.unwritten:
        scores.blame(site, 1.2, 1.2)
        if site.kernel is not None:
            scores.blame_launch(site.kernel, None, 1.1)


def rank_loads(scores: Scores, flow: Flow, pool: Pool) -> dict[SourceLine, str]:
    """Blame the loads of an input if the golden uses values of it that no load gave. The result is their remarks."""
    loads = {
        site: np.unique(np.abs(np.concatenate([*seen.loaded, [0.0]])))
        for site, seen in flow.evidence.items()
        if seen.loaded
    }
    everything = np.unique(np.concatenate([*loads.values(), [0.0]]))
    remarks: dict[SourceLine, str] = {}
    short: list[Site] = []
    whole: list[Site] = []
    for known, taken in ((each, each.taken) for each in pool.prints if each.taken is not None):
        table = np.unique(np.append(known.sizes, 0.0))
        sites = [site for site, values in loads.items() if values.size > 1 and among(values[1:], table).mean() > 0.5]
        used = taken if known.unused is None else taken & ~known.unused[informative(known.values)]
        missed = int((used & ~among(known.sizes, everything)).sum())
        (short if missed else whole).extend(sites)
        remarks |= {
            site.stack[0]: f"never loads {missed:,} values that the golden uses" for site in sites[:1] if missed
        }
    if short:
        scores.scale(0.7)
    for site in (*whole, *short) if short else ():
        assert site.op is not None and site.kernel is not None
        if site in short:
            scores.blame_op(site.kernel, site.op, 0.9, 1.05 if site.stack[0] in remarks else 0.95, with_bounds=True)
        else:
            scores.clear(site.kernel, site.op.operands[0])
    return remarks


def rank_masks(scores: Scores, flow: Flow) -> dict[SourceLine, str]:
    """A wrong mask or bound makes no strange value. It loses values that the golden uses, or keeps those that it masks.

    The result is the remarks on such lines.
    """
    solid: dict[tuple[Kernel | None, Print], list[Site]] = defaultdict(list)
    for site, seen in flow.evidence.items():
        if seen.matched >= max(0.98 * seen.live, _FEW) and seen.marks & WRONG and site.stack and not seen.has_nan:
            solid[site.kernel, seen.prints.most_common(1)[0][0]].append(site)
    remarks: dict[SourceLine, str] = {}
    leads: list[tuple[Site, bool]] = []
    for (kernel, known), sites in solid.items():
        here = [site for site in flow.evidence if site.kernel is kernel]
        used = np.unique(np.abs(np.concatenate([each for site in here for each in flow.evidence[site].used])))
        telling = informative(known.values)
        is_used = among(np.abs(known.values[telling]), used)
        is_masked = np.zeros_like(is_used) if known.unused is None else known.unused[telling]
        lost, kept = int((~is_used & ~is_masked).sum()), int((is_used & is_masked).sum())
        later = [site for site in here[here.index(sites[0]) :] if site.stack]
        maskers = [site for site in later if flow.evidence[site].masks]
        maskers = maskers or [site for site in later if kept and site.name in ("arith.select", "where")]
        # An online softmax has only a few of the golden's weights, and they match.
        if known.line is not None and (kept or (lost and (maskers or (kernel and is_used.sum() > lost / 3)))):
            culprit = next(iter(maskers), sites[-1])
            verb = "keeps" if kept > lost else "drops" if maskers else "lacks"
            words = f"{verb} {max(lost, kept):,} values that the golden {'masks' if kept > lost else 'uses'}"
            remarks.setdefault(culprit.stack[0], words)
            leads.append((culprit, bool(lost)))
            break
    if leads:
        scores.scale(0.7)
    for site, is_short in leads:
        scores.blame(site, *((0.6, 0.6) if site.computes and not flow.evidence[site].masks else (1.0, 1.0)))
        if is_short and site.op is not None and site.kernel is not None:
            scores.blame_op(site.kernel, site.op, 0.0, 0.6 if site.computes else 0.9, with_bounds=True)
    return remarks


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
