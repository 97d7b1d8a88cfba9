"""Ops that run a region of scalars over a tile: reductions, scans and maps."""

from collections.abc import Callable, Sequence

from kassay.engine.codegen.emit import Variable, Vec
from kassay.engine.codegen.lowering import Lowering, lowers, runs_on_lanes
from kassay.engine.codegen.shapes import axis_bits
from kassay.engine.codegen.tiles import LANE, LANE_BITS, ZERO, Bit, Point, Tile, bits_from, counted, sweep
from kassay.engine.ir import Op

_SERIAL_BITS = 4
"""At most 16 terms are combined one after another, so that rounding grows no faster than in a GPU's tree."""


class _Fold:
    """The index bits of a fold: the lowest are lanes, and each of the others lies along the axis or across it."""

    def __init__(self, lowering: Lowering, op: Op, tiles: Sequence[Tile]) -> None:
        self.code, self._lowering, self._combiner = lowering.code, lowering, op.regions[0]
        self.tiles, self.rank = [lowering.scratch.straight(tile) for tile in tiles], tiles[0].rank
        self.axis = axis_bits(op.operands[0].type.shape, op.attributes["axis"])
        self.lane_bits = min(self.rank, LANE_BITS) if runs_on_lanes(self._combiner) else 0
        self.lanes = 2**self.lane_bits
        self.within = [bit for bit in self.axis if bit < self.lane_bits]
        self.along = [bit for bit in self.axis if bit >= self.lane_bits]
        self.across = [bit for bit in range(self.lane_bits, self.rank) if bit not in self.axis]

    def point(self, bits: dict[int, Bit]) -> Point:
        return Point(self.code, tuple(bits.get(place, (LANE, place)) for place in range(self.rank)))

    def read(self, point: Point) -> list[Vec]:
        return [tile.at(point).spread(self.lanes) for tile in self.tiles]

    def combine(self, left: Sequence[Vec], right: Sequence[Vec]) -> list[Vec]:
        return [value.spread(left[0].lanes) for value in self._lowering.apply(self._combiner, [*left, *right])]

    def accumulate(self, totals: list[Variable], step: Vec, values: list[Vec]) -> None:
        """Combine `values` into the running totals, which they start at step 0."""
        with self.code.either(step.eq(0)) as (first, later):
            with first:
                _assign(totals, values)
            with later:
                _assign(totals, self.combine([total.get() for total in totals], values))

    def totals(self) -> list[Variable]:
        return [Variable(self.code, tile.kind, self.lanes) for tile in self.tiles]


def _assign(variables: Sequence[Variable], values: Sequence[Vec]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.set(value)


def _placed(places: Sequence[int], counter: Vec) -> dict[int, Bit]:
    return dict(zip(places, counted(counter, len(places)), strict=True))


def _picked(values: Sequence[Vec], pick: Callable[[int], int], lanes: int) -> list[Vec]:
    return [value.shuffle([pick(lane) for lane in range(lanes)]) for value in values]


def _reduce_chunks(fold: _Fold, fixed: dict[int, Bit], places: list[int]) -> list[Vec]:
    if not places:
        return fold.read(fold.point(fixed))
    inner = (len(places) - 1) // _SERIAL_BITS * _SERIAL_BITS
    totals = fold.totals()
    with fold.code.loop(2 ** (len(places) - inner)) as step:
        fold.accumulate(totals, step, _reduce_chunks(fold, fixed | _placed(places[inner:], step), places[:inner]))
    return [total.get() for total in totals]


@lowers("tt.reduce")
def _reduce(lowering: Lowering, op: Op, *tiles: Tile) -> list[Tile]:
    width = len(axis_bits(op.operands[0].type.shape, op.attributes["axis"]))
    results = [lowering.scratch.buffer(tile.kind, tile.rank - width) for tile in tiles]
    with lowering.scratch.temporary():
        fold = _Fold(lowering, op, tiles)
        with fold.code.loop(2 ** len(fold.across)) as row:
            values = _reduce_chunks(fold, _placed(fold.across, row), fold.along)
            for bit in reversed(fold.within):
                lanes = range(values[0].lanes)
                halves = [[lane for lane in lanes if lane >> bit & 1 == half] for half in (0, 1)]
                values = fold.combine(*(_picked(values, half.__getitem__, len(half)) for half in halves))
            kept = bits_from(LANE, fold.lane_bits - len(fold.within))
            for result, value in zip(results, values, strict=True):
                result.put(Point(fold.code, (*kept, *counted(row, len(fold.across)))), value)
    return list(results)


@lowers("tt.scan")
def _scan(lowering: Lowering, op: Op, *tiles: Tile) -> list[Tile]:
    results = [lowering.scratch.buffer(tile.kind, tile.rank) for tile in tiles]
    with lowering.scratch.temporary():
        fold, reverse = _Fold(lowering, op, tiles), op.attributes["reverse"]
        code, last = fold.code, sum(1 << bit for bit in fold.within)
        mirror = last if reverse else 0
        with code.loop(2 ** len(fold.across)) as row:
            totals = fold.totals()
            with code.loop(2 ** len(fold.along)) as step:
                chunk = (2 ** len(fold.along) - 1) - step if reverse else step
                point = fold.point(_placed(fold.across, row) | _placed(fold.along, chunk))
                values = _scan_lanes(fold, _picked(fold.read(point), mirror.__xor__, fold.lanes))
                if fold.along:
                    fold.accumulate(totals, step, values)
                    values = [total.get() for total in totals]
                    _assign(totals, _picked(values, last.__or__, fold.lanes))
                for result, value in zip(results, _picked(values, mirror.__xor__, fold.lanes), strict=True):
                    result.put(point, value)
    return list(results)


def _scan_lanes(fold: _Fold, values: list[Vec]) -> list[Vec]:
    """Bit by bit, each upper half takes in the last element of the lower half beside it."""
    for bit in fold.within:
        lower = sum(1 << earlier for earlier in fold.within if earlier < bit)
        before = [value.shuffle([lane & ~(1 << bit) | lower for lane in range(fold.lanes)]) for value in values]
        picks = [lane + fold.lanes * (lane >> bit & 1) for lane in range(fold.lanes)]
        values = [old.shuffle(picks, new) for old, new in zip(values, fold.combine(before, values), strict=True)]
    return values


@lowers("tt.map_elementwise")
def _map(lowering: Lowering, op: Op, *tiles: Tile) -> list[Tile]:
    region, pack = op.regions[0], op.attributes["pack"]
    return packed(lowering, op, tiles, pack, lambda values: lowering.apply(region, values), runs_on_lanes(region))


def packed(
    lowering: Lowering, op: Op, tiles: Sequence[Tile], pack: int, function: Callable[[list[Vec]], list[Vec]], wide: bool
) -> list[Tile]:
    """Call a function on groups of `pack` adjacent elements of each tile. It gives as many for each result."""
    code, rank = lowering.code, (op.results[0].type.count - 1).bit_length()
    pack_bits = min(rank, (pack - 1).bit_length())
    results = [lowering.scratch.buffer(lowering.kind(value.type.element), rank) for value in op.results]
    with sweep(code, rank - pack_bits, LANE_BITS if wide else 0) as group:
        members = [group.moved([*counted(code.index(member), pack_bits), *group.bits]) for member in range(pack)]
        made = function([tile.at(member).spread(group.lanes) for tile in tiles for member in members])
        first = group.moved([*[ZERO] * pack_bits, *group.bits])
        for number, result in enumerate(results):
            parts = [value.spread(group.lanes) for value in made[number * pack :][: 2**pack_bits]]
            result.address.at(first.base(), result.kind).store(_zipped(parts))
    return list(results)


def _zipped(parts: list[Vec]) -> Vec:
    if len(parts) == 1:
        return parts[0]
    even, odd = _zipped(parts[::2]), _zipped(parts[1::2])
    if even.lanes == 1:
        return even.spread(2).with_lane(1, odd)
    return even.shuffle([lane // 2 + even.lanes * (lane % 2) for lane in range(2 * even.lanes)], odd)
