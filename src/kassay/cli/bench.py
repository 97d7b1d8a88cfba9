"""`kassay bench`."""

from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Option

from kassay.cli import flags
from kassay.cli.check import echo
from kassay.cli.check_flags import CheckFlags, Subject, with_check_flags
from kassay.cli.outputs import Outputs
from kassay.cli.ranks import leading
from kassay.render.bench import render_bench
from kassay.render.csv_file import write_csv
from kassay.render.progress import showing_progress
from kassay.timing.figures import BenchResult
from kassay.timing.protocol import TimingOptions
from kassay.workflows.bench.stages import SERVICE, bench_file

_TIMING = TimingOptions()


@with_check_flags("variation")
def bench(
    file: Subject,
    *,
    given: CheckFlags,
    output: Annotated[Path | None, Option(metavar="CSV", help="Write one row for each case.")] = None,
    correctness_only: Annotated[bool, Option("--correctness-only", help="Check, and do not time.")] = False,
    baseline: Annotated[
        str, Option(metavar="golden|compile", help="compile also times the golden under torch.compile.")
    ] = _TIMING.baseline,
    cache: Annotated[
        str, Option(metavar="cold|warm", help="cold empties the device's cache before each call.")
    ] = _TIMING.cache,
    warmups: Annotated[int, Option(metavar="N", help="The least number of warm-up calls a side.")] = _TIMING.warmups,
    runs: Annotated[int, Option(metavar="N", help="The least number of timed calls a side.")] = _TIMING.runs,
    max_seconds: Annotated[
        float, Option(metavar="SECONDS", help="How long a case may go on past those numbers, to become stable.")
    ] = _TIMING.max_seconds,
    json: flags.Json = None,
    html: flags.Html = None,
    junit: flags.Junit = None,
    show_output: flags.ShowOutput = False,
) -> None:
    """Check an operator, and if it is right, time it against its golden.

    With no GPU it counts bytes and operations instead of claiming a speed-up. Exit codes are those of check.
    """
    with leading(SERVICE, file, echo if show_output else None) as job:
        own = {"--output": (output, write_csv)}
        with Outputs(
            given.files(file), seed=given.seed, json=json, html=html, junit=junit, own=own, kind=BenchResult
        ) as outputs:
            timing = TimingOptions(warmups=warmups, runs=runs, max_seconds=max_seconds, cache=cache, baseline=baseline)
            options = given.options(job)
            with showing_progress(Console(stderr=True, quiet=show_output)) as progress:
                result = bench_file(
                    file,
                    options,
                    None if correctness_only else timing,
                    progress=progress,
                    echo=echo if show_output else None,
                    job=job,
                )
            outputs.finish(result, render_bench(result))
