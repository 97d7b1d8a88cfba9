"""`kassay report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from kassay.cli import flags
from kassay.cli.outputs import Outputs
from kassay.cli.sweep import deliver_sweep
from kassay.render.bench import render_bench
from kassay.render.bisect import render_bisection
from kassay.render.program import render_program
from kassay.render.terminal import render
from kassay.timing.figures import BenchResult
from kassay.workflows.execute.stages import Execution


def report(
    saved: Annotated[Path, Argument(metavar="RESULT.json", help="A result that --json wrote, or a sweep's lines.")],
    html: flags.Html = None,
    junit: flags.Junit = None,
) -> None:
    """Show a saved result again, or turn it into an HTML report or JUnit XML. Nothing is run.

    Exit codes: 0 whatever the result's verdict, 2 invalid file or options.
    """
    # They load pydantic and NumPy, which no other command should wait for.
    from kassay.workflows.equiv.stages import ANSWERS, Equivalence
    from kassay.workflows.saved.reopening import reopen
    from kassay.workflows.sweep.ledger import is_ledger
    from kassay.workflows.sweep.reading import tally_of

    with Outputs([saved], html=html, junit=junit, noun="the saved result") as outputs:
        if is_ledger(saved):
            return deliver_sweep(tally_of(saved), saved, html, junit)
        match result := reopen(saved):
            case BenchResult():
                outputs.deliver(result, render_bench(result))
            case Equivalence():
                outputs.deliver(result, render(result, ANSWERS), ANSWERS)
            case Execution():
                outputs.deliver(result, render_program(result, result.launches))
            case _ if result.checkpoints:
                outputs.deliver(result, render_bisection(result))
            case _:
                outputs.deliver(result, render(result))
