"""`kassay sweep`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from typer import Argument, Option

from kassay.cli.check_flags import CheckFlags, with_check_flags
from kassay.errors import UsageError
from kassay.render.json_file import SCHEMA_VERSION, make_way, write_document
from kassay.render.progress import showing_progress
from kassay.timing.protocol import TimingOptions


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
    from kassay.render.sweep import render_sweep  # These load pydantic.
    from kassay.workflows.sweeping import sweep as sweeping
    from kassay.workflows.sweeping.finding import find_items
    from kassay.workflows.sweeping.judging import Terms

    timing = None if correctness_only else TimingOptions()
    terms = Terms(options=given.options(), timing=timing, file_seconds=file_timeout, memory_gib=memory)
    items, skipped = find_items(paths, problems)
    if json is not None:
        read = (file for item in items for file in item.files()) if json.exists() else ()
        if json.resolve() == output.resolve() or json.suffix == ".py" or any(map(json.samefile, read)):
            raise UsageError(f"--json {json} would overwrite a file that the sweep reads.")
        make_way(json)
    try:
        with showing_progress(Console(stderr=True)) as progress:
            tally = sweeping.sweep(items, output, terms, jobs=jobs, ray=ray, progress=progress)
    except KeyboardInterrupt:
        print(f"kassay: Stopped. {output} has the finished files, and the same command resumes.", file=sys.stderr)
        raise typer.Exit(130) from None
    tally.skipped = list(map(str, skipped))
    Console().print(render_sweep(tally, output), soft_wrap=True)
    if json is not None:
        write_document({"schema_version": SCHEMA_VERSION, **tally.as_json()}, json)
    raise typer.Exit(tally.exit_code)
