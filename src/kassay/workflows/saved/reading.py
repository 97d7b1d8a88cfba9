"""Read a result that `--json` wrote."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from kassay.errors import UsageError
from kassay.render.json_file import SCHEMA_VERSION
from kassay.results import Verdict
from kassay.timing.figures import Metric, Side

_Time = Annotated[float, Field(gt=0)]
_Count = Annotated[int, Field(ge=0)]


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class SavedTimes(_Model):
    median_us: _Time
    low_us: _Time | None
    high_us: _Time | None


class SavedMeasure(_Model):
    times: dict[Side, SavedTimes]


class SavedWork(_Model):
    loaded_bytes: _Count
    stored_bytes: _Count
    collective_bytes: _Count
    vector_operations: _Count
    matrix_operations: dict[str, _Count]


class SavedCounts(_Model):
    custom: SavedWork


class SavedTiming(_Model):
    labels: dict[str, Any]
    shapes: list[list[int] | None]
    metric: Metric
    measures: dict[Metric, SavedMeasure]
    cache: str
    counts: SavedCounts | None


class SavedCase(_Model):
    labels: dict[str, Any]
    verdict: Verdict
    generated: bool


class SavedResult(_Model):
    """The fields that `compare` needs. Those of timings are absent from the results of other commands."""

    schema_version: int
    operator: str
    verdict: Verdict
    strict: bool
    executed_on: str | None
    device: str | None
    target: str | None
    cases: list[SavedCase]
    num_cards: int = 1
    timings: list[SavedTiming] = []


def _number(text: str) -> float:
    """JSON has one type of number, so a label of 64.0 is that of 64."""
    return int(number) if (number := float(text)).is_integer() else number


def _integer(text: str) -> int:
    if math.isinf(float(text)):
        raise ValueError(f"a number has {len(text)} digits")
    return int(text)


def read_result(path: Path) -> SavedResult:
    return checked(read_document(path, _number), path)


def read_document(path: Path, parse_float: Callable[[str], float]) -> dict[str, Any]:
    try:
        data = json.loads(path.read_bytes(), parse_float=parse_float, parse_constant=parse_float, parse_int=_integer)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON: {error}. Give a file that kassay's --json wrote.") from error
    if not isinstance(data, dict) or "schema_version" not in data:
        raise UsageError(f"{path} is not a result of kassay: it has no schema_version. Give a file that --json wrote.")
    return data


@contextmanager
def validating(path: Path) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{path} is damaged at {'.'.join(map(str, first['loc']))}: {first['msg']}.") from error


def checked(data: dict[str, Any], path: Path) -> SavedResult:
    if (version := data.get("schema_version")) != SCHEMA_VERSION:
        raise UsageError(f"{path} has schema_version {version!r}, and this kassay reads {SCHEMA_VERSION}.")
    with validating(path):
        result = SavedResult.model_validate(data)
    # An absent list would turn the gate off, so it may be absent only from a result that is not of `bench`.
    if ("timings" in data) != ("untimed" in data):
        raise UsageError(f"{path} is damaged: it has only one of timings and untimed.")
    for number, timing in enumerate(result.timings):
        if timing.metric not in timing.measures or any(
            Side.CUSTOM not in each.times for each in timing.measures.values()
        ):
            raise UsageError(f"{path} is damaged at timings.{number}.measures: the custom op's times are missing.")
    return result
