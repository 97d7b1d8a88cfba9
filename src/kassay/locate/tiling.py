"""Find the borders of a kernel's tiles in a result, from the addresses that its stores really wrote to."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kassay.engine.abi import untagged
from kassay.engine.ir import Kernel, Op, Pointer
from kassay.engine.rewriting import Rewriter
from kassay.engine.session import EngineOptions
from kassay.judge.arguments import input_tensors, is_plain
from kassay.judge.calls import Conditions, prepare
from kassay.judge.gradients import gradients
from kassay.judge.heat import as_grid, as_text
from kassay.judge.outputs import leaves
from kassay.judge.stages import CUSTOM_OP
from kassay.locate.sides import Sides
from kassay.locate.tape import Storage
from kassay.locate.tapping import MASK_POSITIONS
from kassay.results import Finding, HeatMap, Tiling
from kassay.tracing.modes import tensors_in

_STORES = ("tt.store", "tt.atomic_rmw")
_MOST_ELEMENTS = 2**24
_LAUNCH_SECONDS = 2.0


def with_tiling(finding: Finding, make_sides: Callable[[], Sides]) -> Finding:
    """It costs one more run of the op. A result that torch code wrote last has no tiles."""
    if (heat := finding.heat_map) is not None and prod(heat.shape) <= _MOST_ELEMENTS:
        with suppress(Exception):  # The finding and its lines stand without the borders.
            writers = _Writers()
            tensor = _run(make_sides(), writers).get(heat.name.lower())
            if tensor is not None and is_plain(tensor) and tuple(tensor.shape) == heat.shape:
                return replace(finding, heat_map=replace(heat, tiling=writers.tiling(tensor, heat)))
    return finding


def _run(sides: Sides, writers: "_Writers") -> dict[str, Tensor]:
    """The op's own tensors, where a `Run` has copies, by their names in lower case."""
    rig = sides.rig
    engine = EngineOptions(
        checks=False,
        target=rig.device.target,
        tuning_runs=False,
        rewrite_launch=writers.rewrite_launch,
        recorder=writers.receive,
        launch_seconds=_LAUNCH_SECONDS,
    )
    with prepare(rig, sides.case, sides.values, Conditions(engine=engine), sides.seed) as call:
        call.run_hook("before_custom")
        with rig.stage(CUSTOM_OP), torch.enable_grad() if rig.operator.gradients else nullcontext():
            output = call.invoke()
            found = gradients(output, call.inputs, sides.seed) if rig.operator.gradients else {}
        named = {path: leaf for path, leaf in leaves(output) if isinstance(leaf, Tensor)}
        for words, tensors in (("the gradient of", found), ("the input", input_tensors(call.inputs))):
            named |= {f"{words} {sides.names.get(x) or rig.name_of(x)}": tensor for x, tensor in tensors.items()}
    return {name.lower(): tensor for name, tensor in named.items()}


class _StoreTap(Rewriter):
    """After each store it hands over the mask, at an even point, and then the addresses."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.stores: list[Op] = []
        self.built = self.build()

    def visit(self, op: Op) -> None:
        self.copy(op)
        if op.name in _STORES:
            for mask in op.operands[MASK_POSITIONS[op.name] :][:1]:
                self.record(2 * len(self.stores), self.copies[mask])
            self.record(2 * len(self.stores) + 1, self.copies[op.operands[0]])
            self.stores.append(op)


class _Writers:
    """Numbers the stores as they run, from 1, and keeps for each element of memory the last that wrote it."""

    def __init__(self) -> None:
        self._taps: dict[Kernel, _StoreTap] = {}
        self._storages: dict[int, torch.UntypedStorage] = {}
        """Held, so that no two have one address."""
        self._masks: dict[int, NDArray[np.bool_]] = {}
        self._numbers: dict[Storage, NDArray[np.int32]] = {}
        self._ops: dict[Storage, dict[Op, int]] = defaultdict(lambda: defaultdict(int))
        """How many elements each op wrote there."""
        self._count = iter(range(1, 2**31))

    def rewrite_launch(self, kernel: Kernel, arguments: Sequence[Any]) -> tuple[Kernel, Sequence[Any]]:
        if kernel not in self._taps:
            self._taps[kernel] = _StoreTap(kernel)
        self._tap = self._taps[kernel]
        self._storages |= {(held := x.untyped_storage()).data_ptr(): held for x in tensors_in(list(arguments))}
        return self._tap.built, arguments

    def receive(self, point: int, program: int, words: Any, bases: Sequence[int]) -> None:
        if point % 2 == 0:
            self._masks[program] = words != 0
            return
        op = self._tap.stores[point // 2]
        regions, offsets = untagged(words[self._masks.pop(program, slice(None))])
        if not offsets.size or (held := self._storages.get(base := bases[int(regions[0])])) is None:
            return
        target = op.operands[0].type.element
        assert isinstance(target, Pointer)
        size = max(target.pointee.bits // 8, 1)
        if (count := held.nbytes() // size) <= 4 * _MOST_ELEMENTS:
            if (base, size) not in self._numbers:
                self._numbers.setdefault((base, size), np.zeros(count, dtype=np.int32))
            self._numbers[base, size].put(offsets[regions == regions[0]] // size, next(self._count), mode="clip")
            self._ops[base, size][op] += offsets.size

    def tiling(self, tensor: Tensor, heat: HeatMap) -> Tiling | None:
        storage = tensor.untyped_storage().data_ptr(), tensor.element_size()
        if (numbers := self._numbers.get(storage)) is None:
            return None
        strides = [stride * numbers.itemsize for stride in tensor.stride()]
        seen = np.lib.stride_tricks.as_strided(numbers[tensor.storage_offset() :], heat.shape, strides)
        corners = as_grid(seen)[:: heat.pool[0], :: heat.pool[1]]
        left, above = (np.diff(corners, axis=axis, prepend=corners.take([0], axis)) != 0 for axis in (1, 0))
        op = max(self._ops[storage], key=self._ops[storage].__getitem__)
        return Tiling(shape=op.operands[0].type.shape, line=op.line, borders=as_text(ord("0") + left + 2 * above))
