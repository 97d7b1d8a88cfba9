"""`kassay exec`."""

import math
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from typer import Argument, Option

from kassay.cli.outputs import reserve
from kassay.errors import UsageError
from kassay.render.json_file import write_json
from kassay.render.program import render_program
from kassay.targets import DEFAULT_TARGET, find_target
from kassay.workflows.execute import stages as workflow

SETTINGS = {"allow_interspersed_args": False, "ignore_unknown_options": True}
"""All that follows the script or the module is the program's."""


def execute(
    command: Annotated[list[str], Argument(metavar="SCRIPT|-m MODULE [ARGS]...", help="What would follow python.")],
    target: Annotated[str, Option(metavar="GPU", help="The GPU to pretend.")] = DEFAULT_TARGET.name,
    json: Annotated[Path | None, Option(metavar="PATH", help="Also write the result as JSON.")] = None,
    timeout: Annotated[float | None, Option(metavar="SECONDS", help="The time limit for the whole program.")] = None,
    strict: Annotated[bool, Option("--strict", help="Exit 5 if fragile, and 3 if no kernel was launched.")] = False,
) -> None:
    """Run a program written for a GPU on the CPU engine, with the safety checks.

    It exits 5 for an unsafe kernel, 4 for a crash or a time-out, 3 for a kernel that cannot be run, and otherwise
    with the program's own status.
    """
    gpu = find_target(target)
    if timeout is not None and not 0 < timeout < math.inf:
        raise UsageError(f"The timeout must be a finite number of seconds, more than 0, not {timeout:g}.")
    reserve({"--json": json}, [Path(command[0])], "the script")
    execution = workflow.execute(command, gpu, timeout=timeout, strict=strict)
    Console(stderr=True).print(render_program(execution, execution.launches), soft_wrap=True)
    if json is not None:
        write_json(execution, json)
    raise typer.Exit(execution.exit_code)
