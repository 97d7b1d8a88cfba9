"""`kassay check`."""

import sys

from rich.console import Console

from kassay.cli import flags
from kassay.cli.check_flags import CheckFlags, Subject, with_check_flags
from kassay.cli.outputs import Outputs
from kassay.cli.ranks import leading
from kassay.render.progress import showing_progress
from kassay.render.terminal import render
from kassay.workflows.check.isolated import SERVICE
from kassay.workflows.check.stages import check_file


@with_check_flags()
def check(
    file: Subject,
    *,
    given: CheckFlags,
    json: flags.Json = None,
    html: flags.Html = None,
    junit: flags.Junit = None,
    show_output: flags.ShowOutput = False,
) -> None:
    """Compare an operator with its golden, or an answer with its problem, and give a verdict.

    Exit codes: 0 passed or fragile, 2 invalid file or options, 3 unchecked, 4 error, 5 wrong or unsafe.
    """
    with leading(SERVICE, file, echo if show_output else None) as job:  # noqa: SIM117
        with Outputs(given.files(file), seed=given.seed, json=json, html=html, junit=junit) as outputs:
            options = given.options(job)
            with showing_progress(Console(stderr=True, quiet=show_output)) as progress:
                result = check_file(file, options, progress=progress, echo=echo if show_output else None, job=job)
            outputs.finish(result, render(result))


def echo(output: bytes) -> None:
    sys.stderr.buffer.write(output)
    sys.stderr.flush()
