"""Record one run of the custom op, or as large a sample of its programs as can be held."""

from collections.abc import Callable
from typing import Any

from kassay.errors import CaseFailed
from kassay.locate.equivalence import Nudge, Observation
from kassay.locate.recording import RecordingMode
from kassay.locate.sides import Sides
from kassay.locate.tape import Tape

_SAMPLINGS = (1, 7, 61)


def record(
    sides: Sides, nudge: Nudge, kind: Callable[[], Any] = RecordingMode
) -> tuple[Tape, Observation | CaseFailed]:
    for every in _SAMPLINGS:
        mode = kind()
        mode.tape.every = every
        try:
            seen = sides.custom_op(nudge, mode)
        except CaseFailed as failure:
            return mode.tape, failure
        if not (mode.tape.is_full and mode.tape.launches):
            break
    return mode.tape, seen
