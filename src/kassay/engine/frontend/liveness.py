"""Remove what no effect depends on, as Triton's passes do. An unused load then cannot fault."""

from collections import defaultdict
from itertools import compress

from kassay.engine import ir

_Node = ir.Op | ir.Value
_LOOP_BOUNDS = 3


def has_effect(op: ir.Op) -> bool:
    """Whether an op must run even if nothing uses its results, leaving aside the ops of its regions."""
    if op.name in ("scf.for", "scf.if"):
        return False
    return (
        not op.results
        or op.name == "scf.while"
        or op.name.startswith("tt.atomic")
        or op.attributes.get("isVolatile", False)
        or not op.attributes.get("pure", True)
    )


def remove_dead(body: ir.Block) -> None:
    needs: defaultdict[_Node, list[_Node]] = defaultdict(list)
    pending: list[_Node] = []
    for op in body.walk():
        _link(op, needs)
        if has_effect(op):
            pending.append(op)
    live: set[_Node] = set()
    while pending:
        if (node := pending.pop()) not in live:
            live.add(node)
            pending += needs[node]
    _sweep(body, live)


def _link(op: ir.Op, needs: defaultdict[_Node, list[_Node]]) -> None:
    for result in op.results:
        needs[result].append(op)
    for region in op.regions:
        for inner in region.ops:
            needs[inner].append(op)
    if op.name == "scf.for":
        needs[op] += op.operands[:_LOOP_BOUNDS]
        body = op.regions[0]
        for result, carried, first, following in zip(
            op.results, body.arguments[1:], op.operands[_LOOP_BOUNDS:], body.results, strict=True
        ):
            needs[result].append(carried)
            needs[carried] += (first, following)
    elif op.name == "scf.if":
        needs[op] += op.operands
        for index, result in enumerate(op.results):
            needs[result] += (arm.results[index] for arm in op.regions)
    else:
        needs[op] += (*op.operands, *(value for region in op.regions for value in region.results))


def _sweep(block: ir.Block, live: set[_Node]) -> None:
    block.ops = [op for op in block.ops if op in live]
    for op in block.ops:
        if op.name in ("scf.for", "scf.if"):
            kept = [value in live for value in (op.regions[0].arguments[1:] if op.name == "scf.for" else op.results)]
            op.results = list(compress(op.results, kept))
            op.operands[_LOOP_BOUNDS:] = compress(op.operands[_LOOP_BOUNDS:], kept)
            for region in op.regions:
                region.arguments[1:] = compress(region.arguments[1:], kept)
                region.results = list(compress(region.results, kept))
        for region in op.regions:
            _sweep(region, live)
