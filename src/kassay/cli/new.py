"""`kassay new`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kassay.errors import UsageError


def new(
    contract: Annotated[str | None, Argument(metavar="CONTRACT", help="One of the names in --list.")] = None,
    file: Annotated[Path | None, Argument(metavar="FILE", help="The operator file to make.")] = None,
    show_list: Annotated[bool, Option("--list", help="Name the starters.")] = False,
) -> None:
    """Start from a known contract: write an operator file with a working Triton kernel.

    It never overwrites a file.
    """
    from kassay.workflows.new import starters, write_starter

    if show_list and contract is None:
        summaries = starters()
        for name, summary in summaries.items():
            print(f"{name:{max(map(len, summaries))}}  {summary}")
    elif show_list or contract is None or file is None:
        raise UsageError("Give a contract and a file, as in `kassay new softmax my_softmax.py`, or --list alone.")
    else:
        write_starter(contract, file)
        shown = f"./{file}" if str(file).startswith("-") else str(file)
        print(f"Wrote {file}. Next: {shlex.join(['kassay', 'check', shown])}")
