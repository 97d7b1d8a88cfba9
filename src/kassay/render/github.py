"""A result as GitHub Actions' annotations, which show each finding on its line of a pull request."""

import os
import re
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path

from kassay.render.tables import case_name, visible
from kassay.render.terminal import render_finding
from kassay.results import Finding, Result, Verdict

_IN_MESSAGES = {"%": "%25", "\r": "%0D", "\n": "%0A"}
_IN_PROPERTIES = {**_IN_MESSAGES, ":": "%3A", ",": "%2C"}
_COMMAND = re.compile(r"^\s*::|##\[", re.MULTILINE)


def is_running() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def annotations(result: Result, file: Path | None = None, words: Mapping[Verdict, str] | None = None) -> Iterator[str]:
    """One line for each finding but the notes. One with no suspect in the workspace is put on `file`."""
    for finding in result.findings:
        if finding.verdict is not Verdict.PASSED:
            word = (words or {}).get(finding.verdict, finding.verdict)
            title = f"kassay: {word.upper()} {result.operator} {case_name(finding.case)}".rstrip()
            properties = {**_place(finding, file), "title": visible(title)}
            level = "error" if finding.verdict.exit_code(strict=result.strict) else "warning"
            listed = ",".join(f"{name}={_escaped(value, _IN_PROPERTIES)}" for name, value in properties.items())
            message = "\n".join(line.plain for line in render_finding(finding, result.sources))
            yield f"::{level} {listed}::{_escaped(message, _IN_MESSAGES)}"


def guards(text: str) -> tuple[str, str]:
    """What to print before and after `text`, so that the runner takes none of the user's words for a command."""
    if not (is_running() and _COMMAND.search(text)):
        return "", ""
    token = secrets.token_hex(16)
    return f"::stop-commands::{token}\n", f"::{token}::\n"


def _place(finding: Finding, file: Path | None) -> dict[str, str]:
    workspace = Path(os.environ.get("GITHUB_WORKSPACE", ".")).resolve()
    places = [(Path(each.file), {"line": str(each.line)}) for each in finding.suspects]
    for path, line in (*places, *([] if file is None else [(file, {})])):
        if (path := path.resolve()).is_relative_to(workspace) and path.is_file():
            return {"file": visible(path.relative_to(workspace).as_posix()), **line}
    return {}


def _escaped(text: str, table: Mapping[str, str]) -> str:
    return text.translate({ord(character): code for character, code in table.items()})
