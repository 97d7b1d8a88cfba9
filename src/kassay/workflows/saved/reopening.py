"""Turn a saved result back into the `Result` that its command had."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from kassay.errors import UsageError
from kassay.render.excerpts import with_sources
from kassay.results import Result
from kassay.timing.figures import BenchResult, Side
from kassay.workflows.equiv.stages import Equivalence
from kassay.workflows.execute.stages import Execution
from kassay.workflows.saved.reading import checked, read_document, validating

_KINDS: dict[str, type[Result]] = {"timings": BenchResult, "answer": Equivalence, "launches": Execution}
"""By a field that only one command writes."""
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def reopen(path: Path) -> Result:
    """A result that was saved without its source gets that of the files that have not changed since."""
    return with_sources(revive(read_document(path, finite), path), lambda file: _is_older_source(Path(file), path))


def revive(data: dict[str, Any], path: Path) -> Result:
    saved = checked(data, path)
    kind = next((kind for marker, kind in _KINDS.items() if marker in data), Result)
    with validating(path):
        result: Result = _adapter(kind).validate_python({**data, "platform": saved.executed_on and data})
    if result.verdict is not saved.verdict:
        raise UsageError(f"{path} is damaged: its verdict is {saved.verdict}, but its findings say {result.verdict}.")
    for flaw in _flaws(result):
        raise UsageError(f"{path} is damaged: {flaw}.")
    return replace(result, findings=tuple(sorted(result.findings, key=lambda each: -each.verdict.gravity)))


def _flaws(result: Result) -> Iterator[str]:
    for heat in filter(None, (finding.heat_map for finding in result.findings)):
        sizes = (*heat.shape, *heat.pool, *(heat.allowed_range or ()), *(heat.wrong_range or ()))
        is_grid = len(set(map(len, heat.cells))) == 1 and heat.cells[0] and len(heat.worst) == len(heat.shape)
        if not is_grid or min(sizes) <= 0 or math.prod(heat.shape) < 2:
            yield f"the heat map of {heat.name} is not a grid of errors"
    timings = result.timings if isinstance(result, BenchResult) else ()
    for timing in timings:
        if any({Side.GOLDEN, *each.speedups} - each.times.keys() for each in timing.measures.values()):
            yield "a baseline's times are missing"
        if (timing.counts is None) != (timings[0].counts is None):
            yield "only some of its timings have counts"


def _is_older_source(file: Path, result: Path) -> bool:
    try:
        return file.suffix == ".py" and file.is_file() and file.stat().st_ctime <= result.stat().st_mtime
    except (OSError, ValueError):
        return False


def finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number
