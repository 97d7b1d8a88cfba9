"""Rounding or a bug? Run both sides of a case in float64, and let that correct the verdict of its declared dtypes."""

from collections.abc import Callable
from dataclasses import replace

from kassay.errors import CaseFailed
from kassay.judge.cases import Outcome
from kassay.locate.equivalence import decide
from kassay.locate.sides import Sides
from kassay.results import Finding, Verdict

_FLOAT32_ROUNDING = 2.0**-23
_OF_VALUES = ("wrong-values", "non-finite")


def with_formula(outcome: Outcome, make_sides: Callable[[], Sides], *, may_differ: str, quietly: bool) -> Outcome:
    """`may_differ` is what permits another formula, if anything does. `quietly` looks for faults alone, not notes."""
    faults = outcome.faults
    if outcome.declined or outcome.empty or any(fault.kind not in _OF_VALUES for fault in faults):
        return outcome
    if may_differ and quietly and not faults:
        return outcome
    try:
        sides = make_sides()
        answer = decide(
            sides.custom_op,
            sides.golden,
            allowance=_FLOAT32_ROUNDING,
            explain_all=not quietly,
            is_known_wrong=bool(faults),
        )
    except CaseFailed as failure:
        answer = replace(failure.finding, verdict=Verdict.UNCHECKED)
    rest = tuple(finding for finding in outcome.findings if finding not in faults)
    if faults and outcome.marginal and answer.verdict is Verdict.PASSED:
        # Dozens of cases with hard values reach far into the tail of rounding errors.
        return replace(outcome, findings=rest)
    if faults:
        return replace(outcome, findings=(_classified(faults, answer), *rest))
    if answer.kind == "different-formula":
        return replace(outcome, findings=(_hidden(answer, may_differ), *rest))
    if answer.kind == "minute-gap":
        return replace(outcome, findings=(*rest, answer))
    if answer.verdict is Verdict.PASSED:
        return outcome
    reason = f"the formula in float64 ({answer.kind.replace('-', ' ')})"
    return replace(outcome, not_checked=(*outcome.not_checked, reason))


def _classified(faults: list[Finding], answer: Finding) -> Finding:
    """Several wrong outputs most likely have one cause."""
    fault = faults[0]
    measured, *shape = fault.message.split("\n")
    also = [each.message.split(". ")[0] + "." for each in faults[1:]]
    if answer.kind == "different-formula":
        heading, *shape = answer.message.split("\n")
        message = "\n".join([heading, measured, *shape, *also])
        return replace(fault, kind=answer.kind, message=message, heat_map=answer.heat_map)
    if answer.verdict is Verdict.PASSED:
        kind, heading = "precision", "Rounding, not a different formula: in float64 the op agrees with the golden."
    elif answer.kind == "non-finite":
        kind, heading = answer.kind, "Not rounding: the NaN or infinity is still there in float64."
    else:
        kind, heading = fault.kind, f"Float64 cannot tell if this is rounding ({answer.kind.replace('-', ' ')})."
    return replace(fault, kind=kind, message="\n".join([heading, measured, *shape, *also]))


def _hidden(answer: Finding, may_differ: str) -> Finding:
    if may_differ:
        message = f"{answer.message.splitlines()[0]} {may_differ} permits that."
        return replace(answer, kind="approximation", verdict=Verdict.PASSED, message=message)
    message = (
        f"{answer.message}\nIn the declared dtypes rounding hides it. If the op approximates its golden on purpose, "
        f"set APPROXIMATE = True or give a tolerance."
    )
    return replace(answer, message=message)
