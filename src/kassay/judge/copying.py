"""Find the kernels of an answer that only hand on what torch has computed."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor

from kassay.engine.accesses import Accesses
from kassay.engine.ir import Kernel, Value
from kassay.tracing.modes import Arguments, Keywords, OpMode, tensors_in, untraced
from kassay.tracing.ops import Op, Route

_CASTS = ("arith.extf", "arith.truncf", "tt.fp_to_fp", "tt.bitcast", "tt.reshape")
_NEUTRAL = {"arith.mulf": 1.0, "arith.divf": 1.0, "arith.addf": 0.0, "arith.subf": 0.0}
_FILLS = tuple(form.format(name) for name in ("zeros", "ones", "full") for form in ("{}", "{}_like", "new_{}"))
_MOVES = ("clone", "copy", "_to_copy", "fill", "zero", *_FILLS)
_MOST_LAUNCHES = 8
"""Of a kernel that may compute. Each keeps a copy of what it read."""
_ROUNDING = 2e-3
"""A little over what TF32 loses."""


class Computing(OpMode):
    """What torch's own ops do during a call."""

    def __init__(self) -> None:
        super().__init__()
        self.seen = False
        """Whether one did more than move values."""
        self.replaces_own_work = False
        """Whether a part of what one computed was overwritten with the same values."""
        self.filled: WeakSet[torch.UntypedStorage] = WeakSet()
        """Memory that one filled with a constant."""
        self._computed: WeakSet[torch.UntypedStorage] = WeakSet()

    def handle(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        computes = op.route is Route.COMPUTE and op.name not in _MOVES and bool(tensors_in(args))
        self.seen |= computes
        if op.name == "copy" and len(pair := _dense(args[:2])) == 2 and pair[0].untyped_storage() in self._computed:
            is_apart = pair[0].untyped_storage() is not pair[1].untyped_storage()
            self.replaces_own_work |= is_apart and is_rounding_of(*pair) and bool(pair[0].any())
        result = op.overload(*args, **kwargs)
        for tensor in _dense(result) if op.route not in (Route.LAYOUT, Route.ALLOCATE) else ():
            self.filled.discard(tensor.untyped_storage())
            if computes or op.name in _FILLS:
                (self._computed if computes else self.filled).add(tensor.untyped_storage())
        return result


def _dense(value: Any) -> list[Tensor]:
    return [each for each in tensors_in(value) if each.layout is torch.strided]


def is_rounding_of(first: Tensor, second: Tensor) -> bool:
    """Element by element, so that a few which differ are not lost among many."""
    with untraced():
        if first.shape != second.shape or not (first.is_floating_point() and second.is_floating_point()):
            return first.shape == second.shape and torch.equal(first, second.to(first))
        first, second = first.double(), second.double()
        typical = float(second.abs().nan_to_num(0, 0, 0).median()) if second.numel() else 0.0
        return torch.allclose(first, second, rtol=_ROUNDING, atol=_ROUNDING * typical, equal_nan=True)


def _same_values(first: Tensor, second: Tensor) -> bool:
    with untraced():
        return first.numel() == second.numel() and torch.equal(first.flatten().double(), second.flatten().double())


@dataclass(frozen=True)
class _Launch:
    read: dict[int, Tensor]
    """By argument, as they were before it."""
    written: dict[int, Tensor]

    @property
    def copied(self) -> bool:
        sources = self.read.values()
        return bool(self.written) and all(any(_same_values(x, y) for y in sources) for x in self.written.values())


class Copies:
    """Finds the kernels that write a tensor just as they read it, and would do so with any values.

    Some plainly store what they load. Others add zeros or scale by one, and those are tried on other values, since
    a ReLU or a clamp may also have changed nothing.
    """

    def __init__(self, computing: Computing) -> None:
        self._computing = computing
        self._launches: dict[Kernel, list[_Launch]] = defaultdict(list)
        self._others: set[Kernel] = set()

    def watch(self, kernel: Kernel, arguments: Sequence[Any]) -> tuple[Kernel, Sequence[Any]]:
        if kernel not in self._others:
            read, written = _tensors(kernel, arguments)
            with untraced():
                data = {x: each for x, each in read.items() if each.untyped_storage() not in self._computing.filled}
                may_copy = len(data) == len(written) == 1 and len(self._launches[kernel]) < _MOST_LAUNCHES
                if (is_plain := _plainly_copies(kernel)) or may_copy:
                    before = {number: each.clone() for number, each in (read if is_plain else data).items()}
                    self._launches[kernel].append(_Launch(before, written))
                else:
                    self._others.add(kernel)
        return kernel, arguments

    def copiers(self, rerun: Callable[[Any], object]) -> set[Kernel]:
        """`rerun` calls the answer again, with its launches rewritten."""
        watched = self._launches.keys() - self._others
        unchanged = {kernel for kernel in watched if all(each.copied for each in self._launches[kernel])}
        doubtful = {kernel for kernel in unchanged if not _plainly_copies(kernel)}
        probes: dict[Kernel, list[_Launch]] = defaultdict(list)

        def probe(kernel: Kernel, arguments: Sequence[Any]) -> tuple[Kernel, Sequence[Any]]:
            if kernel not in doubtful or len(probes[kernel]) == len(self._launches[kernel]):
                return kernel, arguments
            first, arguments = self._launches[kernel][len(probes[kernel])], list(arguments)
            (source,), (target,) = first.read, first.written
            with untraced():
                arguments[target] = torch.zeros_like(arguments[target])
                arguments[source] = _wild_like(arguments[source])
                probes[kernel].append(_Launch({source: arguments[source].clone()}, {target: arguments[target]}))
            return kernel, arguments

        if doubtful:
            rerun(probe)
        return (unchanged - doubtful) | {kernel for kernel, tried in probes.items() if all(x.copied for x in tried)}


def _wild_like(tensor: Tensor) -> Tensor:
    """Of both signs and many magnitudes."""
    noise = torch.randn((2, *tensor.shape), generator=torch.Generator().manual_seed(0), device="cpu")
    return torch.empty_like(tensor).copy_((noise[0] * (3 * noise[1]).exp()).clamp(-6e4, 6e4))


def _tensors(kernel: Kernel, arguments: Sequence[Any]) -> tuple[dict[int, Tensor], dict[int, Tensor]]:
    """Those that a launch reads and those that it writes, by argument."""
    tensors = {number: each for number, each in enumerate(arguments) if isinstance(each, Tensor)}
    accesses = Accesses(kernel)
    loads = (op.operands[0] for op in kernel.body.walk() if op.name == "tt.load")
    read = {number for pointer in loads for number in accesses.arguments_behind(pointer)}
    return {x: tensors[x] for x in read & tensors.keys()}, {
        x: tensors[x] for x in accesses.stores.keys() & tensors.keys()
    }


def _plainly_copies(kernel: Kernel) -> bool:
    writes = [op for op in kernel.body.walk() if op.name.startswith(("tt.store", "tt.atomic"))]
    return bool(writes) and all(op.name == "tt.store" and _is_loaded(op.operands[1]) for op in writes)


def _is_loaded(value: Value) -> bool:
    if (op := value.producer) is None:
        return False
    if op.name in _NEUTRAL:
        sides = (op.operands, op.operands[::-1]) if op.name in ("arith.mulf", "arith.addf") else (op.operands,)
        return any(_constant(second) == _NEUTRAL[op.name] and _is_loaded(first) for first, second in sides)
    return op.name == "tt.load" or (op.name in _CASTS and _is_loaded(op.operands[0]))


def _constant(value: Value) -> object:
    while value.producer is not None and value.producer.name in ("tt.splat", "tt.broadcast", "arith.sitofp", *_CASTS):
        value = value.producer.operands[0]
    return value.producer.attributes["value"] if value.producer and value.producer.name == "arith.constant" else None
