"""Ops that make, move or pick elements without computing on them."""

from collections.abc import Sequence

from kassay.engine.codegen.emit import I1, I32, I64, Vec
from kassay.engine.codegen.lowering import Lowering, lowers
from kassay.engine.codegen.tiles import (
    ONE,
    ZERO,
    Formula,
    Point,
    Step,
    Tile,
    Uniform,
    mapped,
    rank_of,
    sweep,
    view,
    with_steps,
)
from kassay.engine.ir import Op


def axis_bits(shape: Sequence[int], axis: int) -> range:
    """The bits of the flat index that count along an axis."""
    start = sum(map(rank_of, shape[axis + 1 :]))
    return range(start, start + rank_of(shape[axis]))


def flat_indices(rank: int, start: int = 0) -> Tile:
    def emit(point: Point) -> Vec:
        return point.base().to(I32) + point.code.constants(I32, [start + offset for offset in point.lane_offsets()])

    return with_steps(Formula(I32, rank, emit, (), 1), [Step(2**k) for k in range(rank)])


@lowers("tt.make_range")
def _range(lowering: Lowering, op: Op) -> Tile:
    return flat_indices(rank_of(op.results[0].type.count), op.attributes["start"])


@lowers("tt.get_program_id", "tt.get_num_programs")
def _grid(lowering: Lowering, op: Op) -> Tile:
    sizes, axis = [lowering.thread.launch[name] for name in ("grid_x", "grid_y", "grid_z")], op.attributes["axis"]
    if op.name == "tt.get_num_programs":
        return Uniform(sizes[axis].to(I32))
    program = lowering.thread.worker["program"]
    for size in sizes[:axis]:
        program = program.binary("udiv", size)
    return Uniform(program.binary("urem", sizes[axis]).to(I32))


@lowers("tt.expand_dims", "tt.reshape", "tt.unsplat")
def _same_order(lowering: Lowering, op: Op, tile: Tile) -> Tile:
    return tile


@lowers("tt.splat")
def _splat(lowering: Lowering, op: Op, tile: Tile) -> Tile:
    return view(tile, (), rank_of(op.results[0].type.count))


def broadcast(tile: Tile, source: Sequence[int], target: Sequence[int]) -> Tile:
    axes = [axis for axis in reversed(range(len(source))) if source[axis] > 1]
    return view(tile, [bit for axis in axes for bit in axis_bits(target, axis)], sum(map(rank_of, target)))


@lowers("tt.broadcast")
def _broadcast(lowering: Lowering, op: Op, tile: Tile) -> Tile:
    return broadcast(tile, op.operands[0].type.shape, op.results[0].type.shape)


def transposed(tile: Tile, shape: Sequence[int], order: Sequence[int]) -> Tile:
    target = [shape[axis] for axis in order]
    places = [bit for axis in reversed(range(len(shape))) for bit in axis_bits(target, order.index(axis))]
    return view(tile, places, tile.rank)


@lowers("tt.trans")
def _transpose(lowering: Lowering, op: Op, tile: Tile) -> Tile:
    return transposed(tile, op.operands[0].type.shape, op.attributes["order"])


def interleaved(first: Tile, second: Tile, bit: int) -> Tile:
    """A tile with one more index bit, which picks between two."""
    rank = first.rank + 1
    places = [place for place in range(rank) if place != bit]
    picker = view(mapped(lambda index: index.ne(0), I1, flat_indices(1)), [bit], rank)
    return mapped(Vec.select, first.kind, picker, view(second, places, rank), view(first, places, rank), cost=3)


@lowers("tt.join", "tt.cat")
def _join(lowering: Lowering, op: Op, first: Tile, second: Tile) -> Tile:
    return interleaved(first, second, 0 if op.name == "tt.join" else first.rank)


@lowers("tt.split")
def _split(lowering: Lowering, op: Op, tile: Tile) -> list[Tile]:
    tile = lowering.scratch.computed(tile) if tile.reads_memory else tile
    return [view(tile, [half, *range(tile.rank - 1)], tile.rank - 1) for half in (ZERO, ONE)]


@lowers("tt.gather")
def _gather(lowering: Lowering, op: Op, source: Tile, indices: Tile) -> Tile:
    held, shape = lowering.scratch.stored(source), op.operands[0].type.shape
    old, new = axis_bits(shape, op.attributes["axis"]), axis_bits(op.operands[1].type.shape, op.attributes["axis"])
    lowering.require(op, mapped(lambda index: index.to(I64).below(2 ** len(old)), I1, indices))

    def pick(flat: Vec, index: Vec) -> Vec:
        along = index.to(I32) & (2 ** len(old) - 1)
        place = (flat >> new.stop << old.stop) | (along << old.start) | (flat & (2**old.start - 1))
        return held.address.at(place, held.kind).load(held.kind)

    return lowering.scratch.stored(mapped(pick, held.kind, flat_indices(indices.rank), indices))


@lowers("tt.histogram")
def _histogram(lowering: Lowering, op: Op, values: Tile, mask: Tile | None = None) -> Tile:
    code, bins = lowering.code, op.results[0].type.count
    counts = lowering.scratch.stored(Uniform(code.constant(I32, 0), rank_of(bins)))
    counts.steps = (None,) * counts.rank
    with sweep(code, values.rank, 0) as point:
        value = values.at(point).to(I64)
        with code.when(value.below(bins) & mask.at(point) if mask else value.below(bins)):
            count = counts.address.at(value, I32)
            count.store(count.load(I32) + 1)
    return counts
