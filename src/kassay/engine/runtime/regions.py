"""The memory that a launch may touch: one region for each tensor argument, with the shadows that watch it."""

import ctypes
import gc
import mmap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from kassay.engine.abi import OFFSET_ORIGIN, OVERFLOW_REGION, Region, tagged, untagged
from kassay.engine.accesses import ANYWHERE, Use
from kassay.errors import UsageError
from kassay.tracing.shadows import unchecked_shadow_storage

_CELL_BYTES = 8
_KEPT_SHADOW_BYTES = 2**30
_NO_RESERVE = 0x4000  # Linux's MAP_NORESERVE: only the pages that are touched count.
_WRITES = Use.STORE | Use.ATOMIC
_READ_ONLY = (Use.LOAD, Use.NONE)
_SHARED = "_kassay_shared"


def share_with_ranks(tensor: torch.Tensor) -> None:
    """Say that other processes use a tensor's storage."""
    setattr(tensor.untyped_storage(), _SHARED, True)


@dataclass(slots=True)
class Argument:
    """A tensor as a kernel receives it."""

    name: str
    tensor: torch.Tensor
    base: int
    size: int
    offset: int
    is_view: bool
    """Whether the tensor's own shape says which elements the kernel was given."""
    use: Use

    @classmethod
    def of(cls, name: str, given: Any, use: Use) -> "Argument":
        tensor = given
        while not isinstance(tensor, torch.Tensor):  # Triton's TensorWrapper, and its imitations
            tensor = getattr(tensor, "base", getattr(tensor, "_base", None))
            if tensor is None:
                raise UsageError(f"The kernel's argument {name} is a {type(given).__name__}, not a tensor.")
        storage = tensor.untyped_storage()
        if not tensor.is_cpu:
            raise UsageError(f"The kernel's argument {name} is on {tensor.device}, which the CPU engine cannot read.")
        base = storage.data_ptr()
        offset = given.data_ptr() - base if given.data_ptr() else 0
        # A view of one element with no dimensions is how Python takes an element's address.
        return cls(name, tensor, base, storage.nbytes(), offset, tensor is given and tensor.dim() > 0, use)

    @property
    def synchronises_ranks(self) -> bool:
        """The engine's atomics are atomic within one process only, and it takes a long wait for a deadlock."""
        return bool(self.use & (Use.ATOMIC | Use.SIGNAL)) and hasattr(self.tensor.untyped_storage(), _SHARED)

    @property
    def element_bytes(self) -> int:
        return self.tensor.element_size()

    @property
    def span(self) -> int:
        """Elements from its first to its last."""
        pairs = zip(self.tensor.shape, self.tensor.stride(), strict=True)
        return 1 + sum((size - 1) * stride for size, stride in pairs) if self.tensor.numel() else 0


def _zeros(size: int) -> Any:
    pages = mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    return np.frombuffer(pages, np.uint8)


class _ShadowPool:
    """Race shadows are reused as they are, which saves both clearing them and the page faults of fresh memory."""

    def __init__(self) -> None:
        self._kept: Any = None
        self._address = 0

    def take(self, size: int) -> tuple[Any, int]:
        if size > _KEPT_SHADOW_BYTES:
            fresh = _zeros(size)
            return fresh, fresh.ctypes.data
        if self._kept is None:
            self._kept = _zeros(_KEPT_SHADOW_BYTES)
            self._address = self._kept.ctypes.data
        return self._kept, self._address


_SHADOW_POOL = _ShadowPool()


class Regions:
    """Region n + 1 is `arguments[n]`."""

    def __init__(self, arguments: Sequence[Argument]) -> None:
        self.arguments = arguments
        self.table = (Region * (len(arguments) + 1))()
        self.table[0].base = OFFSET_ORIGIN  # An address that belongs to no tensor comes back as it was.
        self.records: list[Region] = self.table[1:]
        self._kept: list[object] = []
        self.reads_own_writes = False
        """Whether programs can see each other's plain stores, so that checking them needs a fixed order."""
        # Two storages can share memory, as those that `from_numpy` makes of one array do.
        written = [(each.base, each.base + each.size) for each in arguments if each.use not in _READ_ONLY]
        for record, argument in zip(self.records, arguments, strict=True):
            start, stop = argument.base, argument.base + argument.size
            record.is_constant = argument.use in _READ_ONLY and all(a >= stop or b <= start for a, b in written)
            record.base = argument.base
            record.size = record.store_stop = argument.size
            record.element_shift = argument.element_bytes.bit_length() - 1

    def pointer(self, number: int) -> int:
        return tagged(number + 1, self.arguments[number].offset)

    def find(self, pointer: int) -> tuple[Argument | None, int]:
        """The tensor that a pointer came from, and the byte offset in its storage."""
        region, offset = untagged(pointer % 2**64)
        return (self.arguments[region - 1] if 0 < region <= len(self.arguments) else None), offset

    def add_wide_shadows(self) -> None:
        for record, argument in zip(self.records, self.arguments, strict=True):
            if argument.use and argument.tensor.is_floating_point() and 1 < argument.element_bytes < 8:
                self._kept.append(shadow := unchecked_shadow_storage(argument.tensor))
                record.shadow = shadow.data_ptr()

    def confine_stores(self) -> None:
        for record, argument in zip(self.records, self.arguments, strict=True):
            if not (argument.use & _WRITES and argument.is_view):
                continue
            tensor, span, size = argument.tensor, argument.span, argument.element_bytes
            record.store_start, record.store_stop = argument.offset, min(argument.size, argument.offset + span * size)
            if span and not _is_dense(tensor) and record.store_stop == argument.offset + span * size:
                self._kept.append(permitted := _zeros(argument.size // size))
                np.lib.stride_tricks.as_strided(permitted[argument.offset // size :], tensor.shape, tensor.stride())[
                    ...
                ] = 1
                record.permitted, record.watched = permitted.ctypes.data, 1

    def add_race_shadows(self, *, scalar_signals: bool) -> None:
        storages: dict[int, list[tuple[Region, Argument]]] = defaultdict(list)
        uses: dict[int, Use] = defaultdict(lambda: Use.NONE)
        for record, argument in zip(self.records, self.arguments, strict=True):
            storages[argument.base].append((record, argument))
            uses[argument.base] |= argument.use
        total, places = 0, []
        for base, sharers in storages.items():
            use = uses[base]
            if Use.SIGNAL in use or not use & _WRITES or use is Use.ATOMIC:
                continue
            self.reads_own_writes |= use is not Use.STORE
            shift = min(record.element_shift for record, _ in sharers)
            size = ((sharers[0][1].size >> shift) + 16) * _CELL_BYTES
            places += [(record, shift, total, total + size if Use.LOAD in use else None) for record, _ in sharers]
            total += size * (1 + (Use.LOAD in use))
        if not places:
            return
        memory, address = _SHADOW_POOL.take(total)
        self._kept.append(memory)
        for record, shift, writers, readers in places:
            record.watched, record.cell_shift, record.writers = 1, shift, address + writers
            record.readers = 0 if readers is None else address + readers
        # Tiles of counters that only hand out places to store to order nothing, and are too many to follow.
        if not (scalar_signals or self.reads_own_writes):
            return
        for record, argument in zip(self.records, self.arguments, strict=True):
            if Use.SIGNAL in uses[argument.base]:
                record.watched = record.is_signal = 1

    @property
    def address(self) -> int:
        return ctypes.addressof(self.table)


def _is_dense(tensor: torch.Tensor) -> bool:
    covered = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride > covered:
            return False
        covered += (size - 1) * stride
    return True


def other_tensors(arguments: Sequence[Argument], uses: Mapping[int, Use]) -> list[Argument]:
    """A kernel that makes pointers from integers may mean any tensor alive."""
    found = {}
    for item in gc.get_objects():
        if type(item) in (torch.Tensor, torch.nn.Parameter) and item.is_cpu and torch._C._has_storage(item):
            argument = Argument.of("a tensor passed by address", item, uses[ANYWHERE])
            argument.is_view = False
            found[argument.base] = argument
    for argument in arguments:
        argument.use |= uses[ANYWHERE]
        found.pop(argument.base, None)
    return list(found.values())[: OVERFLOW_REGION - 1 - len(arguments)]
