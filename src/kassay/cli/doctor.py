"""`kassay doctor`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from kassay.workflows.check.versions import versions


def doctor(
    output_dir: Annotated[Path | None, Option(metavar="DIR", help="Keep the reports of the backends' tests.")] = None,
) -> None:
    """Test this machine: what is installed, and each device and backend on something whose answer is known.

    It says how to get what is missing, and exits 4 if something that is present fails.
    """
    from kassay.workflows.doctor.stages import diagnose  # It loads NumPy, which no other command should wait for.

    print(", ".join(f"{name} {version}" for name, version in versions().items()))
    code = 0
    for each in diagnose(output_dir):
        print(f"{each.status.upper():8} {each.subject}: {each.words}", flush=True)
        code = max(code, each.status.exit_code)
    raise typer.Exit(code)
