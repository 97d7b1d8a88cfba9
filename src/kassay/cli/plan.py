"""`kassay plan`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from typer import Argument, Option

from kassay.cli import flags
from kassay.cli.check import echo
from kassay.errors import UsageError
from kassay.render.json_file import make_way, write_json
from kassay.render.progress import showing_progress
from kassay.render.terminal import render
from kassay.results import Finding, Result, Verdict
from kassay.workflows.plan import check_plan_file


def plan(
    file: Annotated[Path, Argument(metavar="FILE", help="A Python file that defines make_plan(plan).")],
    profile: Annotated[Path | None, Option(metavar="PATH", help="A chip's profile, in place of PROFILE.")] = None,
    json: flags.Json = None,
    timeout: Annotated[float, Option(metavar="SECONDS", help="The time limit for each case.")] = 60.0,
    show_output: flags.ShowOutput = False,
) -> None:
    """Check a tiling plan before any kernel exists: its tasks, its buffers and its pipelines.

    Exit codes: 0 passed, 2 invalid file or options, 3 unchecked, 4 error or deadlock, 5 wrong or unsafe.
    """
    if json is not None:
        if json.resolve() in (path.resolve() for path in (file, profile) if path):
            raise UsageError(f"--json {json} would overwrite the plan or its profile.")
        make_way(json)
    try:
        with showing_progress(Console(stderr=True, quiet=show_output)) as progress:
            result = check_plan_file(
                file, profile=profile, timeout=timeout, progress=progress, echo=echo if show_output else None
            )
    except UsageError as error:
        if json is not None:
            finding = Finding(kind="invalid", verdict=Verdict.ERROR, message=str(error))
            write_json(Result(operator=file.stem, platform=None, seed=0, findings=(finding,)), json)
        raise
    if json is not None:
        write_json(result, json)
    Console().print(render(result), soft_wrap=True)
    raise typer.Exit(result.exit_code)
