"""A result as text for a person, with the verdict first."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rich.cells import cell_len
from rich.text import Text

from kassay.render.excerpts import text_at
from kassay.render.tables import visible
from kassay.results import Excerpt, Finding, Result, Verdict

_STYLES = {
    Verdict.PASSED: "bold green",
    Verdict.FRAGILE: "bold yellow",
    Verdict.UNCHECKED: "bold yellow",
    Verdict.ERROR: "bold red",
    Verdict.WRONG: "bold red",
    Verdict.UNSAFE: "bold red",
}
_SHOWN_SUSPECTS = 3
_WIDEST_SOURCE = 72
_SHOWN_CASES = 4
_SHOWN_NOTES = 4


def render(result: Result, words: Mapping[Verdict, str] | None = None) -> Text:
    """`.plain` is the same without colour. `words` are a command's own names for the verdicts."""
    faults = [finding for finding in result.findings if finding.verdict is not Verdict.PASSED]
    heading = [result.operator, _labels(faults[0].case) if faults else tally(result), _platform(result)]
    lines = [_heading(result.verdict, heading, words)]
    for position, finding in enumerate(faults):
        if position:
            lines += [Text(), _heading(finding.verdict, [_labels(finding.case)], words)]
        lines += render_finding(finding, result.sources)
    notes = result.findings[len(faults) :]
    shown = () if result.exit_code else notes[:_SHOWN_NOTES]
    for note in shown:
        lines += [Text()] * (len(lines) > 1)
        first, *rest = render_finding(replace(note, suspects=note.suspects[:2]), result.sources)
        lines += [Text.assemble(("Note: ", "bold"), first), *rest]
    footer = _pointer(faults) + ([f"Ran {tally(result)}."] if faults and result.cases else [])
    if len(shown) < len(notes):
        footer.append(f"Notes that are only in --json: {len(notes) - len(shown)}.")
    if result.not_checked and not result.exit_code:
        footer.append(f"Not checked: {'; '.join(result.not_checked)}.")
    lines += [Text()] * (len(lines) > 1 and bool(footer)) + [literal(line, "dim") for line in footer]
    return Text("\n").join(lines)


def _pointer(faults: Sequence[Finding]) -> list[str]:
    """Nothing else shows a finding's name. A diagnosis has its own."""
    kinds = dict.fromkeys(finding.kind for finding in faults if finding.kind and not finding.mistakes)
    return [f"Explained in: {'; '.join(f'kassay explain {kind}' for kind in kinds)}"] * bool(kinds)


def render_finding(finding: Finding, excerpts: Sequence[Excerpt] | None = None) -> list[Text]:
    """With no `excerpts`, the source is read from its files."""
    lines = [literal(finding.message)]
    lines += _listing(finding, excerpts)
    if (edit := finding.edit) is not None:
        lines.append(literal(f"This edit to line {edit.line.line} cures every case that was tried:"))
        lines += [literal(f"  - {edit.old.strip()}", "red"), literal(f"  + {edit.new.strip()}", "green")]
    if finding.other_cases and finding.verdict is not Verdict.PASSED:
        more = len(finding.other_cases) - _SHOWN_CASES
        others = "; ".join(map(_labels, finding.other_cases[:_SHOWN_CASES]))
        lines.append(literal(f"Also in: {others}" + (f"; and {more} more" if more > 0 else "")))
    if finding.repeat:
        lines.append(literal(f"Again: {finding.repeat}"))
    return lines


def _listing(finding: Finding, excerpts: Sequence[Excerpt] | None) -> Iterator[Text]:
    """The suspects and the lines with remarks, in the order of the source."""
    suspects, remarks = finding.suspects[:_SHOWN_SUSPECTS], {each.line: each.text for each in finding.remarks}
    shown = {*suspects, *remarks}
    if len(shown) == 1 and finding.verdict is not Verdict.PASSED:
        shown |= {replace(line, line=line.line + step) for line in shown for step in (-1, 1)}
    sources = {line: text_at(line, excerpts) for line in sorted(shown)}
    for file in dict.fromkeys(line.file for line in (*suspects, *remarks)):
        here = {line: text for line, text in sources.items() if line.file == file and (text or line in suspects)}
        width = min(max((cell_len(here.get(line, "")) for line in remarks), default=0), _WIDEST_SOURCE)
        yield literal(f"  {Path(file).name}", "dim")
        for line, text in here.items():
            rank = suspects.index(line) + 1 if line in suspects else 0
            mark = "  " if not rank else f"{rank}>" if len(suspects) > 1 else " >"
            row = literal(f" {mark} {line.line:3} | {text}", "bold" if rank else "dim")
            yield (
                row + literal(f"{' ' * (width - cell_len(text))}  # {remarks[line]}", "cyan")
                if line in remarks
                else row
            )


def _heading(verdict: Verdict, parts: list[str], words: Mapping[Verdict, str] | None = None) -> Text:
    word = (words or {}).get(verdict, verdict)
    return Text("  ").join([Text(word.upper(), _STYLES[verdict]), *(literal(part) for part in parts if part)])


def _labels(labels: Mapping[str, object]) -> str:
    return " ".join(f"{name}={value}" for name, value in labels.items()).replace("\n", "\\n")


def tally(result: Result) -> str:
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


def literal(words: str, style: str = "") -> Text:
    """The user's words are never markup, and never control the terminal."""
    return Text(visible(words), style)
