"""Compare formulas in float64 on several ranks, each of which may need other runs to make up its mind."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, cast

from kassay.devices.team import Team
from kassay.judge.cases import Outcome
from kassay.locate.equivalence import Nudge, Observation
from kassay.locate.sides import Sides

_ANSWERS = ("different-formula", "non-finite", "wrong-values", "precision")
"""What a fault can turn out to be. The first that any rank finds stands, since a rank that is right says the last."""


class _AskedSides:
    """Stands in for `Sides`, and has every rank run what this one asks for."""

    def __init__(self, sides: Sides, ask: Callable[[Any], Observation]) -> None:
        self._sides, self._ask = sides, ask

    def custom_op(self, nudge: Nudge) -> Observation:
        return self._ask(("custom_op", nudge))

    def golden(self, nudge: Nudge) -> Observation:
        return self._ask(("golden", nudge))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sides, name)


def in_step(
    team: Team, outcome: Outcome, make_sides: Callable[[], Sides], compare: Callable[[Callable[[], Sides]], Outcome]
) -> Outcome:
    """What `compare(make_sides)` makes of `outcome`, over all ranks."""
    if team.size == 1:
        return compare(make_sides)
    sides = cache(make_sides)

    def observe(wish: tuple[str, Nudge]) -> Observation:
        observation: Observation = getattr(sides(), wish[0])(wish[1])
        # A value that reaches another rank outside a collective call leaves its float64 shadow behind.
        opaque = observation.opaque | ({"symmetric memory"} if sides().rig.operator.shmem else set())
        return replace(observation, opaque=frozenset().union(*team.gather(opaque)))

    with team.taking_turns(observe) as ask:
        own = compare(lambda: cast(Sides, _AskedSides(sides(), ask)))
    outcomes = team.gather(own)
    not_checked = tuple(dict.fromkeys(reason for each in outcomes for reason in each.not_checked))
    if outcome.faults:
        failed = (each for each in outcomes if each.faults)
        return min(failed, key=lambda x: (*_ANSWERS, x.faults[0].kind).index(x.faults[0].kind), default=outcomes[0])
    new = team.pool(finding for finding in own.findings if finding not in outcome.findings)
    return replace(outcome, findings=(*new, *outcome.findings), not_checked=not_checked)
