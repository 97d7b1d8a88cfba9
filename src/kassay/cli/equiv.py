"""`kassay equiv`."""

from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Argument, Option

from kassay.cli import flags
from kassay.cli.outputs import Outputs
from kassay.errors import UsageError
from kassay.render.progress import showing_progress
from kassay.render.terminal import render
from kassay.workflows.check.options import CheckOptions

_DEFAULTS = CheckOptions()


def equiv(
    first: Annotated[Path, Argument(metavar="A", help="An operator file. Its cases and inputs are used.")],
    second: Annotated[Path | None, Argument(metavar="[B]", help="Another. Without it, A's golden is used.")] = None,
    arithmetic: Annotated[
        str, Option(metavar="wide|fpsan", help="What both sides compute in: float64, or also FpSan's exact payloads.")
    ] = "wide",
    device: Annotated[str, Option(metavar="auto|cpu|cuda", help="Where fpsan runs. On cuda it is Triton's.")] = "cpu",
    target: flags.Target = _DEFAULTS.target,
    json: flags.Json = None,
    html: flags.Html = None,
    junit: flags.Junit = None,
    seed: flags.Seed = _DEFAULTS.seed,
    timeout: flags.Timeout = _DEFAULTS.timeout,
    only: flags.Only = None,
) -> None:
    """Say whether two operators, or one and its golden, compute the same formula.

    Exit codes: 0 same, 2 invalid file or options, 3 undecided, 4 error, 5 different or unsafe.
    """
    from kassay.workflows.equiv.payloads import equiv_on_payloads
    from kassay.workflows.equiv.stages import (  # It loads NumPy, which no other command should wait for.
        ANSWERS,
        equiv_files,
    )

    paths = [first] if second is None else [first, second]
    with Outputs(paths, seed=seed, json=json, html=html, junit=junit) as outputs:
        if arithmetic not in ("wide", "fpsan"):
            raise UsageError(f"--arithmetic cannot be {arithmetic!r}. Choose wide or fpsan.")
        if arithmetic == "wide" and device not in ("auto", "cpu"):
            raise UsageError(f"wide runs only on the CPU engine. --device {device} needs --arithmetic fpsan.")
        options = CheckOptions(device=device, target=target, seed=seed, timeout=timeout, only=tuple(only or ()))
        with showing_progress(Console(stderr=True)) as progress:
            result = (equiv_files if arithmetic == "wide" else equiv_on_payloads)(paths, options, progress=progress)
        outputs.finish(result, render(result, ANSWERS), ANSWERS)
