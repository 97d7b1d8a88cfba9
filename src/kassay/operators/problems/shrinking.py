"""Choose smaller sizes that keep what a kernel can depend on: their equalities, their order and their remainders."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

from kassay.operators.problems.problem import Setting

Sizes = dict[str, int]

_LEAST = 4
_WORTHWHILE = 0.95
_BATCH_WEIGHT, _BLOCK_WEIGHT = 8, 16
"""The largest size goes first. A batch counts as larger, and one that would stop being whole blocks as smaller."""


@dataclass(frozen=True)
class Literals:
    """The numbers in an answer's source that may tie it to the declared sizes."""

    blocks: Collection[int] = ()
    others: Collection[int] = ()
    has_tiles: bool = False
    """Whether its blocks have several dimensions."""


def shrink(
    declared: Mapping[str, int],
    cost: Callable[[Sizes], float | None],
    setting: Setting,
    literals: Literals,
    fixed: Collection[str] = (),
) -> Sizes:
    """Sizes whose cost is within the limit, or as near as they get. `cost` is None for sizes that are not valid."""
    sizes, groups = dict(declared), defaultdict(list)
    for name, size in declared.items():
        groups[size].append(name)
    movable = [names for names in groups.values() if not set(names) & set(fixed)]

    def reluctance(move: tuple[list[str], int, int]) -> tuple[float, ...]:
        names, choice, size = move
        first, now = declared[names[0]], sizes[names[0]]
        cuts_block = any(now % block == 0 and size % block for block in literals.blocks)
        weight = (_BATCH_WEIGHT if any(map(is_batch, names)) else 1) / (_BLOCK_WEIGHT if cuts_block else 1)
        return first in literals.others and now == first, choice // 2, -now * weight, choice

    current = cost(sizes)
    while current is not None and current > (setting.limit if sizes == declared else setting.goal):
        # Sizes that became equal would hide a kernel that mixes them up.
        moves = [
            (names, choice, size)
            for names in movable
            for choice, size in enumerate(_smaller(sizes[names[0]]))
            if size >= _LEAST and size not in sizes.values()
            if current > setting.limit or declared[names[0]] not in literals.others
        ]
        for names, _, size in sorted(moves, key=reluctance):
            smaller = sizes | dict.fromkeys(names, size)
            if names not in movable or (lower := cost(smaller)) is None:
                continue
            if lower == current:
                movable.remove(names)
            elif lower < current * _WORTHWHILE:
                sizes, current = smaller, lower
                break
        else:
            break
    return sizes


def is_batch(name: str) -> bool:
    return "batch" in name.lower()


def _smaller(size: int) -> Iterator[int]:
    """The best first. The first and the third keep the remainder by every power of two up to their own size."""
    if size < 2 * _LEAST:
        return
    half = 1 << (size.bit_length() - 2)
    yield half + size % half
    yield 0 if size % 2 else size // 2
    yield half // 2 + size % (half // 2)
    yield 0 if size % 4 else size // 4 * 3


def changes(declared: Mapping[str, int], sizes: Mapping[str, int]) -> str:
    return ", ".join(
        f"{name} from {declared[name]} to {size}" for name, size in sizes.items() if size != declared[name]
    )
