"""`kassay check`."""

import sys

import typer
from rich.console import Console

from kassay.cli import flags
from kassay.cli.check_flags import CheckFlags, Subject, with_check_flags
from kassay.cli.ranks import leading
from kassay.errors import UsageError
from kassay.render.json_file import make_way, write_json
from kassay.render.progress import showing_progress
from kassay.render.terminal import render
from kassay.results import Finding, Result, Verdict
from kassay.workflows.check import check_file
from kassay.workflows.isolated import SERVICE


@with_check_flags()
def check(
    file: Subject,
    *,
    given: CheckFlags,
    json: flags.Json = None,
    show_output: flags.ShowOutput = False,
) -> None:
    """Compare an operator with its golden, or an answer with its problem, and give a verdict.

    Exit codes: 0 passed or fragile, 2 invalid file or options, 3 unchecked, 4 error, 5 wrong or unsafe.
    """
    with leading(SERVICE, file, echo if show_output else None) as job:
        if json is not None:
            if json.resolve() in (each.resolve() for each in given.files(file)):
                raise UsageError(f"--json {json} would overwrite the operator file.")
            make_way(json)
        try:
            options = given.options(job)
            with showing_progress(Console(stderr=True, quiet=show_output)) as progress:
                result = check_file(file, options, progress=progress, echo=echo if show_output else None, job=job)
        except UsageError as error:
            if json is not None:
                finding = Finding(kind="invalid", verdict=Verdict.ERROR, message=str(error))
                write_json(Result(operator=file.stem, platform=None, seed=given.seed, findings=(finding,)), json)
            raise
        if json is not None:
            write_json(result, json)
        Console().print(render(result), soft_wrap=True)
        raise typer.Exit(result.exit_code)


def echo(output: bytes) -> None:
    sys.stderr.buffer.write(output)
    sys.stderr.flush()
