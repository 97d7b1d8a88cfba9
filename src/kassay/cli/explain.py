"""`kassay explain`."""

from typing import Annotated

from rich.console import Console
from typer import Argument

from kassay.explanations import all_entries, find_entry
from kassay.render.explanation import render_entry, render_index


def explain(
    name: Annotated[
        list[str] | None, Argument(metavar="[NAME]", help="A finding's kind, or a contract's known mistake.")
    ] = None,
) -> None:
    """Give the cause, a counter-example and the fix of a finding or a known mistake. With no name, list them.

    Exit codes: 0 found, 2 unknown name.
    """
    console = Console()
    text = render_entry(find_entry(" ".join(name)), console.width) if name else render_index(all_entries())
    console.print(text, soft_wrap=True)
