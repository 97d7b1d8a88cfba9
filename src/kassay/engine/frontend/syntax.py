"""Read MLIR's generic form, which has one op or block header on each line, into a tree."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

_STRING = r'"(?:[^"\\]|\\.)*"'
_HEAD = re.compile(r'(?:(%.*?) = )?"([\w.]+)"\((.*?)\)(?:\[(.*?)\])?(.*)')
_TAIL = re.compile(r"(.*) : \(.*?\) -> (.*?)(?: loc\((.*)\))?")
_HEADER = re.compile(r"(\^\w+)(?:\((.*)\))?:(?:\s*//.*)?")
_ARGUMENT = re.compile(r"(%\S+): (.*?)(?: loc\((.*)\))?")
_PUNCTUATION = re.compile(rf"{_STRING}|->|[][<>(){{}},]")
_LOCATION_PART = re.compile(rf"(#loc\d*)|({_STRING})(?::(\d+))?")
_ESCAPES = {b"n": b"\n", b"t": b"\t"}


@dataclass(frozen=True)
class Location:
    name: str = ""
    lines: tuple[tuple[str, int], ...] = ()
    """Files and line numbers, from a callee out to its callers."""


@dataclass(frozen=True)
class Argument:
    name: str
    type: str
    location: str


@dataclass
class TextBlock:
    arguments: list[Argument] = field(default_factory=list)
    ops: list["TextOp"] = field(default_factory=list)


Region = dict[str, TextBlock]
"""Blocks by label, the entry first."""


@dataclass
class TextOp:
    name: str
    results: list[str]
    operands: list[str]
    successors: list[str]
    attributes: dict[str, str]
    regions: list[Region]
    types: list[str]
    """Of the results."""
    location: str


class Module:
    """The functions of a printed module, and its table of locations."""

    def __init__(self, text: str) -> None:
        lines = [line.strip() for line in text.split("\n")]
        self._aliases = dict(line.split(" = ", 1) for line in lines if line.startswith("#loc"))
        self._locations: dict[str, Location] = {}
        rest = (line for line in lines if line and not line.startswith("#"))
        top = entry(_read_op(next(rest), rest).regions[0])
        self.functions = {attribute(op.attributes["sym_name"]): op for op in top.ops if op.name == "tt.func"}

    def locate(self, text: str) -> Location:
        if text not in self._locations:
            parts = [self._location_part(*found) for found in _LOCATION_PART.findall(text)]
            name = parts[0].name if parts else ""
            self._locations[text] = Location(name, tuple(line for part in parts for line in part.lines))
        return self._locations[text]

    def _location_part(self, alias: str, string: str, line: str) -> Location:
        if alias:
            return self.locate(self._aliases[alias])
        return Location(lines=((_unescape(string), int(line)),)) if line else Location(_unescape(string))


def entry(region: Region) -> TextBlock:
    return next(iter(region.values()))


def attribute(text: str) -> Any:
    """The value of an attribute. One of a kind that the engine has no use for stays as it was printed."""
    text = text.removeprefix("@")
    if text.startswith('"'):
        return _unescape(text)
    if text in ("", "true", "false"):
        return text != "false"
    if found := re.fullmatch(r"array<\w+(?:: (.*))?>", text):
        return tuple(attribute(each) for each in _split(found[1] or ""))
    if found := re.fullmatch(r"(-?\d+)(?: : \w+)?", text):
        return int(found[1])
    return text


def _read_op(line: str, rest: Iterator[str]) -> TextOp:
    results, name, operands, successors, middle = _match(_HEAD, line)
    regions = []
    if middle.endswith("({"):
        while True:
            region, line = _read_region(rest)
            regions.append(region)
            if line != "}, {":
                break
        middle = middle.removesuffix("({") + line.removeprefix("})")
    dictionaries, types, location = _match(_TAIL, middle)
    return TextOp(
        name,
        [each for group in _split(results) for each in _result_names(group)],
        _split(operands),
        _split(successors),
        _attributes(dictionaries.strip()),
        regions,
        _split(types[1:-1] if types.startswith("(") else types),
        location,
    )


def _read_region(rest: Iterator[str]) -> tuple[Region, str]:
    """A region, and the line that closes it."""
    region: Region = {}
    block = None
    while not (line := next(rest)).startswith("}"):
        if line.startswith("^"):
            label, arguments = _match(_HEADER, line)
            block = region[label] = TextBlock([Argument(*_match(_ARGUMENT, each)) for each in _split(arguments)])
            continue
        if block is None:
            block = region["^bb0"] = TextBlock()
        block.ops.append(_read_op(line, rest))
    return region, line


def _result_names(group: str) -> list[str]:
    name, _, count = group.partition(":")
    return [f"{name}#{index}" for index in range(int(count))] if count else [name]


def _attributes(text: str) -> dict[str, str]:
    """From `<{properties}> {attributes}`, either of which may be missing."""
    ends = [found.end() for found, depth in _punctuation(text) if depth == 0 and found[0] in ">}"]
    dictionaries = [text[start:end].strip() for start, end in zip([0, *ends], ends, strict=False)]
    entries = [each for part in dictionaries for each in _split(part[2:-2] if part[0] == "<" else part[1:-1])]
    return {name: value for name, _, value in (each.partition(" = ") for each in entries)}


def _split(text: str) -> list[str]:
    """At the commas that are outside brackets and strings."""
    if "," not in text:
        return [text] if text else []
    commas = [found.start() for found, depth in _punctuation(text) if depth == 0 and found[0] == ","]
    return [text[start + 1 : end].strip() for start, end in zip([-1, *commas], [*commas, len(text)], strict=True)]


def _punctuation(text: str) -> Iterator[tuple[re.Match[str], int]]:
    """Each bracket, comma and string, with the number of brackets that are open after it."""
    depth = 0
    for found in _PUNCTUATION.finditer(text):
        depth += (found[0] in "[<({") - (found[0] in "]>)}")
        yield found, depth


def _unescape(string: str) -> str:
    def replacement(found: re.Match[bytes]) -> bytes:
        return bytes([int(found[1], 16)]) if len(found[1]) == 2 else _ESCAPES.get(found[1], found[1])

    return re.sub(rb"\\([0-9A-Fa-f]{2}|.)", replacement, string[1:-1].encode()).decode(errors="replace")


def _match(pattern: re.Pattern[str], text: str) -> tuple[str, ...]:
    if (found := pattern.fullmatch(text)) is None:
        raise ValueError(f"Triton printed IR that kassay cannot read: {text}")
    return found.groups("")
