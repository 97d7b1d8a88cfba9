"""`wide`, with the constants of torch ops and kernels read back, and a record of what stayed narrow."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kassay.engine.ir import Kernel
from kassay.engine.rewriting import reread
from kassay.engine.session import EngineOptions
from kassay.locate.equivalence import Table
from kassay.locate.observing import Observing
from kassay.numerics.constants import Reading
from kassay.tracing.modes import Arguments, Keywords, tensors_in, untraced
from kassay.tracing.ops import Op, Route
from kassay.tracing.shadows import has_shadow
from kassay.tracing.wide import Call, WideMode, wide_values

_MADE_WIDE = "_kassay_made_wide"
_NARROW = (torch.float32, torch.float16, torch.bfloat16)
_THRESHOLD_OPS = {"clamp", "clamp_min", "clamp_max", "hardtanh", "threshold", "softplus", "gt", "ge", "lt", "le"}
_SIZED_BY_CONSTANTS = ("arange", "upsample")


class ReadingMode(Observing, WideMode):
    engine = EngineOptions(arithmetic="wide")

    def __init__(self, reading: Reading | None = None) -> None:
        super().__init__()
        self._read = reading or Reading()
        self.thresholds: set[float] = set()
        """The constants that torch ops compare or clamp floats with."""
        self.tables: set[Table] = set()
        self._seen: set[torch.UntypedStorage] = set()

    def rewrite_launch(self, kernel: Kernel, arguments: Sequence[Any]) -> tuple[Kernel, Sequence[Any]]:
        with untraced():
            self._note_tables(tensors_in(list(arguments)))
        return reread(kernel, self._read), [self._number(each) for each in arguments]

    def kept(self, tensor: Tensor) -> Tensor:
        return wide_values(tensor) if has_shadow(tensor.dtype) else tensor.clone()

    def tensor_values(self, tensor: Tensor) -> NDArray[np.float64]:
        return wide_values(tensor).numpy()

    def tile_values(self, words: NDArray[np.int64]) -> NDArray[np.float64]:
        return words.view(np.float64)

    def handle(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        if op.route is Route.COMPUTE:
            self._note_tables(tensors_in((*args, *kwargs.values())))
        result = super().handle(op, args, kwargs)
        if op.route is not Route.LAYOUT and op.makes_results:
            for tensor in tensors_in(result):
                if tensor.layout is torch.strided:
                    setattr(tensor.untyped_storage(), _MADE_WIDE, True)
        return result

    def evaluate(self, call: Call) -> Any:
        if call.op.name in _THRESHOLD_OPS and call.floats:
            self.thresholds.update(float(each) for each in call.args if type(each) in (int, float))
        if any(word in call.op.name for word in _SIZED_BY_CONSTANTS):
            return call.run()
        kwargs = {key: self._number(value) for key, value in call.kwargs.items()}
        return replace(call, args=tuple(map(self._number, call.args)), kwargs=kwargs).run()

    def _number(self, value: Any) -> Any:
        return self._read(float(value)) if isinstance(value, float) else value

    def _note_tables(self, tensors: list[Tensor]) -> None:
        for tensor in tensors:
            if tensor.dtype not in _NARROW or tensor.layout is not torch.strided or tensor.is_meta:
                continue
            storage = tensor.untyped_storage()
            if hasattr(storage, _MADE_WIDE) or storage in self._seen:
                continue
            self._seen.add(storage)
            values = tensor.detach().as_strided((storage.nbytes() // tensor.dtype.itemsize,), (1,), 0).double()
            if bool(((values * 16).frac().abs() > 0).any()):  # Masks, counts and halves lost nothing to rounding.
                self.tables.add(Table(zlib.crc32(values.numpy().tobytes()), torch.finfo(tensor.dtype).eps))
