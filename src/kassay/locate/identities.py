"""Name the identities that FpSan lacks, from the ops and constants that two sides used."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import numpy

from kassay.results import SourceLine

_MASK = -1e4
"""A constant at or under this is there to make an exponential vanish."""
_SHOWN_NAMES = 4
_PHRASES = {
    **dict.fromkeys(("narrow", "combiner", "from-int"), "one"),
    "compare": "a comparison",
    "to-int": "a cast",
    "div": "a division",
    "item": "item()",
}


@dataclass
class Usage:
    """What one side did on payloads, each thing with the first line that did it."""

    ops: dict[str, SourceLine | None] = field(default_factory=dict)
    """By the algebra's names, libdevice's symbols, and the words of the tables below."""
    constants: dict[float, SourceLine | None] = field(default_factory=dict)
    """Rounded to float32. Kernels' float arguments count."""
    integers: set[int] = field(default_factory=set)
    """The integer arguments that kernels make floats of, which are then as good as constants."""
    formless: dict[str, SourceLine | None] = field(default_factory=dict)
    """The ops that have no form on payloads."""


@dataclass(frozen=True)
class Lack:
    words: str
    line: SourceLine | None
    is_one_sided: bool
    """Only one side has the op, which makes it the likelier cause."""


# In each text, {} says which side has which of the ops.
_FUNCTIONS = {
    ("sqrt", "rsqrt", "sqrt_rn"): "Roots are unrelated tags ({}): rsqrt(x) is not 1/sqrt(x), and sqrt(x)² is not x.",
    ("log", "log2"): "Logarithms are tags ({}): they undo no exp, and turn no product into a sum.",
    ("erf", "floor", "ceil", "rem"): "A tag or a remainder ({}) equals only itself on the same payloads.",
    ("compare", "atomic max or min"): (
        "There are two orders ({}): max, min, abs and clamp go by payloads, but comparisons, sorts and atomics by "
        "the floats that their patterns look like."
    ),
    ("to-int", "bitcast"): "An integer made from a float ({}) comes from its scrambled pattern.",
    ("item",): "Python computes in ordinary floats on what it takes from a tensor ({}).",
    ("dot_scaled",): "Scaled codes ({}) do not have the payloads of the numbers that they stand for.",
}
_COMMON_OPS: dict[tuple[str, ...], str] = {
    ("narrow",): (
        "A narrowing cast ({}) drops payload bits that widening does not restore, and a constant has another "
        "payload in each format."
    ),
    ("combiner",): "A custom reduction ({}) need not be associative on payloads.",
    ("div",): "An even payload has no inverse ({}): x/x need not be 1, nor a/b·b be a, nor a/b/c be a/(b·c).",
    ("from-int",): "Floats made from integers ({}) do not add up: float(i + 3) is not float(i) + 3.",
}
_OPAQUE = "An extern function or inline assembly ({}) is a hash of its name, and equals no formula."


def lacks(first: Usage, second: Usage) -> list[Lack]:
    """The likeliest first."""
    opaque = tuple(name for name in first.ops | second.ops if name.startswith("__") or name == "assembly")

    def of_ops(table: Mapping[tuple[str, ...], str]) -> Iterator[Lack]:
        for names, words in table.items():
            used = ({name: line for name, line in side.ops.items() if name in names} for side in (first, second))
            yield from _lack(words, *used)

    found = [*_masks(first, second), *of_ops({opaque: _OPAQUE} | _FUNCTIONS)]
    found += [*_constants(first, second), *of_ops(_COMMON_OPS)]
    return sorted(found, key=lambda lack: not lack.is_one_sided)


def _masks(first: Usage, second: Usage) -> Iterator[Lack]:
    words = (
        "An infinity or a huge mask is a payload like any other ({}): exp(-inf) is not 0, and max(-inf, x) need not "
        "be x. tl.expect_zero, or a where after the exp, says what is meant."
    )
    masks = ({f"{x:g}": line for x, line in side.constants.items() if _is_mask(x)} for side in (first, second))
    if {"exp", "exp2", "max", "min"} & (first.ops.keys() | second.ops.keys()):
        yield from _lack(words, *masks)


def _constants(first: Usage, second: Usage) -> Iterator[Lack]:
    def plain(side: Usage, other: Usage) -> dict[str, SourceLine | None]:
        kept = {x: line for x, line in side.constants.items() if abs(x) > 0 and abs(x) != 1 and not _is_mask(x)}
        return {
            str(numpy.float32(abs(x))).removesuffix(".0"): line for x, line in kept.items() if x not in other.integers
        }

    words = "Only 0 and ±1 keep their meaning ({}): x+x is not 2·x, x/2 is not x·0.5, and 2·3·x is not 6·x."
    return _lack(words, plain(first, second), plain(second, first))


def _is_mask(number: float) -> bool:
    return number <= _MASK or number == math.inf


def _lack(words: str, ours: Mapping[str, SourceLine | None], theirs: Mapping[str, SourceLine | None]) -> Iterator[Lack]:
    """Nothing if neither side has any of the things."""
    lone = {
        side: {name: line for name, line in one.items() if name not in other}
        for side, one, other in (("first", ours, theirs), ("second", theirs, ours))
    }
    places = [f"only the {side} side has {_listed(names)}" for side, names in lone.items() if names]
    if named := lone["first"] | lone["second"] or ours:
        where = "; ".join(places) or f"both sides have {_listed(ours)}"
        yield Lack(words.format(where), next(filter(None, named.values()), None), bool(places))


def _listed(names: Collection[str]) -> str:
    shown = [_PHRASES.get(name, name) for name in names][:_SHOWN_NAMES]
    return ", ".join(shown) + f" and {len(names) - len(shown)} more" * (len(names) > len(shown))
