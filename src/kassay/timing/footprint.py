"""Which bytes of some storages a call reads and writes, each counted once."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy
from torch import Tensor

from kassay.judge.arguments import is_plain


class Footprint:
    """Storages go by their addresses, so they must stay alive meanwhile."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        storages = (tensor.untyped_storage() for tensor in tensors if is_plain(tensor))
        self.sizes = {storage.data_ptr(): storage.nbytes() for storage in storages if storage.nbytes()}
        self._marks: dict[tuple[int, bool], Any] = {}
        self._unplaced: Counter[tuple[int, bool]] = Counter()

    def mark(self, address: int, offsets: Any, size: int, *, written: bool) -> None:
        """`size` bytes at each of these byte offsets."""
        marks = self._marks_of(address, written)
        if (offsets % size).any():
            marks[offsets[:, None] + numpy.arange(size)] = 1
        else:
            marks.view(f"u{size}")[offsets // size] = 2 ** (8 * size) - 1

    def mark_view(self, tensor: Tensor, *, written: bool) -> None:
        if (address := tensor.untyped_storage().data_ptr()) in self.sizes and tensor.numel():
            size = tensor.element_size()
            start = self._marks_of(address, written)[int(tensor.storage_offset()) * size :]
            strides = (*(stride * size for stride in tensor.stride()), 1)
            numpy.lib.stride_tricks.as_strided(start, (*tensor.shape, size), strides)[...] = 1

    def mark_some(self, tensor: Tensor, count: int, *, written: bool) -> None:
        """So many bytes, somewhere in a tensor."""
        self._unplaced[tensor.untyped_storage().data_ptr(), written] += count

    def touched(self, address: int, *, written: bool) -> int:
        placed = numpy.count_nonzero(self._marks[address, written]) if (address, written) in self._marks else 0
        return min(int(placed) + self._unplaced[address, written], self.sizes[address])

    def _marks_of(self, address: int, written: bool) -> Any:
        if (address, written) not in self._marks:
            self._marks[address, written] = numpy.zeros(-(-self.sizes[address] // 8) * 8, numpy.uint8)
        return self._marks[address, written]
