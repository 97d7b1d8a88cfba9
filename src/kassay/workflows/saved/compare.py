"""Find what got worse between two saved results."""

import json
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeVar

from kassay.results import Verdict
from kassay.timing.changes import Change, Comparison, Trend
from kassay.timing.figures import Metric, Side
from kassay.workflows.saved.reading import SavedCase, SavedResult, SavedTimes, SavedTiming, SavedWork

T = TypeVar("T", SavedCase, SavedTiming)

_MOST_HIDDEN = 0.1
"""How far past the threshold the intervals may leave room for a time to be, if it is to be called the same."""


def compare_results(before: SavedResult, after: SavedResult, threshold: float, metric: Metric | None) -> Comparison:
    """`threshold` is the share by which a figure may grow. With no `metric`, each case's headline clock is used."""
    changes, notes = list(_verdicts(before, after)), []
    if before.operator != after.operator:
        notes.append(f"The operators have different names: {before.operator} and {after.operator}.")
    if not before.timings:
        notes.append("The first result has no timings, so only verdicts were compared.")
    elif (setting := _setting(before)) != _setting(after) and after.executed_on is not None:
        reason = f"measured on {setting}, and then on {_setting(after)}"
        changes.append(Change(case={}, quantity="timings", trend=Trend.NOT_COMPARED, reason=reason))
    else:
        later = _by_case(after.timings)
        failing = any(change.trend.exit_code == Trend.WORSE.exit_code for change in changes)
        for key, old in _by_case(before.timings).items():
            if failing and key not in later:  # Its verdict says why.
                continue
            if (new := later.get(key)) is None or new.shapes != old.shapes:
                reason = "it has no timing in the second result" if new is None else "its shapes have changed"
                changes.append(Change(case=old.labels, quantity="timings", trend=Trend.NOT_COMPARED, reason=reason))
            elif before.executed_on == "cpu-engine" and metric is None:
                changes += _counts(old, new, threshold)
            else:
                changes.append(_time(old, new, threshold, metric or old.metric, before.executed_on))
        if before.executed_on == "cpu-engine":
            notes.append("These ran on the engine, so exact counts were compared, and no times.")
    if added := len(_declared(after).keys() - _declared(before).keys()):
        notes.append(f"Cases that only the second result has: {added}.")
    times = [change for change in changes if change.quantity.endswith(" time")]
    ratios = [change.ratio for change in times if change.ratio is not None]
    mean = statistics.geometric_mean(ratios) if ratios and len(ratios) == len(before.timings) else None
    return Comparison(
        operator=after.operator, threshold=threshold, changes=tuple(changes), notes=tuple(notes), geometric_mean=mean
    )


def _setting(result: SavedResult) -> str:
    return f"{result.num_cards} × {result.target or result.device} ({result.executed_on})"


def _by_case(items: Sequence[T]) -> dict[object, T]:
    """Cases are paired by their labels, and those with equal labels in their order."""
    seen: Counter[str] = Counter()
    found: dict[object, T] = {}
    for item in items:
        seen[key := json.dumps(item.labels, sort_keys=True)] += 1
        found[key, seen[key]] = item
    return found


def _declared(result: SavedResult) -> dict[object, SavedCase]:
    return _by_case([case for case in result.cases if not case.generated])


def _verdicts(before: SavedResult, after: SavedResult) -> Iterator[Change]:
    """A result that fails is never a pass, even if the one before it failed too."""
    later, explained = _declared(after), False
    for key, old in _declared(before).items():
        if (new := later.get(key)) is None:
            if not before.timings:
                yield Change(
                    case=old.labels, quantity="verdict", trend=Trend.NOT_COMPARED, reason="the second result lacks it"
                )
        elif old.verdict is not new.verdict or new.verdict.exit_code():
            explained |= new.verdict is after.verdict
            yield _verdict(old.labels, old.verdict, new.verdict, strict=after.strict)
    if not explained and (before.verdict is not after.verdict or after.verdict.exit_code(strict=after.strict)):
        yield _verdict({}, before.verdict, after.verdict, strict=after.strict)
    if not _declared(before):
        yield Change(case={}, quantity="verdict", trend=Trend.NOT_COMPARED, reason="the first result has no cases")


def _verdict(case: dict[str, object], old: Verdict, new: Verdict, *, strict: bool) -> Change:
    trend = Trend.BETTER if new.gravity < old.gravity else Trend.WORSE
    if (new.exit_code(strict=strict) and trend is Trend.BETTER) or old is new:
        trend = Trend.STILL_FAILS
    return Change(case=case, quantity="verdict", trend=trend, before=old, after=new)


def _counts(old: SavedTiming, new: SavedTiming, threshold: float) -> Iterator[Change]:
    def totals(work: SavedWork) -> dict[str, int]:
        return {
            "traffic": work.loaded_bytes + work.stored_bytes,
            "operations": work.vector_operations + sum(work.matrix_operations.values()),
            "collective traffic": work.collective_bytes,
        }

    if old.counts is None or new.counts is None:
        yield Change(case=old.labels, quantity="traffic", trend=Trend.NOT_COMPARED, reason="a result has no counts")
        return
    later = totals(new.counts.custom)
    for quantity, was in totals(old.counts.custom).items():
        now = later[quantity]
        trend = (
            Trend.WORSE if now > was * (1 + threshold) else Trend.BETTER if was > now * (1 + threshold) else Trend.SAME
        )
        if was or now or quantity == "traffic":
            yield Change(
                case=old.labels, quantity=quantity, trend=trend, before=was, after=now, ratio=now / was if was else None
            )


def _time(old: SavedTiming, new: SavedTiming, threshold: float, metric: Metric, executed_on: str | None) -> Change:
    quantity, reason = f"{metric} time", ""
    if executed_on == "cpu-engine":
        reason = "times on the engine say nothing of a device"
    elif metric not in old.measures or metric not in new.measures:
        reason = "a result lacks this clock"
    elif old.cache != new.cache:
        reason = f"the cache was {old.cache}, and then {new.cache}"
    if reason:
        return Change(case=old.labels, quantity=quantity, trend=Trend.NOT_COMPARED, reason=reason)
    was, now = (each.measures[metric].times[Side.CUSTOM] for each in (old, new))
    ratio = now.median_us / was.median_us
    trend = Trend.SAME
    if ratio > 1 + threshold:
        trend = Trend.WORSE if _is_above(now, was) else Trend.CANNOT_TELL
    elif 1 / ratio > 1 + threshold and _is_above(was, now):
        trend = Trend.BETTER
    elif now.high_us is None or was.low_us is None or now.high_us / was.low_us > 1 + threshold + _MOST_HIDDEN:
        trend = Trend.CANNOT_TELL
    return Change(
        case=old.labels, quantity=quantity, trend=trend, before=was.median_us, after=now.median_us, ratio=ratio
    )


def _is_above(upper: SavedTimes, lower: SavedTimes) -> bool:
    return upper.low_us is not None and lower.high_us is not None and upper.low_us > lower.high_us
