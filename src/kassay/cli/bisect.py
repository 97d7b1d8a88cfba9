"""`kassay bisect`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from typer import Option

from kassay.cli import flags
from kassay.cli.check import make_folder
from kassay.errors import UsageError
from kassay.judge.cases import Variation
from kassay.render.bisect import render_bisection
from kassay.render.json_file import make_way, write_json
from kassay.render.progress import showing_progress
from kassay.results import Finding, Result, Verdict
from kassay.workflows.bisect import bisect_file
from kassay.workflows.options import CheckOptions

_DEFAULTS = CheckOptions()


def bisect(
    file: flags.OperatorFile,
    device: flags.Device = _DEFAULTS.device,
    target: flags.Target = _DEFAULTS.target,
    json: flags.Json = None,
    seed: flags.Seed = _DEFAULTS.seed,
    timeout: flags.Timeout = _DEFAULTS.timeout,
    atol: flags.Atol = None,
    rtol: flags.Rtol = None,
    only: flags.Only = None,
    variation: Annotated[
        str | None, Option(metavar="CHANGES", help="Bisect a generated case that check reported, such as N=65.")
    ] = None,
    keep: Annotated[Path | None, Option(metavar="DIR", help="Keep each run's instrumented copy of the kernel.")] = None,
    declared_only: Annotated[bool, Option("--declared-only", hidden=True)] = False,
    strict: flags.Strict = False,
    save_failure: flags.SaveFailure = None,
) -> None:
    """Find the first wrong op on the device itself, with checkpoint tensors.

    Exit codes: 0 nothing is wrong, 2 invalid file, options or checkpoints, 3 unchecked, 4 error, 5 wrong or unsafe.
    """
    if json is not None:
        if json.resolve() == file.resolve():
            raise UsageError(f"--json {json} would overwrite the operator file.")
        make_way(json)
    try:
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
        )
        with showing_progress(Console(stderr=True)) as progress:
            result = bisect_file(file, options, keep=keep and make_folder(keep), progress=progress)
    except UsageError as error:
        if json is not None:
            finding = Finding(kind="invalid", verdict=Verdict.ERROR, message=str(error))
            write_json(Result(operator=file.stem, platform=None, seed=seed, findings=(finding,)), json)
        raise
    if json is not None:
        write_json(result, json)
    Console().print(render_bisection(result), soft_wrap=True)
    raise typer.Exit(result.exit_code)
