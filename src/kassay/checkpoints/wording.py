"""Put what a search found into a finding, and list its checkpoints."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kassay.checkpoints.search import Search, State
from kassay.devices.probes import Role
from kassay.results import Checkpoint, Finding, Remark, SourceLine

SUSPECTS = 3


@dataclass(frozen=True)
class Bisection:
    finding: Finding
    checkpoints: tuple[Checkpoint, ...] = ()
    is_searched: bool = True
    """False if there was nothing that checkpoints could tell."""


def suspects_of(search: Search) -> list[SourceLine]:
    """The likeliest first: the first wrong op, what was not seen before it, and where else an error starts."""
    sites, wrong = search.sites, search.wrong
    unseen = [sites[at].line for at in reversed(search.with_state(State.INTRUSIVE))]
    if not wrong:
        return unseen
    first = sites[wrong[0]]
    made = [at for at in wrong[1:] if sites[at].role is not Role.INPUT]
    later = [sites[at].line for at in made if not search.readings[wrong[0]].is_certain]
    starts = [sites[at].line for at in wrong[1:] if not set(search.feeding([at])) & set(wrong)]
    placing = first.related[:1] if first.role is not Role.COMPUTES else ()
    hidden = [sites[at].line for at in first.operands if sites[at].line in unseen]
    hidden += first.related[:1] if search.readings[wrong[0]].ends_early else ()
    return list(dict.fromkeys((*hidden, first.line, *starts[:1], *placing, *later, *first.related, *unseen)))


def worded(finding: Finding, search: Search, suspects: Sequence[SourceLine], *closing: str) -> Bisection:
    remarks = {}
    for at in (*search.feeding(search.wrong[:1])[:3], *search.with_state(State.INTRUSIVE)[:3], *search.wrong[:1]):
        reading = search.readings[at]
        own = "taking it changes the result" if reading.state is State.INTRUSIVE else reading.evidence
        remarks[search.sites[at].line] = own or f"matches {reading.reference}"
    located = replace(
        finding,
        message="\n".join((finding.message, *_sentences(search), *filter(None, closing))),
        suspects=tuple(dict.fromkeys(suspects))[:SUSPECTS] or finding.suspects,
        remarks=tuple(Remark(line, text) for line, text in sorted(remarks.items())),
    )
    return Bisection(located, tuple(_checkpoints(search)))


def _sentences(search: Search) -> Iterator[str]:
    def named(positions: Sequence[int]) -> str:
        shown = ", ".join(f"{search.sites[at].name} ({search.sites[at].line})" for at in positions[:3])
        return shown + (f" and {len(positions) - 3} more" if len(positions) > 3 else "")

    wrong, readings = search.wrong, search.readings
    if wrong:
        yield f"The first wrong op is {named(wrong[:1])}: it {readings[wrong[0]].evidence}."
        before = sorted(search.feeding(wrong[:1]), key=lambda at: search.sites[at].role is Role.INPUT)
        if right := [at for at in before if readings[at].state is State.RIGHT]:
            yield f"The last right one is {named(right[:1])}."
        if late := [at for at in before if at in wrong and readings[at].is_certain]:
            yield f"It also reads {named(late)}, which goes wrong only afterwards."
    if healed := [at for at in search.healed if readings[at].is_certain]:
        yield f"{named(healed)} differs from {search.subject.reference}, but the values made from it are right."
    if intrusive := search.with_state(State.INTRUSIVE):
        yield (
            f"A checkpoint on {named(intrusive)} changes the result, so that value could not be seen. "
            f"This points to how the compiler fuses or stores it."
        )
    if not search.is_confirmed:
        yield "The run that was to confirm this changed the result, so another branch may go wrong earlier."


def _checkpoints(search: Search) -> Iterator[Checkpoint]:
    """A value that the golden lacks is wrong if the error runs through it, and else only unpaired."""
    wrong = search.wrong
    for at, reading in search.readings.items():
        state = reading.state
        if not reading.is_certain and state in (State.WRONG, State.UNPAIRED):
            state = State.WRONG if at in wrong and (at >= wrong[0] or state is State.WRONG) else State.UNPAIRED
        site = search.sites[at]
        yield Checkpoint(
            name=site.name,
            line=site.line,
            position=at,
            run=search.run_of[at],
            state=state.value,
            error=None if reading.has_holes else reading.error,
            reference=reading.reference,
        )
