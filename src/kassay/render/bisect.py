"""A result of `bisect` as text: the verdict, and then each checkpoint that was tried."""

from rich.cells import set_cell_size
from rich.text import Text

from kassay.render.terminal import literal, render
from kassay.results import Checkpoint, Result

_STYLES = {"right": "green", "wrong": "red", "unpaired": "dim"}
_SHOWN, _WIDEST_NAME = 30, 36


def render_bisection(result: Result) -> Text:
    checkpoints = result.checkpoints
    if not checkpoints:
        return render(result)
    shown = sorted(checkpoints[:_SHOWN], key=lambda each: each.position)
    rows = [("run", "line", "checkpoint", "state", "error", "compared with"), *map(_cells, shown)]
    widths = [min(max(Text(row[column]).cell_len for row in rows), _WIDEST_NAME) for column in range(5)]
    styles = ["dim", *(_STYLES.get(each.state, "yellow") for each in shown)]
    runs = max(each.run for each in checkpoints)
    lines = [render(result), Text(), literal(f"Checkpoints: {len(checkpoints)}, in {runs} run{'s' * (runs > 1)}.")]
    for row, style in zip(rows, styles, strict=True):
        lines.append(literal("  ".join(("", *map(set_cell_size, row, widths), row[-1])).rstrip(), style))
    if len(shown) < len(checkpoints):
        lines.append(literal(f"  The last {len(checkpoints) - len(shown)} are only in --json.", "dim"))
    return Text("\n").join(lines)


def _cells(checkpoint: Checkpoint) -> tuple[str, ...]:
    line = "" if checkpoint.line is None else str(checkpoint.line.line)
    error = "" if checkpoint.error is None else f"{checkpoint.error:.1e}"
    return str(checkpoint.run), line, " ".join(checkpoint.name.split()), checkpoint.state, error, checkpoint.reference
