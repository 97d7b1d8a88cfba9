"""Read the profiler's `kernel_details`, `op_summary` and `task_time` exports, and time each launch from them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from kassay.plugin.cases import busy_time

_COLUMNS = {
    "kernel_details": ("name", "accelerator core", "start time(us)", "duration(us)"),
    "op_summary": ("op name", "task type", "task start time(us)", "task duration(us)"),
    "task_time": ("kernel_name", "kernel_type", "task_start(us)", "task_time(us)"),
}
"""A task's name, type, start and duration. The first export that has tasks is the one to read."""
_NOT_WORK = ("PROFILING_", "PLACE_HOLDER", "EVENT_", "NOTIFY_", "TASK_TIMEOUT_SET", "MEMCPY", "SDMA_SQE")
_NUMBER = re.compile(r"[0-9]{1,20}(\.[0-9]*)?([eE][-+]?[0-9]{1,2})?")


class ExportError(Exception):
    """There is no device time to be had from an export."""


@dataclass(frozen=True, order=True)
class DeviceTask:
    start_ns: int
    stop_ns: int
    name: str
    kind: str


def read_folder(folder: Path) -> list[DeviceTask]:
    """A long export comes in several slices."""
    for export in _COLUMNS:
        if tasks := {task for path in folder.rglob(f"{export}*.csv") for task in read_export(path)}:
            return sorted(tasks)
    raise ExportError(f"the profiler exported no task in any of {', '.join(_COLUMNS)}")


def read_export(path: Path) -> list[DeviceTask]:
    """The tasks that do work, in the order in which they began."""
    try:
        text = path.read_text("utf-8-sig")
        for delimiter in ",;\t":
            rows = _rows(text, delimiter)
            for _, cells in rows:
                header = [cell.lower() for cell in cells]
                for names in _COLUMNS.values():
                    if set(names) <= set(header):
                        return sorted(_tasks(path, rows, header, names))
    except UnicodeDecodeError as error:
        raise ExportError(f"{path.name} is not UTF-8 text, as the profiler's own files are") from error
    except (OSError, csv.Error) as error:
        raise ExportError(f"{path.name} cannot be read: {error}") from error
    raise ExportError(f"{path.name} has no header with a task's name, type, start and duration in us")


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Timestamps end in a tab, to keep spreadsheets from rounding them."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _tasks(
    path: Path, rows: Iterator[tuple[int, list[str]]], header: list[str], names: Sequence[str]
) -> Iterator[DeviceTask]:
    places = [header.index(name) for name in names]
    for line, cells in rows:
        if len(cells) <= max(places) or any(cells[len(header) :]):
            raise ExportError(f"{path.name}:{line} has {len(cells)} cells, and the header has {len(header)}")
        name, kind, *times = (cells[place] for place in places)
        if not kind:
            raise ExportError(f"{path.name}:{line} is no task, since its {names[1]} is empty")
        if kind.upper().startswith(_NOT_WORK):
            continue
        for column, cell in zip(names[2:], times, strict=True):
            # 1.7E+15, which is what a spreadsheet leaves of a timestamp, has lost its microseconds.
            if not _NUMBER.fullmatch(cell) or int(Decimal(cell).as_tuple().exponent) > 0:
                raise ExportError(f"{path.name}:{line}: {column} is {cell[:40]!r}, not a plain number such as 12.5")
        # A timestamp has 19 digits, which is more than float64 holds.
        start, duration = (round(Decimal(cell) * 1000) for cell in times)
        yield DeviceTask(start, start + duration, name, kind)


def busy_us(tasks: Sequence[DeviceTask]) -> float:
    """Tasks that overlap count once."""
    return busy_time([(task.start_ns, task.stop_ns) for task in tasks]) / 1000


def launch_times(tasks: Sequence[DeviceTask], warmup: int, repeat: int) -> tuple[float, ...]:
    """The profile must hold these launches and nothing else, each one finished before the next began."""
    count = warmup + repeat
    each, rest = divmod(len(tasks), count)
    launches = [tasks[number * each : (number + 1) * each] for number in range(count)]
    names = [Counter(task.name for task in launch) for launch in launches]
    if rest or not each or any(found != names[0] for found in names):
        raise ExportError(f"its {len(tasks)} tasks are not {count} launches alike, so warm-ups cannot be told apart")
    if not all(times := tuple(map(busy_us, launches[warmup:]))):
        raise ExportError("it gives a launch no time at all")
    return times
