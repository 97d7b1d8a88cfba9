"""`kassay compare`."""

import math
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from typer import Argument, Option

from kassay.cli.outputs import reserve
from kassay.errors import UsageError
from kassay.render.changes import changes_as_json, render_changes
from kassay.render.json_file import write_document
from kassay.timing.figures import Metric


def compare(
    before: Annotated[Path, Argument(metavar="A.json", help="The earlier result, from --json.")],
    after: Annotated[Path, Argument(metavar="B.json", help="The later one.")],
    threshold: Annotated[float, Option(metavar="PERCENT", help="How much a time or a count may grow.")] = 5.0,
    clock: Annotated[Metric | None, Option(help="The clock to compare by, in place of the headline one.")] = None,
    json: Annotated[Path | None, Option(metavar="PATH", help="Also write the changes as JSON.")] = None,
) -> None:
    """Say what got worse between two saved results of bench or check.

    Exit codes: 0 nothing, 2 invalid file or options, 3 something cannot be compared, 5 worse or still failing.
    """
    # They load pydantic, which no other command should wait for.
    from kassay.workflows.saved.compare import compare_results
    from kassay.workflows.saved.reading import read_result

    reserve({"--json": json}, [before, after], "a result that is being compared")
    if not 0 <= threshold < math.inf:
        raise UsageError(f"--threshold must be a finite percentage, 0 or more, not {threshold:g}.")
    comparison = compare_results(read_result(before), read_result(after), threshold / 100, clock)
    if json is not None:
        write_document(changes_as_json(comparison), json)
    Console().print(render_changes(comparison), soft_wrap=True)
    raise typer.Exit(comparison.trend.exit_code)
