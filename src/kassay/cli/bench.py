"""`kassay bench`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from typer import Option

from kassay.cli import flags
from kassay.cli.check import echo
from kassay.cli.check_flags import CheckFlags, Subject, with_check_flags
from kassay.cli.ranks import leading
from kassay.errors import UsageError
from kassay.render.bench import render_bench
from kassay.render.csv_file import write_csv
from kassay.render.json_file import make_way, write_json
from kassay.render.progress import showing_progress
from kassay.results import Finding, Verdict
from kassay.timing.figures import BenchResult
from kassay.timing.protocol import TimingOptions
from kassay.workflows.bench import SERVICE, bench_file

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
    show_output: flags.ShowOutput = False,
) -> None:
    """Check an operator, and if it is right, time it against its golden.

    With no GPU it counts bytes and operations instead of claiming a speed-up. Exit codes are those of check.
    """

    def write(result: BenchResult) -> None:
        if output is not None:
            write_csv(result, output)
        if json is not None:
            write_json(result, json)

    with leading(SERVICE, file, echo if show_output else None) as job:
        _make_way(given.files(file), {"--output": output, "--json": json})
        try:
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
        except UsageError as error:
            finding = Finding(kind="invalid", verdict=Verdict.ERROR, message=str(error))
            write(BenchResult(operator=file.stem, platform=None, seed=given.seed, findings=(finding,)))
            raise
        write(result)
        Console().print(render_bench(result), soft_wrap=True)
        raise typer.Exit(result.exit_code)


def _make_way(files: list[Path], given: dict[str, Path | None]) -> None:
    paths = {option: path for option, path in given.items() if path is not None}
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise UsageError("--output and --json name the same file.")
    for option, path in paths.items():
        if path.resolve() in (file.resolve() for file in files):
            raise UsageError(f"{option} {path} would overwrite the operator file.")
    for option, path in paths.items():
        make_way(path, option)
