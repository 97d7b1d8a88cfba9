"""How integer tiles grow along their index bits, which tells where a tile of pointers may be rows of adjacent elements.

Steps ignore wrapping. What they suggest is confirmed at run time, by the addresses at both ends of each row.
"""

from collections.abc import Callable
from dataclasses import replace

from kassay.engine.codegen.tiles import FLAT, Step, Tile, Uniform
from kassay.engine.ir import Op, Pointer, Type

Steps = list[Step | None]


def pointee_bytes(pointers: Type) -> int:
    assert isinstance(pointers.element, Pointer)
    return max(1, pointers.element.pointee.bits // 8)


def _sum(a: Step | None, b: Step | None) -> Step | None:
    if a == FLAT or b == FLAT:
        return b if a == FLAT else a
    if a is None or b is None or a.factor is not b.factor or a.may_fall_short or b.may_fall_short:
        return None
    return Step(a.size + b.size, a.factor) if a.size + b.size else FLAT


def _scaled(step: Step | None, size: int) -> Step | None:
    return step and (replace(step, size=step.size * size) if step.size * size else FLAT)


def _add(a: Tile, b: Tile, size: int) -> Steps:
    return [_sum(x, _scaled(y, size)) for x, y in zip(a.steps, b.steps, strict=True)]


def _multiply(op: Op, a: Tile, b: Tile) -> Steps:
    a, b = (b, a) if isinstance(a, Uniform) else (a, b)
    if not isinstance(b, Uniform):
        return [FLAT if x == y == FLAT else None for x, y in zip(a.steps, b.steps, strict=True)]
    if b.value.known is not None:
        return [_scaled(step, int(b.value.known)) for step in a.steps]
    factors = {step.factor: object() for step in a.steps if step}
    return [replace(step, factor=factors[step.factor]) if step and step != FLAT else step for step in a.steps]


def _limit(op: Op, *tiles: Tile) -> Steps:
    a, b = tiles
    if isinstance(a, Uniform) and not op.name.startswith("arith.rem"):
        a, b = b, a
    return [
        None if y != FLAT or x is None else x if x == FLAT else replace(x, may_fall_short=True)
        for x, y in zip(a.steps, b.steps, strict=True)
    ]


def _same(op: Op, *tiles: Tile) -> Steps:
    return list(tiles[0].steps)


STEP_RULES: dict[str, Callable[..., Steps]] = {
    "arith.addi": lambda op, a, b: _add(a, b, 1),
    "arith.subi": lambda op, a, b: _add(a, b, -1),
    "tt.addptr": lambda op, a, b: _add(a, b, pointee_bytes(op.results[0].type)),
    "arith.muli": _multiply,
    **{f"arith.{name}": _limit for name in ("remsi", "remui", "minsi", "maxsi")},
    **{f"arith.{name}": _same for name in ("extsi", "extui", "trunci")},
}


def row_bits(pointers: Tile, element_bytes: int) -> list[int]:
    """The index bits, lowest step first, along which the pointers should be adjacent. Empty if there are none."""
    known = [step for step in pointers.steps if step is not None and step.size == element_bytes]
    # With a stride known only at run time, ends that are the right distance apart prove a row only if no step varies.
    for first in sorted(known, key=lambda step: (step.factor is not None, pointers.steps.index(step))):
        if first.factor is not None and first.may_fall_short:
            continue
        bits: list[int] = []
        while (wanted := replace(first, size=element_bytes << len(bits))) in pointers.steps:
            if first.may_fall_short and bits and pointers.steps.index(wanted) != bits[-1] + 1:
                break
            bits.append(pointers.steps.index(wanted))
        return bits
    return []
