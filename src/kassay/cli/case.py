"""`kassay case`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from typer import Option
from typer.core import TyperCommand

from kassay.cases.options import CaseMetric, CaseOptions, Mode, Shape
from kassay.errors import UsageError
from kassay.render.progress import showing_progress

_DEFAULTS = CaseOptions(case=Path())


class CaseCommand(TyperCommand):
    """An option takes a fixed number of words, so the dimensions after --shape are first joined into one."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        joined: list[str] = []
        for word in args:
            if joined[-2:-1] == ["--shape"] and re.fullmatch(r"-?[0-9]+", word):
                joined[-1] += f"x{word}"
            else:
                joined.append(word)
        return super().parse_args(ctx, joined)


def case(
    case: Annotated[Path, Option("--case", metavar="DIR", help="The folder that holds case.json.")],
    backend: Annotated[str | None, Option(metavar="NAME", help="By default, the one that the profile names.")] = None,
    soc_profile: Annotated[
        str | None, Option(metavar="SOC", help="By default, the matrix's only soc, or cpu. cpu and cuda are built in.")
    ] = None,
    profile: Annotated[Path | None, Option(metavar="FILE", help="Another chip's profile, or its folder.")] = None,
    device: Annotated[int, Option(metavar="INDEX", help="Which card.")] = _DEFAULTS.device,
    mode: Annotated[Mode, Option(help="run checks, and times where the case supports that.")] = _DEFAULTS.mode,
    variant: Annotated[
        list[str] | None, Option(metavar="NAME|all", help="fused by default. Give several to compare them.")
    ] = None,
    shape: Annotated[
        list[str] | None, Option(metavar="N N...", help="By default, every shape of the support matrix.")
    ] = None,
    warmup: Annotated[int, Option(metavar="N", help="Runs before the timed ones.")] = _DEFAULTS.warmup,
    repeat: Annotated[int, Option(metavar="N", help="Timed runs.")] = _DEFAULTS.repeat,
    metric: Annotated[CaseMetric, Option(help="The host's clock, or the device's profiler.")] = _DEFAULTS.metric,
    profiler: Annotated[bool, Option("--profiler", help="Run the profiler, whatever the metric.")] = False,
    output_dir: Annotated[Path, Option(metavar="DIR", help="Where each run gets a folder.")] = _DEFAULTS.output_dir,
    timeout: Annotated[float, Option(metavar="SECONDS", help="The time limit for each stage.")] = _DEFAULTS.timeout,
) -> None:
    """Run a case.json contract: check its variants, and compare fused with unfused.

    Exit codes: 0 passed, skipped or not applicable, 3 a required capability is missing, 4 failed, 5 wrong.
    """
    # They load NumPy and pydantic, which no other command should wait for.
    from kassay.render.case import render_runs
    from kassay.workflows.case.stages import run_case

    options = CaseOptions(
        case=case,
        backend=backend,
        soc_profile=soc_profile,
        profile=profile,
        device=device,
        mode=mode,
        warmup=warmup,
        repeat=repeat,
        profiler=profiler,
        metric=metric,
        variants=tuple(variant or _DEFAULTS.variants),
        shapes=tuple(map(_shape, shape or ())),
        output_dir=output_dir,
        timeout=timeout,
    )
    with showing_progress(Console(stderr=True)) as progress:
        runs = run_case(options, progress=progress)
    Console().print(render_runs(runs), soft_wrap=True)
    raise typer.Exit(max(run.status.exit_code for run in runs))


def _shape(text: str) -> Shape:
    if not re.fullmatch(r"[1-9][0-9]{0,17}([x, ]+[1-9][0-9]{0,17})*", text):
        raise UsageError(f"--shape takes positive whole numbers, such as --shape 128 130, not {text!r}.")
    return tuple(map(int, re.findall(r"[0-9]+", text)))
