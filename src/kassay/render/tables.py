"""Columns of figures, and their units. A table is never cut to the terminal's width, since no figure may be lost."""

import re
from collections.abc import Mapping, Sequence

from rich.cells import cell_len
from rich.text import Text

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def table(heading: Sequence[str], rows: Sequence[Sequence[str | Text]], *, words: Sequence[int] = (0,)) -> list[Text]:
    """`words` are the columns that hold words and so are set to the left."""
    cells = [
        [Text(each, "bold") for each in heading],
        *([plain(each) if isinstance(each, str) else each for each in row] for row in rows),
    ]
    for number, column in enumerate(zip(*cells, strict=True)):
        width = max(cell_len(cell.plain) for cell in column)
        for cell in column:
            (cell.pad_right if number in words else cell.pad_left)(width - cell_len(cell.plain))
    lines = [Text("  ").join(row) for row in cells]
    for line in lines:
        line.rstrip()
    return lines


def plain(words: str, style: str = "") -> Text:
    """The user's words are never markup, and never control the terminal."""
    return Text("".join(each if each.isprintable() else ascii(each)[1:-1] for each in words), style)


def visible(words: str) -> str:
    """With escapes for the characters that steer a terminal, reorder text, or cannot stand in XML. Lines stay."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], words)


def case_name(labels: Mapping[str, object]) -> str:
    return " ".join(f"{name}={value}" for name, value in labels.items())


def duration(microseconds: float) -> str:
    return _scaled(microseconds * 1000, 1000, (" ns", " µs", " ms", " s"))


def size(nbytes: float) -> str:
    return _scaled(nbytes, 1024, (" B", " KiB", " MiB", " GiB", " TiB"))


def amount(count: float) -> str:
    return _scaled(count, 1000, ("", " k", " M", " G", " T"))


def _scaled(value: float, step: int, units: Sequence[str]) -> str:
    for unit in units:
        if value < step - 0.5 or unit is units[-1]:
            break
        value /= step
    return (f"{value:.0f}" if value >= 99.95 else f"{value:.3g}") + unit
