"""The state of one kernel's lowering, and the table that says how each op is lowered."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Protocol

from kassay.engine.abi import Event
from kassay.engine.accesses import polls
from kassay.engine.codegen.arithmetic import Arithmetic
from kassay.engine.codegen.emit import I64, INTEGERS, Kind, Vec
from kassay.engine.codegen.records import Thread
from kassay.engine.codegen.scratch import Scratch
from kassay.engine.codegen.tiles import Point, Tile, Uniform, View, sweep
from kassay.engine.ir import Block, Element, Integer, Kernel, Op, Pointer, Value
from kassay.errors import KernelError

Rule = Callable[..., Tile | Sequence[Tile]]
"""Takes the lowering, the op and its operands' tiles; gives its results' tiles."""
RULES: dict[str, Rule] = {}

_WORTH_KEEPING = 4
_TOO_DEEP = 150
_LANE_OPS = ("arith.", "math.", "scf.if", "tt.bitcast", "tt.clampf", "tt.extern_", "tt.fp_to_fp", "tt.precise_")


def lowers(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


class Observer(Protocol):
    """Sees each op's results as they are lowered, and may add code or replace them."""

    def __call__(self, lowering: "Lowering", op: Op, results: list[Tile]) -> list[Tile]: ...


class Lowering:
    def __init__(self, kernel: Kernel, thread: Thread, arithmetic: Arithmetic, observers: Sequence[Observer]) -> None:
        self.thread, self.code, self.arithmetic, self.observers = thread, thread.code, arithmetic, observers
        self.scratch = Scratch(thread.worker.pointer("scratch"))
        self.tiles: dict[Value, Tile] = {}
        self.sites = {op: site for site, op in enumerate(kernel.body.walk())}
        self.can_wait = any(map(polls, self.sites))
        self.on_lanes = False
        self._uses: Counter[Value] = Counter()
        self._count_uses(kernel.body, set())

    def _count_uses(self, block: Block, nearby: set[Value]) -> None:
        """A use from inside a loop that the value was made outside of counts as several."""
        nearby = nearby | set(block.arguments) | {result for op in block.ops for result in op.results}
        for value in [operand for op in block.ops for operand in op.operands] + block.results:
            self._uses[value] += 1 if value in nearby else 2
        for op in block.ops:
            for region in op.regions:
                self._count_uses(region, nearby if op.name == "scf.if" else set())

    def kind(self, element: Element) -> Kind:
        if isinstance(element, Pointer):
            return I64
        return INTEGERS[element.bits] if isinstance(element, Integer) else self.arithmetic.kind(element)

    def run(self, block: Block, arguments: Sequence[Tile]) -> list[Tile]:
        self.tiles.update(zip(block.arguments, arguments, strict=True))
        for op in block.ops:
            if op.name not in RULES:
                raise KernelError.unsupported(op.line, f"the op {op.name}")
            made = RULES[op.name](self, op, *(self.tiles[operand] for operand in op.operands))
            results = [made] if isinstance(made, Tile) else list(made)
            results = [self._settled(value, tile) for value, tile in zip(op.results, results, strict=True)]
            for observer in self.observers:
                results = observer(self, op, results)
            self.tiles.update(zip(op.results, results, strict=True))
        return [self.tiles[value] for value in block.results]

    def _settled(self, value: Value, tile: Tile) -> Tile:
        """Keep a tile in a buffer if computing it at each use would cost more."""
        if not tile.rank and not isinstance(tile, Uniform):
            return Uniform(tile.at(Point(self.code, ())))
        if tile.cost > _TOO_DEEP:
            return self.scratch.computed(tile)
        if isinstance(value.type.element, Pointer) or all(tile.steps):
            return tile  # An address is computed only at the ends of each row.
        is_broadcast = isinstance(tile, View) and tile.source.rank < tile.rank
        if (self._uses[value] > 1 or is_broadcast) and tile.cost > _WORTH_KEEPING:
            return self.scratch.computed(tile)
        return tile

    def require(self, op: Op, condition: Tile) -> None:
        """End the launch with a finding if an element is false and assertions are on."""
        with (
            self.code.when(self.thread.launch["asserts"].ne(0)),
            sweep(self.code, condition.rank) as point,
            self.code.when(~condition.at(point).all(), likely=False),
        ):
            self.thread.check(self.thread.tell(Event.ASSERTION, self.sites[op]))

    def apply(self, block: Block, arguments: Sequence[Vec]) -> list[Vec]:
        """Run a region of scalars on all lanes at once."""
        outer, self.on_lanes = self.on_lanes, any(argument.lanes > 1 for argument in arguments)
        results = self.run(block, [Uniform(argument) for argument in arguments])
        self.on_lanes = outer
        return [scalar(tile) for tile in results]


def scalar(tile: Tile) -> Vec:
    assert isinstance(tile, Uniform)
    return tile.value


def runs_on_lanes(block: Block) -> bool:
    """Whether `Lowering.apply` can take more than one lane: the block only computes, on scalars."""
    return all(
        op.name.startswith(_LANE_OPS) and not any(result.type.shape for result in op.results) for op in block.walk()
    )
