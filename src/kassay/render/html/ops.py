"""Charts of single ops: how far off each is, and the checkpoints that `bisect` tried."""

from collections.abc import Sequence

from kassay.render.html.charts import Axis, Chart, Row
from kassay.render.html.heat import figure
from kassay.results import Checkpoint, OpError, SourceLine

_TONES = {"right": "good", "wrong": "bad", "unwritten": "bad", "zero": "bad", "intrusive": "warn", "scaled": "warn"}
_SHARE_WORDS = {"right": "matches", "scaled": "off by a factor", "unpaired": "no counterpart"}


def errors(ops: Sequence[OpError]) -> Chart:
    return _in_yardsticks(ops) if ops[0].unit == "yardsticks" else _in_shares(ops)


def checkpoints(tried: Sequence[Checkpoint]) -> Chart:
    first, last = min(each.position for each in tried), max(each.position for each in tried)
    axis = Axis(first - 0.5, last + 0.5)
    references = {each.reference for each in tried} - {""}
    rows = [
        Row(
            prefix=f"run {each.run}",
            label=each.name if each.line is None else f"{each.name} · {_place(each.line, tried)}",
            figure=each.state if each.error is None else f"{each.state}, {each.error:.1e}",
            detail=f"against {each.reference}" if each.reference and len(references) > 1 else "",
            tone=_TONES.get(each.state, "muted"),
            dot=axis.at(each.position),
        )
        for each in tried
    ]
    caption = (
        "In the order in which they were tried, each at its place among the kernel's ops. A figure is the largest "
        "difference from the reference, as a share of the reference's largest element."
    )
    if len(references) == 1:
        caption += f" The reference is {references.pop()}."
    return Chart(rows=rows, ticks=[(0.0, "earlier ops"), (1.0, "later ops")], caption=caption)


def _in_shares(ops: Sequence[OpError]) -> Chart:
    rows = []
    for op in ops:
        words = "gives NaN" if op.error is None else f"{max(op.error, 0.01):.0%} differ"
        bar = None if op.state != "wrong" or op.error is None else min(max(op.error, 0.01), 1.0)
        rows.append(_row(op, ops, _SHARE_WORDS.get(op.state, words), bar))
    caption = "Both sides ran in float64. A bar is the share of an op's values that the golden never had."
    if any(op.state == "wrong" for op in ops):
        caption += (
            " The first op in red is at the fault or just after it, though partial sums may differ with no fault."
        )
    elif all(op.state == "right" for op in ops):
        caption += " There are none, which points to a mask, an address, a bound or a missing step."
    return Chart(rows=rows, ticks=Axis(0, 1).ticks("{:.0%}".format), caption=caption)


def _in_yardsticks(ops: Sequence[OpError]) -> Chart:
    limit = ops[0].limit
    axis = Axis.over([0.3, 2 * limit, *(op.error for op in ops if op.error and op.error > 1)], is_log=True)
    rows = [
        _row(op, ops, "not finite", 1.0) if op.error is None else _row(op, ops, figure(op.error), axis.at(op.error))
        for op in ops
    ]
    caption = (
        f"The error of the result, in yardsticks, when one op rounds as written and all others run in float64. "
        f"Rounding explains up to {limit:g}, the dashed line."
    )
    return Chart(rows=rows, ticks=axis.ticks(), mark=axis.at(limit), caption=caption)


def _row(op: OpError, ops: Sequence[OpError], words: str, bar: float | None) -> Row:
    return Row(prefix=_place(op.line, ops), label=op.name, figure=words, tone=_TONES.get(op.state, "muted"), bar=bar)


def _place(line: SourceLine, among: Sequence[OpError | Checkpoint]) -> str:
    return f"line {line.line}" if all(x.line is None or x.line.file == line.file for x in among) else str(line)
