"""The three ways to write down the lengths of packed sequences, and the pages that sequences need."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Literal

Encoding = Literal["counts", "ends", "offsets"]


def encode(counts: Sequence[int], encoding: Encoding) -> list[int]:
    return list(counts if encoding == "counts" else accumulate(counts, initial=0 if encoding == "offsets" else None))


def decode(name: str, values: Sequence[int], encoding: Encoding, total: int | None = None) -> list[int]:
    """The counts. `name` is the input's, and `total` the number of rows that they must share out."""
    if encoding == "offsets" and list(values[:1]) != [0]:
        raise ValueError(f"{name} holds offsets, which start with 0, but it starts with {list(values[:1])}.")
    bounds = values if encoding == "offsets" else [0, *values]
    counts = list(values) if encoding == "counts" else [end - start for start, end in pairwise(bounds)]
    if min(counts, default=0) < 0:
        raise ValueError(f"Read as {encoding}, {name} gives entry {counts.index(min(counts))} a negative length.")
    if total is not None and sum(counts) != total:
        raise ValueError(f"Read as {encoding}, {name} covers {sum(counts)} rows, but there are {total}.")
    return counts


def pages_needed(lengths: Iterable[int], page_size: int) -> int:
    """With no page shared. Dividing the total length gives too few, since each sequence starts a page."""
    return sum(-(-length // page_size) for length in lengths)
