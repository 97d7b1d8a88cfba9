"""The entries of `kassay explain` as text for a person."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.text import Text

from kassay.explanations import Entry

_WIDEST = 100


def render_entry(entry: Entry, width: int) -> Text:
    lines = [Text.assemble((entry.name, "bold"), f": {entry.title}")]
    for heading, text in (("Cause", entry.cause), ("Example", entry.example), ("Fix", entry.fix)):
        lines += [Text(), Text(heading, "bold"), *map(Text, _filled(text, min(width, _WIDEST)))]
    return Text("\n").join(lines)


def render_index(entries: Sequence[Entry]) -> Text:
    lines = []
    for topic, group in groupby(entries, lambda entry: entry.topic):
        titles = {entry.name: entry.title for entry in group}
        width = max(map(len, titles))
        lines += [Text(topic, "bold"), *(Text(f"  {name:{width}}  {titles[name]}") for name in sorted(titles)), Text()]
    return Text("\n").join([*lines, Text("kassay explain NAME gives the cause, an example and the fix.", "dim")])


def _filled(text: str, width: int) -> Iterator[str]:
    """Prose is filled to the width. Code, which is indented, and empty lines stay as they are."""
    for is_prose, lines in groupby(text.strip("\n").splitlines(), lambda line: bool(line[:1].strip())):
        if is_prose:
            lines = iter(
                textwrap.wrap(" ".join(lines), max(width - 2, 20), break_on_hyphens=False, break_long_words=False)
            )
        yield from (f"  {line}".rstrip() for line in lines)
