"""`kassay sweep`."""

import sys
from collections.abc import Container
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from typer import Argument, Option

from kassay.cli import flags
from kassay.cli.check_flags import CheckFlags, with_check_flags
from kassay.cli.outputs import Outputs, show
from kassay.errors import UsageError
from kassay.render import github
from kassay.render.json_file import SCHEMA_VERSION, write_document, write_whole
from kassay.render.progress import showing_progress
from kassay.timing.protocol import TimingOptions
from kassay.timing.tally import Tally

_ANNOTATIONS = 50
"""GitHub shows no more for a job."""


@with_check_flags("answer", "num_cards", "only", "variation", "save_failure", "workloads")
def sweep(
    paths: Annotated[
        list[Path], Argument(metavar="PATH...", help="Operator files, answers and solutions, or folders of them.")
    ],
    *,
    given: CheckFlags,
    problems: Annotated[
        Path | None, Option(metavar="PATH", help="The problem that the files answer, or a folder of problems.")
    ] = None,
    output: Annotated[
        Path, Option(metavar="JSONL", help="One line for each file. A sweep resumes from what is there.")
    ] = Path("sweep.jsonl"),
    json: Annotated[Path | None, Option(metavar="PATH", help="Also write the summary as JSON.")] = None,
    html: flags.Html = None,
    junit: flags.Junit = None,
    jobs: Annotated[
        int | None, Option(metavar="N", help="Files at a time: by default one for each card, or else each core.")
    ] = None,
    file_timeout: Annotated[float, Option(metavar="SECONDS", help="The time limit for all of one file.")] = 600.0,
    memory: Annotated[
        float | None, Option(metavar="GIB", help="The memory limit for one file: by default an equal share.")
    ] = None,
    correctness_only: Annotated[bool, Option("--correctness-only", help="On a device, do not time.")] = False,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster; auto finds one.")] = None,
) -> None:
    """Judge many files with warm workers, and resume where an earlier sweep stopped.

    The files are code that runs with your rights: kassay is not a security sandbox.
    The exit code is the highest of any file's, and an invalid file counts as an error.
    """
    from kassay.workflows.sweep import stages as sweeping  # These load pydantic.
    from kassay.workflows.sweep.finding import find_items
    from kassay.workflows.sweep.judging import Terms

    named = [*paths, *filter(None, [problems]), output]
    outputs = Outputs(named, json=json, html=html, junit=junit, noun="a file that the sweep reads")
    try:
        timing = None if correctness_only else TimingOptions()
        terms = Terms(options=given.options(), timing=timing, file_seconds=file_timeout, memory_gib=memory)
        items, skipped = find_items(paths, problems)
    except UsageError:
        # No older report may stand. A JSON file may be a solution that has not been found yet.
        reports = (each if each and each.suffix != ".json" else None for each in (html, junit))
        with replace(outputs, json=None, html=next(reports), junit=next(reports)):
            raise
    may_clash = any(path is not None and path.exists() for path in (json, html, junit))
    with replace(outputs, inputs=[*named, *(file for item in items if may_clash for file in item.files())]):
        try:
            with showing_progress(Console(stderr=True)) as progress:
                tally = sweeping.sweep(items, output, terms, jobs=jobs, ray=ray, progress=progress)
        except KeyboardInterrupt:
            print(f"kassay: Stopped. {output} has the finished files, and the same command resumes.", file=sys.stderr)
            raise typer.Exit(130) from None
    tally.skipped = list(map(str, skipped))
    try:
        deliver_sweep(tally, output, html, junit, {str(item.file) for item in items})
    finally:
        if json is not None:
            write_document({"schema_version": SCHEMA_VERSION, **tally.as_json()}, json)
    raise typer.Exit(tally.exit_code)


def deliver_sweep(
    tally: Tally, output: Path, html: Path | None, junit: Path | None, files: Container[str] | None = None
) -> None:
    """Each report reads the lines again, so that no more than a few hundred results are held."""
    from kassay.render.html.page import page  # These load jinja2 and pydantic.
    from kassay.render.junit import junit_of_files
    from kassay.render.sweep import headlines, render_sweep
    from kassay.workflows.sweep.reading import results_in

    show(render_sweep(tally, output))
    if junit is not None:
        write_whole(junit, junit_of_files(result for _, result in results_in(output, files)))
    if html is not None:
        results = (result for _, result in results_in(output, files))
        write_whole(html, page(results, summary=headlines(tally)).encode())
    if github.is_running():
        lines = (line for file, result in results_in(output, files) for line in github.annotations(result, file))
        for line in islice(lines, _ANNOTATIONS):
            print(line)
