"""A tile is a kernel's tensor value: a recipe that emits code for any handful of its elements.

Every dimension is a power of two, so an element's flat index is a string of bits and every shape op only moves,
drops or fixes bits. Tiles therefore have no shape, only a rank: the number of those bits.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby

from kassay.engine.codegen.emit import I64, PTR, Code, Kind, Vec

LANE_BITS = 4
OVERREAD = 2 * 2**LANE_BITS
"""A vector that is read from a tile's memory may end this many elements after it."""
LANE = "lane"
Bit = tuple[Vec | str | None, int]
"""Bit k of a loop counter, bit k of the lane number, or with None the constant k."""
ZERO: Bit = (None, 0)
ONE: Bit = (None, 1)


def rank_of(count: int) -> int:
    return count.bit_length() - 1


def bits_from(source: Vec | str, count: int) -> list[Bit]:
    return [(source, k) for k in range(count)]


@dataclass(frozen=True)
class Point:
    """Some elements of a tile, one for each lane: where each bit of their flat index comes from, lowest first."""

    code: Code
    bits: tuple[Bit, ...]
    emitted: dict[object, Vec] = field(default_factory=dict)
    """What is already computed in this stretch of straight code."""

    def moved(self, bits: Sequence[Bit]) -> "Point":
        return Point(self.code, tuple(bits), self.emitted)

    @property
    def lanes(self) -> int:
        return 2 ** sum(source is LANE for source, _ in self.bits)

    def lane_offsets(self) -> list[int]:
        places = [(place, k) for place, (source, k) in enumerate(self.bits) if source is LANE]
        return [sum((lane >> k & 1) << place for place, k in places) for lane in range(self.lanes)]

    def base(self) -> Vec:
        """The flat index of lane 0."""
        if self.bits not in self.emitted:
            total = self.code.index(sum(k << place for place, (source, k) in enumerate(self.bits) if source is None))
            moving = [(source, place - k, k) for place, (source, k) in enumerate(self.bits) if isinstance(source, Vec)]
            for (counter, shift), run in groupby(moving, key=lambda bit: bit[:2]):
                part = counter & sum(1 << k for _, _, k in run)
                part = part << shift if shift > 0 else part >> -shift if shift else part
                total = part if total.known == 0 else total + part
            self.emitted[self.bits] = total
        return self.emitted[self.bits]


@contextmanager
def sweep(code: Code, rank: int, lane_bits: int = LANE_BITS) -> Iterator[Point]:
    """Visit every element, a vector at a time."""
    lane_bits = min(rank, lane_bits)
    with code.loop(2 ** (rank - lane_bits)) as chunk:
        yield Point(code, (*bits_from(LANE, lane_bits), *counted(chunk, rank - lane_bits)))


def counted(counter: Vec, count: int) -> list[Bit]:
    if counter.known is not None:
        return [(None, int(counter.known) >> k & 1) for k in range(count)]
    return bits_from(counter, count)


@dataclass(frozen=True)
class Step:
    """How much an integer tile grows when one bit of the index is set: `size` times the run-time `factor`."""

    size: int
    factor: object = None
    may_fall_short: bool = False
    """It passed through a remainder or a clamp, so some steps may be smaller, but none larger."""


FLAT = Step(0)


class Tile:
    kind: Kind
    rank: int
    steps: tuple[Step | None, ...]
    cost = 0
    """About how many instructions one evaluation takes."""
    reads_memory = False

    def at(self, point: Point) -> Vec:
        """The elements at a point. If all lanes are alike there may be only one."""
        key = (self, point.bits)
        if key not in point.emitted:
            point.emitted[key] = self._emit(point)
        return point.emitted[key]

    def _emit(self, point: Point) -> Vec:
        raise NotImplementedError


class Uniform(Tile):
    """One value everywhere. A scalar is a uniform tile of rank 0."""

    def __init__(self, value: Vec, rank: int = 0) -> None:
        self.value, self.kind, self.rank, self.steps = value, value.kind, rank, (FLAT,) * rank

    def _emit(self, point: Point) -> Vec:
        return self.value


class Formula(Tile):
    """Computed afresh wherever it is used."""

    def __init__(self, kind: Kind, rank: int, emit: Callable[[Point], Vec], inputs: Sequence[Tile], cost: int) -> None:
        self.kind, self.rank, self._recipe, self.steps = kind, rank, emit, (None,) * rank
        self.cost = cost + sum(tile.cost for tile in inputs)
        self.reads_memory = any(tile.reads_memory for tile in inputs)

    def _emit(self, point: Point) -> Vec:
        return self._recipe(point)


class Buffer(Tile):
    """Held in the thread's scratch memory, in flat order."""

    cost = 1
    reads_memory = True

    def __init__(self, address: Vec, kind: Kind, rank: int) -> None:
        self.address, self.kind, self.rank, self.steps = address, kind, rank, (None,) * rank

    def _emit(self, point: Point) -> Vec:
        start, offsets = self.address.at(point.base(), self.kind), point.lane_offsets()
        span = max(offsets) + 1
        if span <= OVERREAD or span == len(offsets):
            return start.load(self.kind, 1 << (span - 1).bit_length()).shuffle(offsets)
        return start.at(point.code.constants(I64, offsets), self.kind).load(self.kind)

    def put(self, point: Point, value: Vec, mask: Vec | None = None) -> None:
        """The point's lanes must be adjacent elements."""
        address, value = self.address.at(point.base(), self.kind), value.spread(point.lanes)
        if mask is None:
            address.store(value)
        else:
            address.store_where(mask, value)


class Scattered(Tile):
    """Rows of adjacent elements anywhere in memory. `starts` has their addresses."""

    cost = 2
    reads_memory = True

    def __init__(self, starts: Buffer, kind: Kind, rank: int) -> None:
        self.starts, self.kind, self.rank, self.steps = starts, kind, rank, (None,) * rank
        self._width = rank - starts.rank

    def _row(self, point: Point) -> tuple[Buffer, Point]:
        start = self.starts.at(point.moved(point.bits[self._width :]))
        return Buffer(start.view(PTR), self.kind, self._width), point.moved(point.bits[: self._width])

    def _emit(self, point: Point) -> Vec:
        if all(source is not LANE for source, _ in point.bits[self._width :]):
            row, place = self._row(point)
            return row.at(place)
        starts = view(self.starts, range(self._width, self.rank), self.rank).at(point)
        columns = (point.base() + point.code.constants(I64, point.lane_offsets())) & 2**self._width - 1
        return starts.view(PTR).at(columns, self.kind).load(self.kind)

    def put(self, point: Point, value: Vec, mask: Vec | None = None) -> None:
        row, place = self._row(point)
        row.put(place, value, mask)


class View(Tile):
    """Another tile with its index bits moved. Its bit j is this index's bit `places[j]`, or that constant."""

    def __init__(self, source: Tile, places: Sequence[int | Bit], rank: int) -> None:
        self.source, self.places, self.kind, self.rank = source, tuple(places), source.kind, rank
        self.cost, self.reads_memory = source.cost, source.reads_memory
        steps = dict(zip(places, source.steps, strict=True))
        self.steps = tuple(steps.get(place, FLAT) for place in range(rank))

    @property
    def is_permutation(self) -> bool:
        return self.rank == self.source.rank and all(isinstance(place, int) for place in self.places)

    def _emit(self, point: Point) -> Vec:
        bits = [point.bits[place] if isinstance(place, int) else place for place in self.places]
        kept = sorted(k for source, k in bits if source is LANE)
        if 2 ** len(kept) == point.lanes:
            return self.source.at(point.moved(bits))
        value = self.source.at(point.moved([(LANE, kept.index(bit[1])) if bit[0] is LANE else bit for bit in bits]))
        if value.lanes == 1:
            return value
        return value.shuffle([sum((lane >> k & 1) << new for new, k in enumerate(kept)) for lane in range(point.lanes)])


def view(tile: Tile, places: Sequence[int | Bit], rank: int) -> Tile:
    if isinstance(tile, Uniform):
        return Uniform(tile.value, rank)
    if isinstance(tile, View):
        return view(tile.source, [places[place] if isinstance(place, int) else place for place in tile.places], rank)
    return tile if rank == tile.rank and list(places) == list(range(rank)) else View(tile, places, rank)


def reordered(tile: Tile, order: Sequence[int]) -> Tile:
    """Bit j of the result's index is bit `order[j]` of the tile's."""
    return view(tile, [order.index(place) for place in range(tile.rank)], tile.rank)


def mapped(function: Callable[..., Vec], kind: Kind, *tiles: Tile, cost: int = 1) -> Tile:
    """An elementwise function of tiles of one rank."""
    rank = tiles[0].rank
    if all(isinstance(tile, Uniform) for tile in tiles):
        return Uniform(function(*(tile.value for tile in tiles if isinstance(tile, Uniform))), rank)
    views = [tile for tile in tiles if isinstance(tile, View)]
    if views and all(isinstance(tile, Uniform) or getattr(tile, "places", None) == views[0].places for tile in tiles):
        # Work beneath a common broadcast or transposition: on fewer elements, or on adjacent ones.
        inner = [tile.source if isinstance(tile, View) else view(tile, (), views[0].source.rank) for tile in tiles]
        if all(isinstance(place, int) for place in views[0].places):
            return view(mapped(function, kind, *inner, cost=cost), views[0].places, rank)
    result = Formula(kind, rank, lambda point: function(*(tile.at(point) for tile in tiles)), tiles, cost)
    result.steps = tuple(FLAT if all(tile.steps[k] == FLAT for tile in tiles) else None for k in range(rank))
    return result


def with_steps(tile: Tile, steps: Sequence[Step | None]) -> Tile:
    """Record what is known about a tile that was just made."""
    if isinstance(tile, View):
        tile.source.steps = tuple(steps[place] if isinstance(place, int) else None for place in tile.places)
    if not isinstance(tile, Uniform):
        tile.steps = tuple(steps)
    return tile
