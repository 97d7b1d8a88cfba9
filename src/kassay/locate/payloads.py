"""Decide whether two sides compute the same formula on FpSan's payloads. It needs no torch.

Neither outcome stands alone. Right rewrites often have other payloads, since FpSan lacks many identities; and some
faults have equal ones, since payloads have their own order and products of them can vanish. So `wide` is always heard.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from kassay.errors import CaseFailed
from kassay.locate.identities import Usage, lacks
from kassay.numerics.fpsan.algebra import Word
from kassay.numerics.fpsan.releases import Rules
from kassay.results import Finding, Verdict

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


def decide_on_payloads(wide: Finding, on_engine: Observe, on_device: Observe | None = None) -> Finding:
    """`wide` is what `decide` found on the same case. The engine runs even for a device, to see the kernels' ops."""
    if wide.kind in ("structure", "nothing-compared"):
        return wide
    try:
        ours, theirs = on_engine(False)
        if formless := ours.usage.formless | theirs.usage.formless:
            message = f"{', '.join(formless)} cannot run on the payloads of {ours.rules}."
            finding = _undecided("no-payload-form", message)
            return _beside(wide, replace(finding, suspects=tuple(filter(None, formless.values()))))
        # Only truncating casts let a sum be narrowed term by term, but they forget the high bits, so they come second.
        retry = ours.rules.folds_casts and "narrow" in ours.usage.ops | theirs.usage.ops
        rules, gap = _first_gap((ours, theirs), on_engine, retry=retry)
        agree_on_engine = not gap
        if on_device is not None:
            rules, gap = _first_gap(on_device(False), on_device, retry=retry)
    except CaseFailed as failure:
        message = (
            f"The sides could not be compared on payloads, which are not the numbers that code may expect. {failure}"
        )
        return _beside(wide, replace(_undecided("payloads-fail", message), suspects=failure.finding.suspects))
    if not gap:
        if wide.verdict is Verdict.PASSED:
            return wide
        caveat = (
            "is blind to this" if wide.verdict is Verdict.WRONG else "has blind spots, which float64 cannot rule out"
        )
        return replace(wide, message=f"{wide.message}\nThe payloads are equal ({rules}), but FpSan {caveat}.")
    evidence = f"The payloads differ ({rules}): {gap}."
    if agree_on_engine:
        causes = (
            "Triton's pass leaves atomic adds and tf32x3 dots in floats; or else there is a race or a compiler's fault"
        )
        return _beside(wide, _undecided("device-payloads", f"{evidence} On the engine they are equal. {causes}."))
    if wide.verdict is not Verdict.PASSED:
        return replace(wide, message=f"{wide.message}\n{evidence}")
    return _missing_identity(evidence, ours.usage, theirs.usage)


def payload_gap(ours: PayloadObservation, theirs: PayloadObservation) -> str:
    """Where the two first differ, or nothing."""
    for name in ours.values | theirs.values:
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


def _first_gap(
    seen: tuple[PayloadObservation, PayloadObservation], observe: Observe, *, retry: bool
) -> tuple[Rules, str]:
    gap = payload_gap(*seen)
    if gap and retry and not payload_gap(*(again := observe(True))):
        return again[0].rules, ""
    return seen[0].rules, gap


def _missing_identity(evidence: str, ours: Usage, theirs: Usage) -> Finding:
    found = lacks(ours, theirs)[:_SHOWN_LACKS]
    lines = [f"{evidence} The sides agree in float64, so they probably rely on an identity that FpSan lacks:"]
    lines += [f"  {lack.words}" for lack in found]
    lines += ["  None shows in their ops. NumPy, and tables made at import, compute in ordinary floats."] * (not found)
    suspects = tuple(lack.line for lack in found[:1] if lack.line)
    return replace(_undecided("missing-identity", "\n".join(lines)), suspects=suspects)


def _beside(wide: Finding, undecided: Finding) -> Finding:
    """When payloads settle nothing, a difference in float64 still stands."""
    if wide.verdict is Verdict.WRONG:
        return wide
    agreement = " The sides agree in float64." * (wide.verdict is Verdict.PASSED)
    return replace(undecided, message=undecided.message + agreement)


def _undecided(kind: str, message: str) -> Finding:
    return Finding(kind=kind, verdict=Verdict.UNCHECKED, message=message)
