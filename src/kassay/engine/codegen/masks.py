"""Whether a mask holds everywhere, found without visiting each element where its form allows."""

from kassay.engine.codegen.emit import I1, I64, Vec
from kassay.engine.codegen.lowering import Lowering
from kassay.engine.codegen.tiles import LANE_BITS, ONE, ZERO, Point, Tile, Uniform, sweep
from kassay.engine.ir import Op, Value

_KEEPING_EVERY_ELEMENT = ("tt.broadcast", "tt.expand_dims", "tt.reshape", "tt.splat", "tt.trans")
_SIGNED_ORDERS = range(2, 6)


def holds_everywhere(lowering: Lowering, mask: Value) -> Vec:
    code, op, tile = lowering.code, mask.producer, lowering.tiles[mask]
    if op and op.name == "arith.andi":
        return holds_everywhere(lowering, op.operands[0]) & holds_everywhere(lowering, op.operands[1])
    if op and op.name in _KEEPING_EVERY_ELEMENT:
        return holds_everywhere(lowering, op.operands[0])
    holds = code.variable(_holds_at_both_ends(lowering, op, tile) if op else code.constant(I1, 0))
    with code.when(~holds.get()):
        lanes = code.variable(code.constant(I1, 1, 2 ** min(tile.rank, LANE_BITS)))
        with sweep(code, tile.rank) as point:
            lanes.set(lanes.get() & tile.at(point))
        holds.set(lanes.get().all())
    return holds.get()


def _holds_at_both_ends(lowering: Lowering, op: Op, mask: Tile) -> Vec:
    """True proves it, for a bound on offsets that only grow. False proves nothing."""
    varying = [tile for value in op.operands if not isinstance(tile := lowering.tiles[value], Uniform)]
    if op.name == "arith.cmpi" and op.attributes["predicate"] in _SIGNED_ORDERS and len(varying) == 1:
        sizes = [step.size for step in varying[0].steps if step and step.factor is None and not step.may_fall_short]
        if len(sizes) == mask.rank and min(sizes) >= 0:
            first, last = (Point(lowering.code, (end,) * mask.rank) for end in (ZERO, ONE))
            has_not_wrapped = (varying[0].at(last).to(I64) - varying[0].at(first).to(I64)).eq(sum(sizes))
            return has_not_wrapped & (varying[0].at(first) <= varying[0].at(last)) & mask.at(first) & mask.at(last)
    return lowering.code.constant(I1, 0)
