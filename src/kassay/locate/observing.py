"""What a mode tells the engine and is told of a run, whatever its arithmetic."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from kassay.engine.ir import Kernel
from kassay.engine.session import EngineOptions
from kassay.tracing.modes import OpMode


class Observing(OpMode):
    """A mode for one run of a side. It comes before its arithmetic's mode among a class's bases."""

    engine: EngineOptions
    """Those that make kernels compute as this mode's torch ops do."""

    def rewrite_launch(self, kernel: Kernel, arguments: Sequence[Any]) -> tuple[Kernel, Sequence[Any]]:
        return kernel, arguments

    def receive(self, point: int, program: int, words: Any, bases: Sequence[int]) -> None:
        """The engine's recorder, for the kernels that `rewrite_launch` has made hand over values."""

    def see_results(self, tensors: Mapping[str, Tensor]) -> None:
        """See a run's outputs, gradients and changed inputs."""

    def kept(self, tensor: Tensor) -> Tensor:
        """A copy that holds a result's values as this arithmetic computed them."""
        return tensor.clone()

    def tensor_values(self, tensor: Tensor) -> NDArray[np.float64]:
        """Numbers that are equal where two float tensors' elements are. Modes are off meanwhile."""
        raise NotImplementedError

    def tile_values(self, words: NDArray[np.int64]) -> NDArray[np.float64]:
        """The same for the floats that a kernel hands over."""
        raise NotImplementedError
