"""What came of running a whole program, as text for a person."""

from rich.text import Text

from kassay.render.terminal import render
from kassay.results import Result


def render_program(result: Result, launches: int) -> Text:
    text = render(result)
    if launches:
        count = f"{launches} kernel launch{'es' * (launches != 1)}"
        text.append(f"\n{count} ran on the CPU. Timings that the program printed are not a GPU's.", "dim")
    return text
