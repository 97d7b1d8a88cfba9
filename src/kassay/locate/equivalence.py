"""Decide whether two sides compute the same formula on one set of inputs. It needs no torch.

A gap that comes from the formula stays put when both sides get slightly other inputs. One that comes from rounding or
from a tie does not, and one that comes from a typed constant moves when that constant's last digit does.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from kassay.errors import CaseFailed
from kassay.judge.heat import heat_map
from kassay.judge.pattern import pattern
from kassay.locate.gaps import Gap, Mask, Movement, Values
from kassay.numerics.constants import Reading
from kassay.results import Finding, Verdict

_INPUT_DRAWS, _CONSTANT_DRAWS = 8, 3
_NUDGE = 2.0**-12
"""Large enough to shake a value that was rounded to float32 or float16 on the way, as by a bitcast."""
_GROSS_GAP, _FINE_NUDGE = 2.0**-6, 2.0**-18
"""No such rounding explains a gross gap, and a finer nudge lets that stand out from a steep function."""
_EXPLAINED, _INPUT_MARGIN, _CONSTANT_MARGIN = 4, 32, 10
"""In movements: a gap under the first is explained, and one over both margins together is the formula's."""
_FLOAT64_NOISE, _CONSTANT_NOISE = 2.0**-27, 2.0**-13
"""The most that each may explain, of the size of the result. More would hide too much to be called the same."""
_NARROW_ROUNDINGS = 2**10
_FEW = 1 / 4
_SAME = Finding(kind="same-formula", verdict=Verdict.PASSED, message="The sides agree in float64.")


@dataclass(frozen=True, kw_only=True)
class Nudge:
    """What to move in a run. The default moves nothing."""

    draw: int = 0
    inputs: float = 0.0
    """The most that a float input moves, as a share of itself."""
    constants: Reading = field(default_factory=Reading)


@dataclass(frozen=True)
class Table:
    """Rounded floats that came from outside the run: made at import, by NumPy or by `torch.tensor`."""

    checksum: int
    epsilon: float


@dataclass(frozen=True, kw_only=True)
class Observation:
    """What one side computed in float64."""

    values: Mapping[str, Values]
    """Outputs, gradients and changed inputs, under the words that name them."""
    others: Mapping[str, str] = field(default_factory=dict)
    """The outputs that hold no numbers, as text."""
    scratch: frozenset[str] = frozenset()
    """The changed inputs that count only if the other side changes them too."""
    opaque: frozenset[str] = frozenset()
    """The ops that have no float64 form."""
    tables: frozenset[Table] = frozenset()
    thresholds: frozenset[float] = frozenset()
    kernels: frozenset[str] = frozenset()
    tuned: bool = False


Side = Callable[[Nudge], Observation]
"""Runs one side on the case's inputs. It raises `CaseFailed` if that fails."""


def decide(
    first: Side, second: Side, *, allowance: float = 0.0, explain_all: bool = True, is_known_wrong: bool = False
) -> Finding:
    """`passed` is the same formula, `wrong` a different one, and `unchecked` undecided.

    A relative gap under `allowance` is at most a note, and without `explain_all` it is not looked into.
    For sides that are known to be wrong in their declared dtypes, a gross gap gets fewer nudges.
    """
    ours, theirs = first(Nudge()), second(Nudge())
    if mismatch := _mismatch(ours, theirs):
        return _different("structure", mismatch)
    gaps = [Gap(name, values, theirs.values[name]) for name, values in ours.values.items() if name in theirs.values]
    try:
        unsettled = [gap for gap in gaps if gap.open.any() and (explain_all or gap.relative(gap.open) > allowance)]
        findings = _explain(unsettled, first, second, _narrowness(ours, theirs), allowance, is_known_wrong)
    except CaseFailed as failure:
        if failure.finding.kind != "exception":
            raise
        findings = [_undecided("cannot-nudge", f"The sides differ, and with nudged values one fails. {failure}")]
    for gap in gaps:
        if gap.unlike.any():
            message = f"Only one side is finite in {gap.count(gap.unlike)}: {gap.worst(gap.unlike)}."
            findings.append(_mapped(_different("non-finite", message), gap, gap.unlike))
    if opaque := ours.opaque | theirs.opaque:
        findings.insert(0, _undecided("opaque-op", f"{', '.join(sorted(opaque))} cannot run in float64."))
    if not any(gap.finite.any() for gap in gaps):
        findings.append(_undecided("nothing-compared", "Nothing was compared: the results hold no finite number."))
    return max(findings, key=lambda each: (each.verdict.gravity, each.kind != _SAME.kind), default=_SAME)


def _mismatch(ours: Observation, theirs: Observation) -> str:
    for one, other, word in ((ours, theirs, "first"), (theirs, ours, "second")):
        lone = [name for name in (*one.values, *one.others) if name not in (*other.values, *other.others, *one.scratch)]
        if lone:
            return f"Only the {word} side writes {', '.join(lone)}."
    for name in ours.others.keys() | theirs.others.keys():
        if ours.others.get(name) != theirs.others.get(name):
            return f"{name} is {ours.others.get(name, 'numbers')} against {theirs.others.get(name, 'numbers')}."
    for name, values in ours.values.items():
        if name in theirs.values and values.shape != theirs.values[name].shape:
            return f"{name} has the shape {values.shape} against {theirs.values[name].shape}."
    return ""


def _narrowness(ours: Observation, theirs: Observation) -> float:
    """The relative gap that could come from values which were never wide. A table that both sides use adds none."""
    epsilons = [table.epsilon for table in ours.tables ^ theirs.tables]
    epsilons += [2.0**-7] * bool(ours.opaque | theirs.opaque)
    return min(max(epsilons, default=0.0) * _NARROW_ROUNDINGS, 2.0**-4)


def _explain(
    gaps: list[Gap], first: Side, second: Side, narrowness: float, allowance: float, hasty: bool
) -> list[Finding]:
    if not gaps:
        return []

    def move(nudges: Iterable[Nudge]) -> list[Movement]:
        movements = [Movement(gap) for gap in gaps]
        for count, nudge in enumerate(nudges, 1):
            ours, theirs = first(nudge).values, second(nudge).values
            for gap, movement in zip(gaps, movements, strict=True):
                movement.add(ours.get(gap.name), theirs.get(gap.name))
            if count >= _CONSTANT_DRAWS and all(map(_is_noise, gaps, movements)):
                break
        return movements

    size = _FINE_NUDGE if any(gap.relative(gap.open) > _GROSS_GAP for gap in gaps) else _NUDGE
    hasty = hasty and size == _FINE_NUDGE
    draws = range(1, (2 if hasty else _INPUT_DRAWS) + 1)
    by_inputs = move(Nudge(draw=draw, inputs=size, constants=Reading(lean=(-1) ** draw)) for draw in draws)
    if all(map(_is_noise, gaps, by_inputs)):
        return []
    by_constants = move(Nudge(constants=Reading(draw=draw)) for draw in draws[: 0 if hasty else _CONSTANT_DRAWS])
    return [_weigh(*each, narrowness, allowance) for each in zip(gaps, by_inputs, by_constants, strict=True)]


def _unexplained(gap: Gap, movement: Movement, limit: float) -> Mask:
    return gap.size > gap.floor + np.minimum(_EXPLAINED * movement.reach, limit * gap.scale) * (not gap.whole)


def _is_noise(gap: Gap, movement: Movement) -> bool:
    return not _unexplained(gap, movement, _FLOAT64_NOISE).any()


def _weigh(gap: Gap, inputs: Movement, constants: Movement, narrowness: float, allowance: float) -> Finding:
    if _is_noise(gap, inputs):
        return _SAME
    left = _unexplained(gap, inputs, _FLOAT64_NOISE) & _unexplained(gap, constants, _CONSTANT_NOISE)
    if not left.any():
        message = f"{gap.name} agrees only to {gap.relative(gap.open):.0e}, which the last digits of constants explain."
        return Finding(kind="same-constants", verdict=Verdict.PASSED, message=message)
    steady = gap.size > gap.floor + _INPUT_MARGIN * inputs.reach + _CONSTANT_MARGIN * constants.reach
    # Among many ties a few fall the same way on every draw. They are no larger than those that flicker.
    stands_out = steady.sum() >= _FEW * left.sum() or gap.size[steady].max(initial=0.0) > _EXPLAINED * inputs.own.max()
    where = steady if stands_out else left
    evidence = f"{gap.relative(where):.1e} of the result in float64, in {gap.count(where)}: {gap.worst(where)}."
    if gap.relative(left) <= allowance and not gap.whole:
        message = f"The formulas differ by less than float32 can show: {evidence}"
        return Finding(kind="minute-gap", verdict=Verdict.PASSED, message=message) if stands_out else _SAME
    if stands_out and gap.relative(steady) > max(narrowness, allowance * (not gap.whole)):
        shape = pattern(left | gap.unlike, gap.first, gap.second, _CONSTANT_NOISE * gap.relative(steady))
        message = f"A different formula, not rounding: the gap is still {evidence}\n{shape}"
        return _mapped(_different("different-formula", message.rstrip()), gap, left | gap.unlike)
    if gap.relative(where) <= narrowness:
        cause = "Some values never reached float64 (from import time, NumPy or torch.tensor), which may explain"
        return _undecided("narrow-values", f"{cause} a gap of {evidence}")
    if gap.whole or gap.relative(left & inputs.closed) > _CONSTANT_NOISE:
        return _undecided("ties", f"The sides part at ties, where a nudge changes the outcome. The gap is {evidence}")
    cause = "Ill conditioning, or a rounding that float64 keeps (as at a bitcast): nudges move the gap too far to judge"
    return _undecided("ill-conditioned", f"{cause}. It is {evidence}")


def _different(kind: str, message: str) -> Finding:
    return Finding(kind=kind, verdict=Verdict.WRONG, message=message)


def _mapped(finding: Finding, gap: Gap, wrong: Mask) -> Finding:
    return replace(
        finding, heat_map=heat_map(gap.name, np.where(gap.unlike, np.inf, gap.size), wrong, "absolute, in float64")
    )


def _undecided(kind: str, message: str) -> Finding:
    return Finding(kind=kind, verdict=Verdict.UNCHECKED, message=message)
