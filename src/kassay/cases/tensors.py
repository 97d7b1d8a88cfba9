"""Tensors as files of raw values with no header."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy
from numpy.typing import NDArray

from kassay.cases.options import Shape
from kassay.errors import ContractError

Array = NDArray[Any]
FLAGS = ("bool", "uint8", "int8")
"""A mask is declared as any of these, and has the same bytes in each."""


def numpy_dtype(name: str) -> numpy.dtype[Any]:
    return numpy.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def is_float(name: str) -> bool:
    return "float" in name


@dataclass(frozen=True)
class TensorFile:
    path: Path
    dtype: str
    """Empty for a step's output that declares none."""
    shape: Shape

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * numpy_dtype(self.dtype).itemsize

    def read(self) -> Array:
        size = self.path.stat().st_size if self.path.is_file() else 0
        if size != self.nbytes:
            message = f"{self.path.name} has {size:,} bytes, and {self.dtype} {list(self.shape)} needs {self.nbytes:,}."
            raise ContractError("output_specs", message, "execution")
        return numpy.fromfile(self.path, numpy_dtype(self.dtype)).reshape(self.shape)

    def describe(self) -> dict[str, object]:
        return {"file": str(self.path), "dtype": self.dtype, "shape": list(self.shape)}


def converted(array: Array, dtype: numpy.dtype[Any]) -> Array:
    """A copy. NumPy has no bfloat16 of its own, so scripts may hold its bits in uint16."""
    if {array.dtype.name, dtype.name} == {"bfloat16", "uint16"}:
        return array.copy().view(dtype)
    with numpy.errstate(over="ignore", invalid="ignore"):
        return array.astype(dtype, order="C")
