"""Decide whether two sides compute the same formula on FpSan's payloads. It needs no torch.

Neither outcome stands alone. Right rewrites often have other payloads, since FpSan lacks many identities; and some
faults have equal ones, since payloads have their own order and products of them can vanish. So `wide` is always heard.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from kassay.errors import CaseFailed
from kassay.locate.identities import Lack, Usage, lacks
from kassay.numerics.fpsan.algebra import Word
from kassay.numerics.fpsan.releases import Rules
from kassay.results import Finding, SourceLine, Verdict

KINDS = ("missing-identity", "no-payload-form", "payloads-fail", "device-payloads")
"""Of the undecided findings that are FpSan's alone, so that `wide` may still find a fault with other values."""
_SHOWN_LACKS = 3


@dataclass(frozen=True, kw_only=True)
class PayloadObservation:
    """What one side computed on payloads."""

    rules: Rules
    usage: Usage
    values: Mapping[str, Word] = field(default_factory=dict)
    """The payloads of floats, and other numbers as they are, under the names that `Observation` gives them."""
    dtypes: Mapping[str, str] = field(default_factory=dict)
    """Of the floats."""
    others: Mapping[str, str] = field(default_factory=dict)
    scratch: frozenset[str] = frozenset()


Observe = Callable[[bool], tuple[PayloadObservation, PayloadObservation]]
"""Runs both sides on the case's inputs, with homomorphic casts or without. It raises `CaseFailed` if one fails."""


def decide_on_payloads(
    wide: Finding, on_engine: Observe, on_device: Observe | None = None, *, homomorphic_casts: bool = False
) -> Finding:
    """`wide` is what `decide` found on the same case. The engine runs even for a device, to see the kernels' ops."""
    if wide.kind in ("structure", "nothing-compared"):
        return wide
    try:
        ours, theirs = on_engine(homomorphic_casts)
        if formless := ours.usage.formless | theirs.usage.formless:
            message = f"{', '.join(formless)} cannot run on the payloads of {ours.rules}."
            return _beside(wide, _undecided("no-payload-form", message, formless.values()))
        engines_gap = payload_gap(ours, theirs)
        gap = engines_gap if on_device is None else payload_gap(*on_device(homomorphic_casts))
    except CaseFailed as failure:
        message = f"A side cannot run on payloads, which are not the numbers that its code may expect. {failure}"
        return _beside(wide, _undecided("payloads-fail", message, failure.finding.suspects))
    if not gap:
        if wide.verdict is Verdict.PASSED:
            return wide
        caveat = "is blind to this" if wide.verdict is Verdict.WRONG else "has blind spots that float64 cannot rule out"
        return replace(wide, message=f"{wide.message}\nThe payloads are equal ({ours.rules}), but FpSan {caveat}.")
    evidence = f"The payloads differ ({ours.rules}): {gap}."
    if not engines_gap:
        causes = "Triton's pass keeps no identity of atomic adds or tf32x3 dots; or else a race or the compiler is why"
        return _beside(wide, _undecided("device-payloads", f"{evidence} On the engine they are equal. {causes}."))
    if wide.verdict is not Verdict.PASSED:
        return replace(wide, message=f"{wide.message}\n{evidence}")
    found = _casts_alone(ours, theirs, on_engine) or lacks(ours.usage, theirs.usage)[:_SHOWN_LACKS]
    lines = [f"{evidence} The sides agree in float64, so they probably rely on an identity that FpSan lacks:"]
    lines += [f"  {lack.words}" for lack in found]
    lines += ["  None shows in their ops. NumPy, and tables made at import, compute in ordinary floats."] * (not found)
    return _undecided("missing-identity", "\n".join(lines), [lack.line for lack in found[:1]])


def payload_gap(ours: PayloadObservation, theirs: PayloadObservation) -> str:
    """Where the two first differ, or nothing."""
    for name in {**ours.values, **theirs.values}:
        if name not in ours.values or name not in theirs.values:
            if name in ours.scratch | theirs.scratch:
                continue
            return f"only one side writes {name}"
        first, second = ours.values[name], theirs.values[name]
        kinds = [f"{side.dtypes.get(name, 'integers')} {side.values[name].shape}" for side in (ours, theirs)]
        if kinds[0] != kinds[1]:
            return f"{name} is {kinds[0]} against {kinds[1]}"
        if len(places := np.argwhere(first != second)):
            return f"{len(places):,} of {first.size:,} elements, from {name}{places[0].tolist() or ''}"
    return "" if ours.others == theirs.others else "the results that hold no numbers"


def _casts_alone(ours: PayloadObservation, theirs: PayloadObservation, observe: Observe) -> list[Lack]:
    """Only the user can accept this, since an accumulator that is too narrow looks just the same."""
    ops = theirs.usage.ops | ours.usage.ops
    with suppress(CaseFailed):
        if ours.rules.folds_casts and "narrow" in ops and not payload_gap(*observe(True)):
            words = (
                "They differ only in where they narrow floats, which may lose precision. With "
                "TRITON_FPSAN_HOMOMORPHIC_CASTS=1 that does not count, and the payloads are equal."
            )
            return [Lack(words, ops["narrow"], is_one_sided=True)]
    return []


def _beside(wide: Finding, undecided: Finding) -> Finding:
    """When payloads settle nothing, a difference in float64 still stands."""
    if wide.verdict is Verdict.WRONG:
        return wide
    agreement = " The sides agree in float64." * (wide.verdict is Verdict.PASSED)
    return replace(undecided, message=undecided.message + agreement)


def _undecided(kind: str, message: str, lines: Iterable[SourceLine | None] = ()) -> Finding:
    return Finding(kind=kind, verdict=Verdict.UNCHECKED, message=message, suspects=tuple(filter(None, lines)))
