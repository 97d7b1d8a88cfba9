"""`kassay plan`."""

from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Argument, Option

from kassay.cli import flags
from kassay.cli.check import echo
from kassay.cli.outputs import Outputs
from kassay.render.progress import showing_progress
from kassay.render.terminal import render
from kassay.workflows.plan.stages import check_plan_file


def plan(
    file: Annotated[Path, Argument(metavar="FILE", help="A Python file that defines make_plan(plan).")],
    profile: Annotated[Path | None, Option(metavar="PATH", help="A chip's profile, in place of PROFILE.")] = None,
    json: flags.Json = None,
    html: flags.Html = None,
    junit: flags.Junit = None,
    timeout: Annotated[float, Option(metavar="SECONDS", help="The time limit for each case.")] = 60.0,
    show_output: flags.ShowOutput = False,
) -> None:
    """Check a tiling plan before any kernel exists: its tasks, its buffers and its pipelines.

    Exit codes: 0 passed, 2 invalid file or options, 3 unchecked, 4 error or deadlock, 5 wrong or unsafe.
    """
    inputs = [file] if profile is None else [file, profile]
    with Outputs(inputs, json=json, html=html, junit=junit, noun="the plan or its profile") as outputs:
        with showing_progress(Console(stderr=True, quiet=show_output)) as progress:
            result = check_plan_file(
                file, profile=profile, timeout=timeout, progress=progress, echo=echo if show_output else None
            )
        outputs.finish(result, render(result))
