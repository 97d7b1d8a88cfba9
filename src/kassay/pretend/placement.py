"""Where each tensor claims to be.

The claim is a mark on the storage, so views and `.data` share it. A storage with no mark is on the GPU: that covers
the tensors that were made before the pretence began, and nearly all that a kernel's wrapper makes, at no cost.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor

from kassay.pretend import state
from kassay.tracing.modes import tensors_in

_MARK = "_kassay_place"


class Place(IntEnum):
    """An op's result is in the highest place of its operands."""

    UNSTATED = 0
    """Made with no device. It says cuda unless the pretence is literal; either way `.cuda()` copies it."""
    HOST = 1
    PINNED = 2
    GPU = 3


def place_of(tensor: Tensor) -> Place:
    """Like the rest of this module, this needs the pretence's torch function mode to be off."""
    try:
        return getattr(tensor.untyped_storage(), _MARK, Place.GPU)
    except RuntimeError:  # Sparse and batched tensors have no storage.
        return Place.GPU


def mark(result: Any, place: Place) -> None:
    """Put the new tensors in `result` in `place`. One that shares marked storage stays where it is."""
    if place is Place.GPU:
        return
    for tensor in tensors_in(result):
        try:
            vars(tensor.untyped_storage()).setdefault(_MARK, place)
        except RuntimeError:
            continue


def says_cuda(tensor: Tensor) -> bool:
    if not tensor.is_cpu:
        return tensor.is_cuda
    place = place_of(tensor)
    return place is Place.GPU or (place is Place.UNSTATED and not state.OPEN[-1].literal)


def joint_place(operands: Sequence[Any]) -> Place | None:
    """Where an op on these operands puts its result; None if there is no tensor among them."""
    place = max(map(place_of, tensors_in(operands)), default=None)
    return Place.HOST if place is Place.PINNED else place


def from_host_memory(make: Any, *args: Any, **kwargs: Any) -> Tensor:
    """For `torch.from_numpy` and its like, which no torch function mode sees."""
    tensor = make(*args, **kwargs)
    with torch._C.DisableTorchFunction():
        mark(tensor, Place.UNSTATED)
    return tensor
