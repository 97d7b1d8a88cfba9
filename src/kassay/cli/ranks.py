"""What the commands that run on several ranks share."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from kassay.errors import UsageError, WorkerLost
from kassay.workflows.processes.torchrun import Job, joined

NumCards = Annotated[
    int | None, typer.Option(metavar="N", help="The number of ranks: 1 by default, or as many as torchrun started.")
]


@contextmanager
def leading(service: str, file: Path, echo: Callable[[bytes], object] | None) -> Iterator[Job | None]:
    """Under torchrun only rank 0 enters the block. The others work for it, and exit as it does."""
    with joined() as job:
        if job is not None and job.seat.rank:
            try:
                raise typer.Exit(job.follow(service, file, echo))
            except WorkerLost as loss:
                print(f"kassay: {loss}", file=sys.stderr)
                raise typer.Exit(loss.finding.verdict.exit_code()) from None
        if job is None:
            yield None
            return
        code = 4
        try:
            yield job
            code = 0
        except typer.Exit as ending:
            code = ending.exit_code
            raise
        except UsageError as error:
            print(f"kassay: {error}", file=sys.stderr)
            raise typer.Exit(code := 2) from None
        finally:
            sys.stdout.flush()
            job.dismiss(code)


def count_ranks(num_cards: int | None, job: Job | None) -> int:
    if job is None:
        return 1 if num_cards is None else num_cards
    if num_cards not in (None, job.seat.world_size):
        raise UsageError(f"--num-cards is {num_cards}, but torchrun started {job.seat.world_size} ranks. Leave it out.")
    return job.seat.world_size
