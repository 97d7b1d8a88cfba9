"""What changed between two saved results, as text for a person and as JSON."""

from dataclasses import asdict
from typing import Any

from rich.text import Text

from kassay.render.json_file import SCHEMA_VERSION
from kassay.render.tables import amount, case_name, duration, plain, size, table
from kassay.timing.changes import Change, Comparison, Trend

_STYLES = {0: "green", 3: "yellow", 5: "red"}
_UNITS = {"time": duration, "traffic": size, "operations": amount}


def render_changes(comparison: Comparison) -> Text:
    trend = comparison.trend
    heading = Text(trend.upper(), f"bold {_STYLES[trend.exit_code]}")
    lines = [heading + plain(f"  {comparison.operator}  (threshold {comparison.threshold * 100:g}%)")]
    if comparison.changes:
        rows = [_row(change) for change in comparison.changes]
        lines += table(("case", "what", "before", "after", "ratio", "trend"), rows, words=(0, 1, 5))
    if comparison.geometric_mean is not None:
        lines.append(plain(f"Geometric mean of the times, after over before: {comparison.geometric_mean:.3f}."))
    if any(change.trend is Trend.CANNOT_TELL for change in comparison.changes):
        lines.append(plain("Where the times are too noisy to tell, measure again with more --runs.", "dim"))
    return Text("\n").join([*lines, *(plain(note, "dim") for note in comparison.notes)])


def changes_as_json(comparison: Comparison) -> dict[str, Any]:
    return {"schema_version": SCHEMA_VERSION, "trend": comparison.trend, **asdict(comparison)}


def _row(change: Change) -> list[str | Text]:
    def figure(value: float | str | None) -> str:
        return _UNITS[change.quantity.split()[-1]](value) if isinstance(value, int | float) else value or ""

    trend = plain(
        f"{change.trend}: {change.reason}" if change.reason else change.trend, _STYLES[change.trend.exit_code]
    )
    ratio = "" if change.ratio is None else f"{change.ratio:.3f}"
    return [case_name(change.case) or "all", change.quantity, figure(change.before), figure(change.after), ratio, trend]
