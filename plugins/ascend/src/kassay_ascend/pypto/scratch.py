"""A kernel's own tensors start as zeros on the interpreter, and as leftovers on an NPU. These fill them with poison."""

import math
import sys
from collections.abc import Collection, Mapping
from typing import Any

import pypto
from pypto import pypto_impl
from pypto._utils import to_syms

from kassay_ascend.pypto.symbols import evaluate

_POISON = {
    **dict.fromkeys((pypto.DT_FP32, pypto.DT_FP16, pypto.DT_BF16), math.nan),
    **dict.fromkeys((pypto.DT_INT32, pypto.DT_INT16), 0x5A5A),
}
_FULL = pypto_impl.Full


class Scratch:
    """For the interpreter's child. A tensor is known by the number of the line that makes it, which a copy keeps."""

    def __init__(self, poisoned: Collection[int], arguments: Mapping[str, Any]) -> None:
        self.made: list[tuple[str, int]] = []
        self.assembled: set[int] = set()
        """Those that are written a tile at a time, and so perhaps only in part."""
        lines = dict[int, int]()
        create, assemble, function = pypto.Tensor.__init__, pypto_impl.Assemble, pypto.function

        def creating(tensor: Any, *args: Any, **kwargs: Any) -> None:
            create(tensor, *args, **kwargs)
            frame = sys._getframe(1)
            self.made.append((frame.f_code.co_filename, frame.f_lineno))
            lines[tensor.id] = frame.f_lineno
            if frame.f_lineno in poisoned:
                _poison(tensor, arguments, assemble)

        def assembling(*args: Any) -> Any:
            targets = [each for each in args if isinstance(each, pypto_impl.Tensor)][-1:]
            self.assembled.update(lines[each.Id()] for each in targets if each.Id() in lines)
            return assemble(*args)

        def beginning(*args: Any) -> Any:
            pypto.Tensor.__init__ = creating  # Those before are the signature's.
            return function(*args)

        pypto.function, pypto_impl.Assemble = beginning, assembling


def _poison(tensor: Any, arguments: Mapping[str, Any], assemble: Any) -> None:
    shape = [evaluate(size, arguments) for size in tensor.shape]
    if tensor.dtype not in _POISON or not shape or not all(shape):
        return
    before = list(pypto.get_vec_tile_shapes())
    pypto.set_vec_tile_shapes(*shape)
    poison = _FULL(pypto_impl.Element(tensor.dtype, _POISON[tensor.dtype]), tensor.dtype, shape, to_syms([]))
    assemble(poison, to_syms([0] * len(shape)), tensor.base())
    if before:
        pypto.set_vec_tile_shapes(*before)
