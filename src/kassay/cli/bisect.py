"""`kassay bisect`."""

from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Option

from kassay.cli import flags
from kassay.cli.check_flags import CheckFlags, make_folder, with_check_flags
from kassay.cli.outputs import Outputs
from kassay.render.bisect import render_bisection
from kassay.render.progress import showing_progress
from kassay.workflows.bisect.stages import bisect_file


@with_check_flags("answer", "num_cards", "workloads", "max_elements")
def bisect(
    file: flags.OperatorFile,
    *,
    given: CheckFlags,
    json: flags.Json = None,
    html: flags.Html = None,
    junit: flags.Junit = None,
    keep: Annotated[Path | None, Option(metavar="DIR", help="Keep each run's instrumented copy of the kernel.")] = None,
) -> None:
    """Find the first wrong op on the device itself, with checkpoint tensors.

    Exit codes: 0 nothing is wrong, 2 invalid file, options or checkpoints, 3 unchecked, 4 error, 5 wrong or unsafe.
    """
    with Outputs([file], seed=given.seed, json=json, html=html, junit=junit) as outputs:
        with showing_progress(Console(stderr=True)) as progress:
            result = bisect_file(file, given.options(), keep=keep and make_folder(keep), progress=progress)
        outputs.finish(result, render_bisection(result))
