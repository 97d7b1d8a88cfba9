"""Scratch memory for tiles. It is on the heap, since a big tile would overflow a thread's stack."""

from collections.abc import Iterator
from contextlib import contextmanager

from kassay.engine.codegen.emit import Kind, Vec, bytes_of
from kassay.engine.codegen.tiles import (
    LANE,
    LANE_BITS,
    OVERREAD,
    Bit,
    Buffer,
    Point,
    Tile,
    Uniform,
    View,
    counted,
    sweep,
    view,
)

_ALIGNMENT = 64
_PADDING = 8 * OVERREAD


class Scratch:
    def __init__(self, base: Vec) -> None:
        self._base, self._code = base, base.code
        self._used = 0
        self.bytes_needed = _PADDING

    def buffer(self, kind: Kind, rank: int) -> Buffer:
        address = self._base.at(self._used)
        size = max(_ALIGNMENT, bytes_of(kind) << rank)
        # Buffers a whole number of pages apart would compete for the same cache sets.
        self._used += size + (_ALIGNMENT if size >= 4096 else 0)
        self.bytes_needed = max(self.bytes_needed, self._used + _PADDING)
        return Buffer(address, kind, rank)

    @contextmanager
    def temporary(self) -> Iterator[None]:
        """Buffers made in here are free again afterwards."""
        used = self._used
        yield
        self._used = used

    def stored(self, tile: Tile) -> Buffer:
        """The tile in flat order."""
        if isinstance(tile, Buffer):
            return tile
        buffer = self.buffer(tile.kind, tile.rank)
        buffer.steps = tile.steps
        self.fill(buffer, tile)
        return buffer

    def computed(self, tile: Tile) -> Tile:
        """The same tile, with nothing left to compute, in whatever order is cheapest."""
        if isinstance(tile, View):
            return view(self.stored(tile.source), tile.places, tile.rank)
        return tile if isinstance(tile, Uniform) else self.stored(tile)

    def straight(self, tile: Tile) -> Tile:
        """The same tile, such that a sweep over it gathers nothing."""
        return self.stored(tile) if _is_transposed(tile) else tile

    def fill(self, buffer: Buffer, tile: Tile) -> None:
        if isinstance(tile, View) and _is_transposed(tile):
            self._transpose(buffer, tile)
            return
        with sweep(self._code, tile.rank) as point:
            buffer.put(point, tile.at(point))

    def _transpose(self, buffer: Buffer, tile: View) -> None:
        """Read vectors that are adjacent in the source, and trade one lane bit at a time for a bit of the register."""
        lanes = [place for place in tile.places[:LANE_BITS] if isinstance(place, int)]
        registers = [place for place in range(LANE_BITS) if place not in lanes]
        outer = [place for place in range(tile.rank) if place not in lanes + registers]
        with self._code.loop(2 ** len(outer)) as block:
            fixed = dict(zip(outer, counted(block, len(outer)), strict=True))
            origin = Point(self._code, ())

            def point(register: int, lane_places: list[int]) -> Point:
                bits: dict[int, Bit] = {place: (LANE, k) for k, place in enumerate(lane_places)}
                bits |= fixed | {place: (None, register >> k & 1) for k, place in enumerate(registers)}
                return origin.moved([bits[place] for place in range(tile.rank)])

            count = 2**LANE_BITS
            vectors = [tile.at(point(register, lanes)).spread(count) for register in range(2 ** len(registers))]
            for j, k in enumerate(k for k, place in enumerate(list(lanes)) if place >= LANE_BITS):
                vectors = [
                    vectors[register & ~(1 << j)].shuffle(
                        [
                            (lane & ~(1 << k) | (register >> j & 1) << k) + count * (lane >> k & 1)
                            for lane in range(count)
                        ],
                        vectors[register | 1 << j],
                    )
                    for register in range(len(vectors))
                ]
                lanes[k], registers[j] = registers[j], lanes[k]
            picks = [sum((lane >> place & 1) << k for k, place in enumerate(lanes)) for lane in range(count)]
            for register, vector in enumerate(vectors):
                buffer.put(point(register, list(range(LANE_BITS))), vector.shuffle(picks))


def _is_transposed(tile: Tile) -> bool:
    if not (isinstance(tile, View) and tile.is_permutation and tile.reads_memory):
        return False
    return any(isinstance(place, int) and place > LANE_BITS for place in tile.places[:LANE_BITS])
