import ctypes
from collections.abc import Callable

import numpy as np
import pytest
from llvmlite import ir

from kassay.engine.codegen.emit import F32, F64, I64, INTEGERS, PTR, Code, Vec
from kassay.engine.runtime import machine


def _kind(array: np.ndarray):
    return {"float32": F32, "float64": F64}.get(array.dtype.name) or INTEGERS[8 * array.itemsize]


def _apply(function: Callable[..., Vec], *arrays: np.ndarray, lanes: int = 8) -> np.ndarray:
    count = len(arrays[0])
    steps = -(-count // lanes)
    padded = [np.resize(array, steps * lanes) for array in arrays]
    module = ir.Module()
    code = Code(module, "apply", [PTR] * (len(arrays) + 1))
    target, *sources = code.parameters
    with code.loop(code.constant(I64, steps)) as step:
        kinds = zip(sources, map(_kind, arrays), strict=True)
        result = function(*(source.at(step * lanes, kind).load(kind, lanes) for source, kind in kinds)).spread(lanes)
        target.at(step * lanes, result.kind).store(result)
    code.finish(0)
    output = np.empty(steps * lanes, f"{'f' if result.is_float else 'i'}{max(1, result.bits // 8)}")
    library = machine.link(machine.compile_module(module), ["apply"], {})
    call = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * len(code.parameters))(library["apply"])
    call(*(array.ctypes.data for array in (output, *padded)))
    return output[:count]


@pytest.fixture
def apply():
    """Compiles a function of `Vec`s and maps it over arrays. Integer results come back signed."""
    with np.errstate(all="ignore"):
        yield _apply
