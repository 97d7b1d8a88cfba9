"""Add to a finding the lines at fault, and the evidence for them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from kassay.judge.oracle import Oracle
from kassay.locate import source
from kassay.locate.fingerprints import wide_reference
from kassay.locate.formula import locate_formula
from kassay.locate.location import Location, Search
from kassay.locate.makers import locate_makers
from kassay.locate.precision import locate_precision
from kassay.locate.sides import Sides
from kassay.results import Finding, Remark, SourceLine

_SUSPECTS = 3


def explain(finding: Finding, sides: Sides, oracle: Callable[[], Oracle], search: Search) -> Finding:
    """`oracle` makes the judge of these inputs in their declared dtypes."""
    if finding.kind == "dtype":
        return replace(finding, suspects=locate_makers(sides, finding.subject)[:_SUSPECTS])
    location = (
        None
        if finding.kind == "precision"
        else locate_formula(sides, partial(wide_reference, sides), search, finding.suspects)
    )
    if location is None and finding.kind in ("precision", "wrong-values", "non-finite"):
        location = locate_precision(sides, oracle())
    return located(finding, location)


def located(finding: Finding, location: Location | None) -> Finding:
    if location is None:
        return finding
    return replace(
        finding,
        message="\n".join(filter(None, (finding.message, location.words))),
        suspects=_suspects(finding, location),
        remarks=tuple(Remark(line, text) for line, text in sorted(location.remarks.items())),
        edit=location.edit,
        op_errors=location.op_errors,
    )


def _suspects(finding: Finding, location: Location) -> tuple[SourceLine, ...]:
    """A line that an edit cures comes before those that the finding names, such as both ends of a race."""
    named = finding.suspects[: 2 if finding.kind == "race" else 1]
    statements: dict[SourceLine, SourceLine] = {}
    # Memory that was never written is more often the fault of what should have written it.
    leading = location.ranked[:2] if finding.kind == "uninitialised" else location.cured[: _SUSPECTS - len(named)]
    for line in (*leading, *named, *location.ranked):
        statements.setdefault(source.start_of(line), line)
    return tuple(dict.fromkeys((*list(statements.values())[:_SUSPECTS], *finding.suspects)))
