"""Find the tensors in nested arguments, and copy them with their strides, offsets and aliasing."""

import copy
import dataclasses
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy
import torch
from torch import Tensor

from kassay.operators.model import ArgumentKey
from kassay.tracing.modes import untraced
from operator_api import InputBundle

Place = tuple[ArgumentKey, str]
"""An argument, and the path to a tensor inside it."""
Allocator = Callable[[int, torch.device], torch.UntypedStorage]

PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_WHOLE_COPY_BYTES = 2**26


def map_tensors(value: Any, function: Callable[[str, Tensor], Any], path: str = "") -> Any:
    """A copy of `value` with `function(path, tensor)` in place of each tensor. Other objects are shared."""
    if isinstance(value, Tensor):
        return function(path, value)
    if isinstance(value, dict):
        items = {key: map_tensors(item, function, f"{path}[{key!r}]") for key, item in value.items()}
        mapping = copy.copy(value)
        mapping.update(items)
        return mapping
    if isinstance(value, tuple | list):
        mapped = [map_tensors(item, function, f"{path}[{index}]") for index, item in enumerate(value)]
        return getattr(value, "_make", type(value))(mapped)
    if isinstance(value, torch.nn.Module):
        tensors = (*value.named_parameters(), *value.named_buffers())
        return copy.deepcopy(value, {id(tensor): function(f"{path}.{name}", tensor) for name, tensor in tensors})
    if isinstance(value, SimpleNamespace) or (dataclasses.is_dataclass(value) and not isinstance(value, type)):
        names = vars(value) if isinstance(value, SimpleNamespace) else [each.name for each in dataclasses.fields(value)]
        record = copy.copy(value)
        for name in names:
            object.__setattr__(record, name, map_tensors(getattr(value, name), function, f"{path}.{name}"))
        return record
    return copy.deepcopy(value) if isinstance(value, numpy.ndarray | torch.Generator) else value


def tensors_of(value: Any) -> dict[str, Tensor]:
    found: dict[str, Tensor] = {}
    map_tensors(value, found.setdefault)
    return found


def map_inputs(inputs: InputBundle, function: Callable[[Place, Tensor], Tensor]) -> InputBundle:
    def argument(key: ArgumentKey, value: object) -> Any:
        return map_tensors(value, lambda path, tensor: function((key, path), tensor))

    return InputBundle(
        tuple(argument(position, value) for position, value in enumerate(inputs.args)),
        {name: argument(name, value) for name, value in inputs.kwargs.items()},
    )


def input_tensors(inputs: InputBundle) -> dict[Place, Tensor]:
    found: dict[Place, Tensor] = {}
    map_inputs(inputs, found.setdefault)
    return found


def is_plain(tensor: Tensor) -> bool:
    """Whether a tensor is no more than a strided view of its storage."""
    if type(tensor) not in PLAIN_TYPES or tensor.layout != torch.strided:
        return False
    return not (tensor.is_quantized or tensor.is_nested or tensor.is_meta or tensor.is_conj() or tensor.is_neg())


def stored_bytes(inputs: InputBundle) -> int:
    return sum(tensor.untyped_storage().nbytes() for tensor in input_tensors(inputs).values() if is_plain(tensor))


def allocate(nbytes: int, device: torch.device) -> torch.UntypedStorage:
    return torch.empty(nbytes, dtype=torch.uint8, device=device).untyped_storage()


@dataclass(frozen=True)
class View:
    """How a tensor sees its storage."""

    dtype: torch.dtype
    device: torch.device
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Tensor) -> "View":
        return cls(tensor.dtype, tensor.device, int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride())

    def on(self, storage: torch.UntypedStorage) -> Tensor:
        return torch.empty(0, dtype=self.dtype, device=self.device).set_(storage, self.offset, self.shape, self.strides)

    def bits(self, storage: torch.UntypedStorage) -> Tensor:
        """Its elements as integers, each one once, so that any dtype can be copied and compared exactly."""
        word = min(self.dtype.itemsize, 8)
        words = self.dtype.itemsize // word
        dtype = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[word]
        shape = (size if stride else min(size, 1) for size, stride in zip(self.shape, self.strides, strict=True))
        strides = (stride * words for stride in self.strides)
        with torch._C._DisableTorchDispatch():
            return View(dtype, self.device, self.offset * words, (*shape, words), (*strides, 1)).on(storage)


def bits(tensor: Tensor) -> Tensor:
    return View.of(tensor).bits(tensor.untyped_storage())


def identical(first: Any, second: Any) -> bool:
    """Whether two nests are the same, with the same tensors bit for bit."""
    ours, theirs = tensors_of(first), tensors_of(second)
    if ours.keys() != theirs.keys() or not all(_identical(ours[path], theirs[path]) for path in ours):
        return False
    with numpy.printoptions(threshold=sys.maxsize, floatmode="unique"):
        return repr(map_tensors(first, lambda *_: ...)) == repr(map_tensors(second, lambda *_: ...))


def _identical(first: Tensor, second: Tensor) -> bool:
    if not (is_plain(first) and is_plain(second)) or (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    return first.device == second.device and _equal(bits(first), bits(second))


@dataclass(frozen=True)
class _Saved:
    view: View
    storage: int
    requires_grad: bool
    is_parameter: bool


class Snapshot:
    """The inputs of a call, as they were at one moment.

    It keeps storages and not tensors, so that code which hunts for tensors with `gc` finds none to tamper with.
    """

    def __init__(self, inputs: InputBundle) -> None:
        self._saved: dict[int, _Saved] = {}
        storages: list[torch.UntypedStorage] = []
        placeholders: dict[int, Tensor] = {}

        def save(_: Place, tensor: Tensor) -> Tensor:
            if not is_plain(tensor):
                return tensor.detach().clone()
            if id(tensor) not in placeholders:
                placeholder = placeholders[id(tensor)] = torch.empty(0)
                vars(placeholder).update(vars(tensor))
                if (storage := tensor.untyped_storage()) not in storages:
                    storages.append(storage)
                self._saved[id(placeholder)] = _Saved(
                    View.of(tensor), storages.index(storage), tensor.requires_grad, type(tensor) is not Tensor
                )
            return placeholders[id(tensor)]

        self._template = map_inputs(inputs, save)
        self._storages = self._duplicate(storages, allocate)

    def copy(self, allocator: Allocator = allocate) -> InputBundle:
        storages = self._duplicate(self._storages, allocator)
        made: dict[int, Tensor] = {}

        def make(_: Place, placeholder: Tensor) -> Tensor:
            saved = self._saved.get(id(placeholder))
            if saved is None:
                return placeholder.clone()
            if id(placeholder) not in made:
                tensor = saved.view.on(storages[saved.storage])
                tensor = torch.nn.Parameter(tensor, False) if saved.is_parameter else tensor
                vars(tensor).update(vars(placeholder))
                made[id(placeholder)] = tensor.requires_grad_(saved.requires_grad)
            return made[id(placeholder)]

        return map_inputs(self._template, make)

    def compacted(self) -> "Snapshot":
        """The same values, but a few rows with a huge stride become a small tensor, as float64 shadows need."""
        if all(storage.nbytes() <= _WHOLE_COPY_BYTES for storage in self._storages):
            return self

        def compact(_: Place, tensor: Tensor) -> Tensor:
            sparse = is_plain(tensor) and tensor.untyped_storage().nbytes() > max(16 * tensor.nbytes, _WHOLE_COPY_BYTES)
            return tensor.detach().clone().requires_grad_(tensor.requires_grad) if sparse else tensor

        return Snapshot(map_inputs(self.copy(), compact))

    def differences(self, inputs: InputBundle) -> dict[Place, Tensor]:
        """The tensors of `inputs`, a copy of this, whose shape, strides or values are no longer the same."""
        return {
            place: tensor
            for place, tensor, saved in self._paired(inputs)
            if View.of(tensor) != saved.view or not _equal(bits(tensor), saved.view.bits(self._storages[saved.storage]))
        }

    def strays(self, inputs: InputBundle) -> list[Place]:
        """The tensors of `inputs` whose storage has changed at a place that none of them covers."""
        pairs, found = list(self._paired(inputs)), []
        for place, tensor, saved in pairs:
            old, new = self._storages[saved.storage], tensor.untyped_storage()
            if tensor.nbytes < old.nbytes() == new.nbytes() <= _WHOLE_COPY_BYTES:
                whole = View(torch.uint8, saved.view.device, 0, (old.nbytes(),), (1,))
                undone = whole.on(new).clone()
                for view in (other.view for _, _, other in pairs if other.storage == saved.storage):
                    view.bits(undone.untyped_storage()).copy_(view.bits(old))
                found += [] if _equal(undone, whole.on(old)) else [place]
        return found

    def write_to(self, inputs: InputBundle) -> None:
        """Put these values in the very tensors of `inputs`, a copy of this or of one that `fits`."""
        for _, tensor, saved in self._paired(inputs):
            if View.of(tensor) != saved.view:
                tensor.data = saved.view.on(tensor.untyped_storage())
            bits(tensor).copy_(saved.view.bits(self._storages[saved.storage]))
            torch.autograd.graph.increment_version(tensor)

    def fits(self, other: "Snapshot") -> bool:
        """Whether the two differ in nothing but their tensors' values."""
        same_views = list(self._saved.values()) == list(other._saved.values())
        return same_views and repr(self._template) == repr(other._template)

    def _paired(self, inputs: InputBundle) -> Iterator[tuple[Place, Tensor, _Saved]]:
        live = input_tensors(inputs)
        for place, placeholder in input_tensors(self._template).items():
            if id(placeholder) in self._saved and place in live:
                yield place, live[place], self._saved[id(placeholder)]

    def _duplicate(self, storages: list[torch.UntypedStorage], allocator: Allocator) -> list[torch.UntypedStorage]:
        duplicates = []
        for index, storage in enumerate(storages):
            views = [saved.view for saved in self._saved.values() if saved.storage == index]
            duplicate = allocator(storage.nbytes(), views[0].device)
            # A few rows with a huge stride leave most pages of their storage untouched, and so must their copy.
            if storage.nbytes() <= _WHOLE_COPY_BYTES:
                views = [View(torch.uint8, views[0].device, 0, (storage.nbytes(),), (1,))]
            for view in views:
                target, source = view.bits(duplicate), view.bits(storage)
                with untraced():
                    target.copy_(source)
            duplicates.append(duplicate)
        return duplicates


def _equal(first: Tensor, second: Tensor) -> bool:
    with untraced():
        return bool((first == second).all())
