"""Which arguments each memory op of a kernel can reach, and how."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from enum import Flag, auto

from kassay.engine.ir import Integer, Kernel, Op, Pointer, Value
from kassay.results import SourceLine

ANYWHERE = -1
"""In place of an argument's number: a pointer that was made from an integer or read from memory."""
_VOLATILE_CACHE = 7
_EXCHANGE = 10


class Use(Flag):
    NONE = 0
    LOAD = auto()
    STORE = auto()
    ATOMIC = auto()
    SIGNAL = auto()
    """Programs tell each other things through it: a lock, a flag or a counter."""


def synchronises(op: Op) -> bool:
    volatile = op.attributes.get("isVolatile") or op.attributes.get("cache") == _VOLATILE_CACHE
    return op.name.startswith("tt.atomic") or (op.name == "tt.load" and bool(volatile))


def polls(op: Op) -> bool:
    """Whether this is a loop that reads what other programs may be changing."""
    return op.name == "scf.while" and any(synchronises(inner) for region in op.regions for inner in region.walk())


def _flows(op: Op) -> Iterator[tuple[Value, Value]]:
    """Pairs of a value and one that it may come from."""
    if op.name == "scf.for":
        body = op.regions[0]
        for sources in (op.operands[3:], body.results):
            yield from zip(body.arguments[1:], sources, strict=True)
        yield from zip(op.results, body.arguments[1:], strict=True)
    elif op.name == "scf.while":
        test, body = op.regions
        for sources in (op.operands, body.results):
            yield from zip(test.arguments, sources, strict=True)
        for targets in (op.results, body.arguments):
            yield from zip(targets, test.results[1:], strict=True)
    elif op.name == "scf.if":
        for region in op.regions:
            yield from zip(op.results, region.results, strict=True)
    else:
        yield from ((result, operand) for result in op.results for operand in op.operands)


class Accesses:
    def __init__(self, kernel: Kernel) -> None:
        ops = list(kernel.body.walk())
        self._numbers = {value: number for number, value in enumerate(kernel.body.arguments)}
        self.sources: dict[Value, list[Value]] = defaultdict(list)
        """The values that each one may come from directly."""
        for op in ops:
            for value, source in _flows(op):
                self.sources[value].append(source)
        self.used = {value for op in ops for value in op.operands}
        self.used.update(value for op in ops for region in op.regions for value in region.results)
        conditions = [op.regions[0].results[0] for op in ops if op.name == "scf.while"]
        self._awaited = self._behind(conditions, lambda value: True)
        self.uses: dict[int, Use] = defaultdict(lambda: Use.NONE)
        self.stores: dict[int, set[SourceLine]] = defaultdict(set)
        self.signals = [op for op in ops if Use.SIGNAL in self._use(op)]
        for op in ops:
            if use := self._use(op):
                for number in self.arguments_behind(op.operands[0]):
                    self.uses[number] |= use
                    if op.name != "tt.load":
                        self.stores[number].add(op.line)

    def _use(self, op: Op) -> Use:
        if op.name == "tt.load":
            # Floats that no loop waits on are data, however they are loaded.
            is_flag = isinstance(op.results[0].type.element, Integer) or op.results[0] in self._awaited
            return Use.SIGNAL if synchronises(op) and is_flag else Use.LOAD
        if not synchronises(op):
            return Use.STORE if op.name == "tt.store" else Use.NONE
        signals = op.results[0] in self.used or op.attributes.get("atomic_rmw_op", _EXCHANGE) == _EXCHANGE
        return Use.ATOMIC | Use.SIGNAL if signals else Use.ATOMIC

    def _behind(self, values: Sequence[Value], follows: Callable[[Value], bool]) -> set[Value]:
        """Some values, and all that they may come from."""
        seen, pending = set(values), list(values)
        while pending:
            fresh = set(filter(follows, self.sources[pending.pop()])) - seen
            seen |= fresh
            pending += fresh
        return seen

    def arguments_behind(self, pointer: Value) -> set[int]:
        pointers = self._behind([pointer], lambda value: isinstance(value.type.element, Pointer))
        makers = {value.producer.name for value in pointers if value.producer}
        found = {self._numbers[value] for value in pointers if value in self._numbers}
        return found | {ANYWHERE} if makers & {"tt.int_to_ptr", "tt.load"} else found
