"""An observer that spoils each pointer whose 32-bit offset wrapped, so that only an access through it is a fault."""

from kassay.engine.abi import OVERFLOW_REGION, OVERFLOW_SITE_SHIFT, REGION_SHIFT
from kassay.engine.codegen.elementwise import INTEGER_OPS
from kassay.engine.codegen.emit import I64, Vec
from kassay.engine.codegen.lowering import RULES, Lowering
from kassay.engine.codegen.tiles import Tile, mapped
from kassay.engine.ir import Op, Value
from kassay.engine.offsets import GROWING_OPS, PASSING_OPS


def spoil_wrapped_pointers(lowering: Lowering, op: Op, results: list[Tile]) -> list[Tile]:
    if op.name != "tt.addptr":
        return results
    # Room is left for later offsets, which must not change the site.
    mark = (OVERFLOW_REGION << REGION_SHIFT) + (2 * lowering.sites[op] + 1 << OVERFLOW_SITE_SHIFT - 1)

    def spoil(pointer: Vec, offset: Vec, exact: Vec) -> Vec:
        return offset.to(I64).eq(exact).select(pointer, mark)

    return [mapped(spoil, I64, results[0], lowering.tiles[op.operands[1]], _exact(lowering, op.operands[1], {}))]


def _exact(lowering: Lowering, value: Value, made: dict[Value, Tile]) -> Tile:
    """The value as it would be with 64-bit sums and products."""
    op = value.producer
    if value not in made:
        if op is None or op.name not in GROWING_OPS | PASSING_OPS or value.type.element.bits < 32:
            made[value] = mapped(lambda lanes: lanes.to(I64), I64, lowering.tiles[value])
        elif op.name in GROWING_OPS:
            made[value] = mapped(INTEGER_OPS[op.name][0], I64, *(_exact(lowering, x, made) for x in op.operands))
        else:
            source = _exact(lowering, op.operands[0], made)
            moved = source if op.name == "arith.extsi" else RULES[op.name](lowering, op, source)
            assert isinstance(moved, Tile)
            made[value] = moved
    return made[value]
