"""The summary of a sweep as text for a person."""

import os
from pathlib import Path

from rich.text import Text

from kassay.render.tables import plain
from kassay.results import Verdict
from kassay.timing.tally import Tally

_SHOWN = 5
_WIDEST_MESSAGE = 160


def headlines(tally: Tally) -> list[str]:
    places = f"  ({', '.join(tally.places)})" if tally.places else ""
    shares = "  ".join(f"fast_{p} {share:.1%}" for p, share in tally.fast_p.items() if share is not None)
    lines = [
        f"{tally.right} of {tally.files} files are right{places}",
        shares if tally.timed else f"{shares}. No other fast_p: nothing was timed on hardware.",
    ]
    if 0 < tally.timed < tally.right:
        lines.append(f"{tally.right - tally.timed} right files have no speed-up, and count as not faster.")
    return lines + [f"{tally.shrunk} ran at shrunk sizes."] * bool(tally.shrunk)


def render_sweep(tally: Tally, output: Path) -> Text:
    first, *others = headlines(tally)
    lines = [plain(first, "bold")]
    lines += [
        plain(f"  {tally.verdicts[each]:6} {each}", "red" if each.exit_code() else "green")
        for each in Verdict
        if tally.verdicts[each]
    ]
    lines += map(plain, others)
    if tally.causes:
        causes = ", ".join(f"{count} {kind}" for kind, count in tally.causes.most_common())
        lines += [Text(), plain(f"Causes: {causes}")]
    for verdict, file, message in sorted(tally.failures, key=lambda failure: failure[1]):
        shown = message if len(message) <= _WIDEST_MESSAGE else f"{message[: _WIDEST_MESSAGE - 1]}…"
        lines.append(plain(f"  {verdict.upper():9} {_near(file)}: {shown}"))
    if (more := tally.files - tally.right - len(tally.failures)) > 0:
        lines.append(plain(f"  and {more} more"))
    footer = [f"Results: {output}" + f" ({tally.resumed} were there already)" * bool(tally.resumed)]
    if tally.superseded:
        footer.append(f"{tally.superseded} older results no longer stood, and were moved to {output}.old")
    if tally.skipped:
        names = ", ".join(map(_near, tally.skipped[:_SHOWN])) + ", …" * (len(tally.skipped) > _SHOWN)
        footer.append(f"Passed over as problems or as other files' modules: {len(tally.skipped)} ({names})")
    return Text("\n").join([*lines, Text(), *(plain(line, "dim") for line in footer)])


def _near(file: str) -> str:
    return min(file, os.path.relpath(file), key=len).replace("\n", "\\n")
