"""Name the host lines that made a result, for a fault that lies in no value, such as a wrong dtype."""

from kassay.locate.equivalence import Nudge
from kassay.locate.sampling import record
from kassay.locate.sides import Sides
from kassay.results import SourceLine


def locate_makers(sides: Sides, result: str) -> tuple[SourceLine, ...]:
    """The latest first."""
    tape, _ = record(sides, Nudge())
    storages = {cells.storage for name, cells in tape.results.items() if name.lower() == result.lower()}
    lines: list[SourceLine] = []
    for step in reversed(tape.steps):
        if step.rule == "write" and step.site.op is None and step.detail.storage in storages:
            lines += step.site.stack[:1]
            operands = (each for made in filter(None, step.inputs) for each in made.inputs)
            storages.update(each.detail.storage for each in operands if each is not None)
    return tuple(dict.fromkeys(lines))
