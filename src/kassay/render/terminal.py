"""A result as text for a person, with the verdict first."""

import linecache
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from rich.text import Text

from kassay.results import Finding, Result, SourceLine, Verdict

_STYLES = {
    Verdict.PASSED: "bold green",
    Verdict.FRAGILE: "bold yellow",
    Verdict.UNCHECKED: "bold yellow",
    Verdict.ERROR: "bold red",
    Verdict.WRONG: "bold red",
    Verdict.UNSAFE: "bold red",
}
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_SHOWN_SUSPECTS = 3
_SHOWN_CASES = 4
_SHOWN_NOTES = 4


def render(result: Result, words: Mapping[Verdict, str] | None = None) -> Text:
    """`.plain` is the same without colour. `words` are a command's own names for the verdicts."""
    faults = [finding for finding in result.findings if finding.verdict is not Verdict.PASSED]
    heading = [result.operator, _labels(faults[0].case) if faults else _tally(result), _platform(result)]
    lines = [_heading(result.verdict, heading, words)]
    for position, finding in enumerate(faults):
        if position:
            lines += [Text(), _heading(finding.verdict, [_labels(finding.case)], words)]
        lines += render_finding(finding)
    notes = result.findings[len(faults) :]
    shown = () if result.exit_code else notes[:_SHOWN_NOTES]
    for note in shown:
        lines += [Text()] * (len(lines) > 1)
        first, *rest = render_finding(replace(note, suspects=note.suspects[:2]))
        lines += [Text.assemble(("Note: ", "bold"), first), *rest]
    footer = [f"Ran {_tally(result)}."] if faults and result.cases else []
    if len(shown) < len(notes):
        footer.append(f"Notes that are only in --json: {len(notes) - len(shown)}.")
    if result.not_checked and not result.exit_code:
        footer.append(f"Not checked: {'; '.join(result.not_checked)}.")
    lines += [Text()] * (len(lines) > 1 and bool(footer)) + [_text(line, "dim") for line in footer]
    return Text("\n").join(lines)


def render_finding(finding: Finding) -> list[Text]:
    lines = [_text(finding.message)]
    file = None
    for suspect in finding.suspects[:_SHOWN_SUSPECTS]:
        if suspect.file != file:
            file = suspect.file
            lines.append(_text(f"  {Path(file).name}", "dim"))
        lines += _excerpt(suspect, context=int(len(finding.suspects) == 1 and finding.verdict is not Verdict.PASSED))
    if finding.other_cases and finding.verdict is not Verdict.PASSED:
        more = len(finding.other_cases) - _SHOWN_CASES
        others = "; ".join(map(_labels, finding.other_cases[:_SHOWN_CASES]))
        lines.append(_text(f"Also in: {others}" + (f"; and {more} more" if more > 0 else "")))
    if finding.repeat:
        lines.append(_text(f"Again: {finding.repeat}"))
    return lines


def _excerpt(suspect: SourceLine, context: int) -> Iterator[Text]:
    for number in range(suspect.line - context, suspect.line + context + 1):
        source, marked = linecache.getline(suspect.file, number).rstrip(), number == suspect.line
        if source or marked:
            yield _text(f"  {'>' if marked else ' '} {number:3} | {source[:300]}", "bold" if marked else "dim")


def _heading(verdict: Verdict, parts: list[str], words: Mapping[Verdict, str] | None = None) -> Text:
    word = (words or {}).get(verdict, verdict)
    return Text("  ").join([Text(word.upper(), _STYLES[verdict]), *(_text(part) for part in parts if part)])


def _labels(labels: Mapping[str, object]) -> str:
    return " ".join(f"{name}={value}" for name, value in labels.items()).replace("\n", "\\n")


def _tally(result: Result) -> str:
    parts = []
    for generated, word in ((False, "declared"), (True, "generated")):
        cases = [case for case in result.cases if case.generated is generated]
        failed = sum(case.verdict is not Verdict.PASSED for case in cases)
        if cases:
            parts.append(f"{len(cases)} {word}" + (f" ({failed} not passed)" if failed else ""))
    return " and ".join(parts) + {0: "", 1: " case"}.get(len(result.cases), " cases")


def _platform(result: Result) -> str:
    if result.platform is None:
        return ""
    detail = f"as {result.platform.target}" if result.platform.target else result.platform.device
    return f"({result.platform.executed_on}, {detail})"


def _text(words: str, style: str = "") -> Text:
    """The user's words are never markup, and never control the terminal."""
    return Text(_CONTROL.sub(lambda match: ascii(match[0])[1:-1], words), style)
