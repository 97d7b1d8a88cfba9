"""Loops, branches and assertions."""

from collections.abc import Sequence

from kassay.engine.abi import Event
from kassay.engine.accesses import polls
from kassay.engine.codegen.elementwise import to_bits
from kassay.engine.codegen.emit import F64, I1, I64, Variable, Vec
from kassay.engine.codegen.lowering import Lowering, lowers, scalar
from kassay.engine.codegen.tiles import ZERO, Buffer, Point, Tile, Uniform, mapped, rank_of, with_steps
from kassay.engine.ir import Op, Type, Value

_IDLE_POLLS = 16


class _Slot:
    """Where a value waits while control moves: a variable for a scalar, a buffer for a tile."""

    def __init__(self, lowering: Lowering, type: Type, *, repeated: bool = False) -> None:
        code, self._scratch = lowering.code, lowering.scratch
        self._kind, self._rank = lowering.kind(type.element), rank_of(type.count)
        self._variable = Variable(code, self._kind)
        # The next value of a loop may be computed from any element of the last, so two buffers take turns.
        buffers = [self._scratch.buffer(self._kind, self._rank) for _ in range(1 + repeated) if self._rank]
        self._addresses = [code.variable(buffer.address) for buffer in buffers]

    def set(self, tile: Tile) -> None:
        if not self._rank:
            self._variable.set(scalar(tile))
            return
        addresses = [address.get() for address in self._addresses]
        with self._scratch.temporary():
            self._scratch.fill(Buffer(addresses[-1], self._kind, self._rank), tile)
        for variable, address in zip(self._addresses, reversed(addresses), strict=True):
            variable.set(address)

    def get(self) -> Tile:
        return Buffer(self._addresses[0].get(), self._kind, self._rank) if self._rank else Uniform(self._variable.get())


class _Shift:
    """A tile of pointers or offsets that a loop only moves as a whole. Only the distance is carried."""

    def __init__(self, lowering: Lowering, initial: Tile) -> None:
        self._code, self._initial = lowering.code, initial
        self._distance = Variable(lowering.code, initial.kind)

    def set(self, tile: Tile) -> None:
        first = Point(self._code, (ZERO,) * tile.rank)
        self._distance.set(tile.at(first) - self._initial.at(first))

    def get(self) -> Tile:
        distance = Uniform(self._distance.get(), self._initial.rank)
        return with_steps(mapped(Vec.__add__, distance.kind, self._initial, distance), self._initial.steps)


def _is_uniform(value: Value) -> bool:
    op = value.producer
    if op is None or not value.type.shape:
        return not value.type.shape
    keeps = op.name.startswith("arith.") or op.name in ("tt.splat", "tt.broadcast", "tt.expand_dims")
    return keeps and all(map(_is_uniform, op.operands))


def _is_shifted(value: Value, origin: Value) -> bool:
    while (op := value.producer) and op.name in ("tt.addptr", "arith.addi", "arith.subi"):
        if not _is_uniform(op.operands[1]):
            return False
        value = op.operands[0]
    return value is origin


def _set(slots: Sequence[_Slot | _Shift], tiles: Sequence[Tile]) -> None:
    for slot, tile in zip(slots, tiles, strict=True):
        slot.set(tile)


def _get(slots: Sequence[_Slot | _Shift]) -> list[Tile]:
    return [slot.get() for slot in slots]


def _heed_stop(lowering: Lowering) -> None:
    lowering.thread.check(lowering.thread.launch.field("stop").load_shared())


@lowers("scf.for")
def _for(lowering: Lowering, op: Op, start: Tile, stop: Tile, step: Tile, *initial: Tile) -> list[Tile]:
    code, body = lowering.code, op.regions[0]
    slots: list[_Slot | _Shift] = [
        _Shift(lowering, tile)
        if tile.rank and result is not argument and _is_shifted(result, argument)
        else _Slot(lowering, argument.type, repeated=True)
        for tile, argument, result in zip(initial, body.arguments[1:], body.results, strict=True)
    ]
    _set(slots, initial)
    counter = code.variable(scalar(start))
    with lowering.scratch.temporary(), code.forever() as leave:
        index = counter.get()
        leave.unless(index.compare("<", scalar(stop), "unsigned" if "unsignedCmp" in op.attributes else ""))
        _heed_stop(lowering)
        _set(slots, lowering.run(body, [Uniform(index), *_get(slots)]))
        counter.set(index + scalar(step))
    return _get(slots)


@lowers("scf.while")
def _while(lowering: Lowering, op: Op, *initial: Tile) -> list[Tile]:
    code, thread, (test, body) = lowering.code, lowering.thread, op.regions
    carried = [_Slot(lowering, value.type, repeated=True) for value in test.arguments]
    forwarded = [_Slot(lowering, value.type) for value in body.arguments]
    _set(carried, initial)
    idle, progress = code.variable(code.index(0)), code.variable(code.index(-1))
    with lowering.scratch.temporary(), code.forever() as leave:
        condition, *values = lowering.run(test, _get(carried))
        _set(forwarded, values)
        leave.unless(scalar(condition))
        _heed_stop(lowering)
        _set(carried, lowering.run(body, _get(forwarded)))
        if polls(op):
            # A loop that polls while memory stays the same is waiting for another program: let that one run.
            idle.set(thread.launch["progress"].eq(progress.get()).select(idle.get() + 1, 0))
            progress.set(thread.launch["progress"])
            with code.when(idle.get() >= _IDLE_POLLS):
                idle.set(code.index(0))
                thread.check(thread.tell(Event.WAIT, lowering.sites[op]))
    return _get(forwarded)


@lowers("scf.if")
def _if(lowering: Lowering, op: Op, condition: Tile) -> list[Tile]:
    test = scalar(condition)
    if lowering.on_lanes:
        # Lanes may disagree. The branches have no effects, so take both.
        yes, no = (lowering.run(region, []) for region in op.regions)
        return [Uniform(test.select(scalar(a), scalar(b))) for a, b in zip(yes, no, strict=True)]
    slots = [_Slot(lowering, value.type) for value in op.results]
    with lowering.code.either(test) as branches:
        for branch, region in zip(branches, op.regions, strict=True):
            with branch, lowering.scratch.temporary():
                _set(slots, lowering.run(region, []))
    return _get(slots)


@lowers("tt.assert", "llvm.intr.assume")
def _assert(lowering: Lowering, op: Op, condition: Tile) -> list[Tile]:
    lowering.require(op, condition)
    return []


@lowers("tt.print")
def _print(lowering: Lowering, op: Op, *tiles: Tile) -> list[Tile]:
    thread, site = lowering.thread, lowering.sites[op]
    if not tiles:
        thread.check(thread.tell(Event.PRINT, site))
    for number, (value, tile) in enumerate(zip(op.operands, tiles, strict=True)):
        element = value.type.element
        bits = mapped(lambda lanes, of=element: to_bits(lowering, lanes, of).to(I64, signed=False), I64, tile)
        with lowering.scratch.temporary():
            thread.check(thread.tell(Event.PRINT, site, number, lowering.scratch.stored(bits).address))
    return []


@lowers("kassay.record")
def _record(lowering: Lowering, op: Op, *tiles: Tile) -> list[Tile]:
    def word(lanes: Vec) -> Vec:
        return lanes.view(I64) if lanes.kind is F64 else lanes.to(I64, signed=lanes.kind is not I1)

    with lowering.scratch.temporary():
        buffers = (lowering.scratch.stored(mapped(word, I64, tile)).address for tile in tiles)
        lowering.thread.check(lowering.thread.tell(Event.RECORD, lowering.sites[op], *buffers))
    return []
