"""Follow the values that something other than torch wrote, whatever its language, through torch's ops."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from kassay.judge.arguments import is_plain
from kassay.tracing.modes import Arguments, Keywords, OpMode, tensors_in, untraced
from kassay.tracing.ops import Op, Route


class ForeignWrites(OpMode):
    """It keeps a copy of each storage as torch left it. One that differs from its copy was written by a kernel."""

    def __init__(self) -> None:
        super().__init__()
        self._left: dict[torch.UntypedStorage, Tensor] = {}
        self._reached: set[torch.UntypedStorage] = set()

    def know(self, tensors: Iterable[Tensor]) -> None:
        with untraced():
            self._left |= {tensor.untyped_storage(): _bytes(tensor).clone() for tensor in tensors if is_plain(tensor)}

    def reach(self, tensors: Iterable[Tensor]) -> bool:
        """Whether any of them holds what a kernel wrote, or what torch made from that."""
        with untraced():
            return any(map(self._is_reached, filter(is_plain, tensors)))

    def handle(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        if op.route is Route.LAYOUT:
            return op.overload(*args, **kwargs)
        read = tensors_in((*args, *(value for name, value in kwargs.items() if name not in op.outs)))
        replaces = op.name in ("copy", "fill", "zero") and read[0].nbytes == read[0].untyped_storage().nbytes()
        if replaces or op.name.endswith("_like") or op.name.startswith("new_"):
            read = read[1:]
        reached = self.reach(read)
        result = op.overload(*args, **kwargs)
        made = list(filter(is_plain, tensors_in(result)))
        storages = {tensor.untyped_storage() for tensor in made}
        self._reached = self._reached | storages if reached else self._reached - storages
        self.know(made)
        return result

    def _is_reached(self, tensor: Tensor) -> bool:
        storage = tensor.untyped_storage()
        if storage in self._left and not torch.equal(self._left[storage], _bytes(tensor)):
            self._reached.add(storage)
        return storage in self._reached


def _bytes(tensor: Tensor) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
