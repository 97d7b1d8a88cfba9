"""`kassay check`."""

import sys
from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Option

from kassay.cli import flags
from kassay.cli.outputs import Outputs
from kassay.cli.ranks import NumCards, count_ranks, leading
from kassay.errors import UsageError
from kassay.judge.cases import Variation
from kassay.render.progress import showing_progress
from kassay.render.terminal import render
from kassay.workflows.check import check_file
from kassay.workflows.isolated import SERVICE
from kassay.workflows.options import CheckOptions

_DEFAULTS = CheckOptions()


def check(
    file: flags.OperatorFile,
    device: flags.Device = _DEFAULTS.device,
    target: flags.Target = _DEFAULTS.target,
    num_cards: NumCards = None,
    json: flags.Json = None,
    html: flags.Html = None,
    junit: flags.Junit = None,
    seed: flags.Seed = _DEFAULTS.seed,
    timeout: flags.Timeout = _DEFAULTS.timeout,
    atol: flags.Atol = None,
    rtol: flags.Rtol = None,
    only: flags.Only = None,
    variation: Annotated[
        str | None, Option(metavar="CHANGES", help="Run one generated case, such as N=65,layout=padded.")
    ] = None,
    declared_only: flags.DeclaredOnly = False,
    strict: flags.Strict = False,
    save_failure: flags.SaveFailure = None,
    show_output: flags.ShowOutput = False,
) -> None:
    """Compare an operator with its golden, and give a verdict.

    Exit codes: 0 passed or fragile, 2 invalid file or options, 3 unchecked, 4 error, 5 wrong or unsafe.
    """
    with leading(SERVICE, file, echo if show_output else None) as job:  # noqa: SIM117
        with Outputs([file], seed=seed, json=json, html=html, junit=junit) as outputs:
            options = CheckOptions(
                device=device,
                target=target,
                seed=seed,
                timeout=timeout,
                atol=atol,
                rtol=rtol,
                only=tuple(only or ()),
                variation=None if variation is None else Variation.parse(variation),
                declared_only=declared_only,
                strict=strict,
                save_failure=save_failure and make_folder(save_failure),
                num_cards=count_ranks(num_cards, job),
            )
            with showing_progress(Console(stderr=True, quiet=show_output)) as progress:
                result = check_file(file, options, progress=progress, echo=echo if show_output else None, job=job)
            outputs.finish(result, render(result))


def make_folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot make the folder {path}: {error.strerror}.") from error
    return path


def echo(output: bytes) -> None:
    sys.stderr.buffer.write(output)
    sys.stderr.flush()
