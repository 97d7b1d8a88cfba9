"""`kassay bench`."""

from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Option

from kassay.cli import flags
from kassay.cli.check import echo, make_folder
from kassay.cli.outputs import Outputs
from kassay.cli.ranks import NumCards, count_ranks, leading
from kassay.render.bench import render_bench
from kassay.render.csv_file import write_csv
from kassay.render.progress import showing_progress
from kassay.timing.figures import BenchResult
from kassay.timing.protocol import TimingOptions
from kassay.workflows.bench import SERVICE, bench_file
from kassay.workflows.options import CheckOptions

_DEFAULTS, _TIMING = CheckOptions(), TimingOptions()


def bench(
    file: flags.OperatorFile,
    num_cards: NumCards = None,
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
    device: flags.Device = _DEFAULTS.device,
    target: flags.Target = _DEFAULTS.target,
    json: flags.Json = None,
    html: flags.Html = None,
    junit: flags.Junit = None,
    seed: flags.Seed = _DEFAULTS.seed,
    timeout: flags.Timeout = _DEFAULTS.timeout,
    atol: flags.Atol = None,
    rtol: flags.Rtol = None,
    only: flags.Only = None,
    declared_only: flags.DeclaredOnly = False,
    strict: flags.Strict = False,
    save_failure: flags.SaveFailure = None,
    show_output: flags.ShowOutput = False,
) -> None:
    """Check an operator, and if it is right, time it against its golden.

    With no GPU it counts bytes and operations instead of claiming a speed-up. Exit codes are those of check.
    """
    with leading(SERVICE, file, echo if show_output else None) as job:
        own = {"--output": (output, write_csv)}
        with Outputs([file], seed=seed, json=json, html=html, junit=junit, own=own, kind=BenchResult) as outputs:
            timing = TimingOptions(warmups=warmups, runs=runs, max_seconds=max_seconds, cache=cache, baseline=baseline)
            options = CheckOptions(
                device=device,
                target=target,
                seed=seed,
                timeout=timeout,
                atol=atol,
                rtol=rtol,
                only=tuple(only or ()),
                declared_only=declared_only,
                strict=strict,
                save_failure=save_failure and make_folder(save_failure),
                num_cards=count_ranks(num_cards, job),
            )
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
