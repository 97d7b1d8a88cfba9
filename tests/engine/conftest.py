"""Kernels made from source text, so that a test can put Triton's expression beside NumPy's."""

import importlib.util
import itertools
import math
import textwrap

import numpy as np
import pytest
import torch

from kassay.engine import EngineOptions, running

_PREAMBLE = "import triton\nimport triton.language as tl\n"


@pytest.fixture
def engine():
    with running(EngineOptions()) as session, np.errstate(all="ignore"):
        yield session


@pytest.fixture
def load_source(tmp_path):
    """Import source text as a module. Triton reads a kernel's text from its file."""
    numbers = itertools.count()

    def load(source):
        path = tmp_path / f"kernels_{next(numbers)}.py"
        path.write_text(_PREAMBLE + textwrap.dedent(source))
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return load


@pytest.fixture
def expect(engine, load_source):
    """`expect({"a + b": a + b}, a=a, b=b)` loads each array as one block and checks each expression in one kernel.

    Without a tolerance the values must be equal, with zeros of the same sign and any NaN for a NaN.
    """

    def check(expected, *, functions="", statements=(), tolerance=0.0, **inputs):
        expected = {expression: np.asarray(array) for expression, array in expected.items()}
        body = [f"{name} = tl.load({name}_in + {_offsets(array.shape)})" for name, array in inputs.items()]
        body += statements
        for number, (expression, array) in enumerate(expected.items()):
            body.append(f"tl.store(out_{number} + {_offsets(array.shape)}, {expression})")
        parameters = [f"{name}_in" for name in inputs] + [f"out_{number}" for number in range(len(expected))]
        kernel = "\n    ".join([f"@triton.jit\ndef kernel({', '.join(parameters)}):", *body])
        outputs = [np.ones_like(array, order="C") for array in expected.values()]
        arguments = map(_as_tensor, [*(array.copy() for array in inputs.values()), *outputs])
        load_source(f"{textwrap.dedent(functions)}\n{kernel}\n").kernel[(1,)](*arguments)
        for (expression, array), output in zip(expected.items(), outputs, strict=True):
            _compare(output, array, tolerance, expression)

    return check


def _offsets(shape):
    return f"tl.arange(0, {math.prod(shape)}).reshape({shape})" if shape else "0"


def _as_tensor(array):
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


def _compare(actual, expected, tolerance, expression):
    if "float" in expected.dtype.name:
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        if tolerance:
            np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=expression)
            return
        zeros = (expected == 0) & (actual == 0)
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]), err_msg=expression)
    np.testing.assert_array_equal(actual, expected, err_msg=expression)
