"""The command line. Importing it does not import torch."""

import io
import sys

import typer

from kassay.cli import execute
from kassay.cli.bench import bench
from kassay.cli.bisect import bisect
from kassay.cli.case import CaseCommand, case
from kassay.cli.check import check
from kassay.cli.compare import compare
from kassay.cli.doctor import doctor
from kassay.cli.equiv import equiv
from kassay.cli.explain import explain
from kassay.cli.new import new
from kassay.cli.plan import plan
from kassay.cli.report import report
from kassay.cli.sweep import sweep
from kassay.errors import UsageError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(check)
app.command()(new)
app.command()(equiv)
app.command()(bisect)
app.command()(bench)
app.command(cls=CaseCommand)(case)
app.command()(report)
app.command()(plan)
app.command()(explain)
app.command()(sweep)
app.command()(compare)
app.command()(doctor)
app.command("exec", context_settings=execute.SETTINGS)(execute.execute)


@app.callback()
def kassay() -> None:
    """Is this accelerator kernel right? A verdict with or without the accelerator."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal that lacks a character must not cost the verdict.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="kassay")
    except UsageError as error:
        print(f"kassay: {error}", file=sys.stderr)
        sys.exit(2)
