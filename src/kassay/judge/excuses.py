"""The losses of accuracy that Triton causes by default, as the notes that say so."""

from collections.abc import Iterator, Sequence

from kassay.engine.session import Session
from kassay.results import Finding, Verdict

_TF32 = (
    "The op is only as accurate as TF32, Triton's default for a float32 tl.dot, which keeps 10 bits of each "
    'operand. That explains its error. Pass input_precision="ieee" if you need that accuracy.'
)
_SCALARS = (
    "Triton rounds Python floats to float32 before the kernel adds or subtracts them, so a value such as 1 - 0.999 "
    "loses digits. That explains the op's error. Compute it on the host if you need that accuracy."
)


def excuses(sessions: Sequence[Session]) -> Iterator[Finding]:
    """Notes for an op that fails as it is and passes without these losses. Where both occur, TF32 is far the larger."""
    dots = {line for session in sessions for line in session.tf32_dots}
    lines = dots or {line for session in sessions for line in session.scalar_differences}
    if lines:
        kind, message = ("tf32", _TF32) if dots else ("rounded-scalars", _SCALARS)
        yield Finding(kind=kind, verdict=Verdict.PASSED, message=message, suspects=tuple(sorted(lines)))
