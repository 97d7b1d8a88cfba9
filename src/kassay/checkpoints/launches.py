"""A Triton launch, saved with its memory so that it can be made again on the device and on the CPU engine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kassay.checkpoints.experiment import Array, as_array
from kassay.engine.frontend.copies import Grid, arguments_of, catching
from kassay.frames import calling_lines
from kassay.judge.arguments import View, map_tensors, tensors_of
from kassay.results import SourceLine
from kassay.tracing.modes import untraced

MOST_BYTES = 2**31
"""Of all the saved launches of a case."""
_NOISES, _ROUNDINGS, _FLOAT32_ROUNDINGS = 8, 2, 32
"""What a device may differ by: the engine's own errors, steps of the value's type, and steps of float32."""
_TIED_CODES = 0.005
_OUTLYING = 1e4

Memory = dict[str, Array]
"""The tensors of a launch as it leaves them, by their parameters."""


@dataclass(frozen=True)
class Launch:
    kernel: Any
    grid: Grid
    given: tuple[tuple[Any, ...], dict[str, Any]]
    """The arguments and keywords as they were before, on the host."""
    device: torch.device
    line: SourceLine | None

    def make(self, device: torch.device, kernel: Any = None, *first: Tensor) -> Memory:
        """Launch the kernel, or a copy that takes `first` as well, on fresh copies of the tensors."""
        args, kwargs = _moved(self.given, device)
        (kernel or self.kernel).run(*first, *args, grid=self.grid, warmup=False, **kwargs)
        return self.memory(args, kwargs)

    def memory(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Memory:
        named = arguments_of(self.kernel, args, kwargs).items()
        return {name + path: as_array(each) for name, value in named for path, each in tensors_of(value).items()}

    def mantissas(self) -> dict[str, int]:
        named = arguments_of(self.kernel, *self.given).items()
        return {
            name + path: round(-np.log2(torch.finfo(each.dtype).eps)) if each.is_floating_point() else 0
            for name, value in named
            for path, each in tensors_of(value).items()
        }


@contextmanager
def saving(launches: list[tuple[Launch, Memory]]) -> Iterator[None]:
    """Each launch with what it left on the device."""
    size = 0

    def save(kernel: Any, grid: Grid, args: tuple[Any, ...], kwargs: dict[str, Any], go: Any) -> Any:
        nonlocal size
        tensors = tensors_of((args, kwargs)).values()
        size += sum(each.untyped_storage().nbytes() + 8 * each.numel() for each in tensors)
        if not tensors or size > MOST_BYTES:
            return go()
        with untraced():
            before, device = _moved((args, kwargs), torch.device("cpu")), next(iter(tensors)).device
        launch, compiled = Launch(kernel, grid, before, device, next(iter(calling_lines()), None)), go()
        launches.append((launch, launch.memory(args, kwargs)))
        return compiled

    with catching(save):
        yield


def _moved(nest: Any, device: torch.device) -> Any:
    """Whole storages, since a kernel may reach any part of one, and may be given two views of it."""
    copies: dict[torch.UntypedStorage, torch.UntypedStorage] = {}

    def move(_: str, tensor: Tensor) -> Tensor:
        if (storage := tensor.untyped_storage()) not in copies:
            whole = View(torch.uint8, tensor.device, 0, (storage.nbytes(),), (1,)).on(storage)
            copies[storage] = whole.to(device, copy=True).untyped_storage()
        return replace(View.of(tensor), device=device).on(copies[storage])

    return map_tensors(nest, move)


def differing(given: Array, expected: Sequence[Array], mantissa: int) -> NDArray[np.bool_]:
    """Where a device's values are not the engine's, beyond rounding. Undefined lanes are dirty data, and never are."""
    native, wide, shaken = expected
    sizes = np.nan_to_num(np.abs(native), posinf=0.0)
    # A mask's fill value says nothing of the size of the other values' errors.
    ordinary = sizes <= _OUTLYING * (np.median(sizes[sizes > 0]) if sizes.any() else 0.0)
    noise = np.nan_to_num(np.abs(native - wide), posinf=0.0)
    limits = np.zeros_like(sizes)
    if mantissa:
        limits = _NOISES * np.maximum(noise, noise[ordinary].max(initial=0.0)) + _ROUNDINGS * 2.0**-mantissa * sizes
        limits += _FLOAT32_ROUNDINGS * 2.0**-24 * np.maximum(sizes, sizes[ordinary].max(initial=0.0))

    def near(values: Array) -> NDArray[np.bool_]:
        return (np.abs(values - native) <= limits) | (values == native) | (np.isnan(values) & np.isnan(native))

    wrong = ~near(given) & near(shaken) & (given != wide)
    is_tied = not mantissa and wrong.mean() <= _TIED_CODES and np.abs(given - native)[wrong].max(initial=0) <= 1
    return wrong & (not is_tied)
