"""These tests need triton-ascend in Triton's place: see docs/operator-files.md."""

import importlib.util
import itertools
import math
import textwrap

import pytest
import torch

import kassay
from kassay.guests import triton_owner

_PREAMBLE = """\
import triton
import triton.language as tl
import triton.language.extra.cann.extension as al
from triton.language.extra.ascend import libdevice
"""


def pytest_runtest_setup():
    if triton_owner() is None:
        pytest.skip("needs triton-ascend")


@pytest.fixture
def engine():
    with kassay.emulate() as session:
        yield session


@pytest.fixture
def load(tmp_path):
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
def expect(engine, load):
    """`expect({"a + b": a + b}, a=a, b=b)` loads each tensor as one block and checks each expression in one kernel."""

    def offsets(shape):
        terms = [
            f"tl.arange(0, {size})[{', '.join(':' if each == axis else 'None' for each in range(len(shape)))}]"
            f" * {math.prod(shape[axis + 1 :])}"
            for axis, size in enumerate(shape)
        ]
        return " + ".join(terms) or "0"

    def check(expected, *, functions="", statements=(), **inputs):
        body = [f"{name} = tl.load({name}_in + {offsets(each.shape)})" for name, each in inputs.items()]
        body += statements
        body += [f"tl.store(out_{n} + {offsets(x.shape)}, {text})" for n, (text, x) in enumerate(expected.items())]
        parameters = [f"{name}_in" for name in inputs] + [f"out_{number}" for number in range(len(expected))]
        kernel = "\n    ".join([f"@triton.jit\ndef kernel({', '.join(parameters)}):", *body])
        outputs = [torch.full(each.shape, 77, dtype=each.dtype) for each in expected.values()]
        load(f"{textwrap.dedent(functions)}\n{kernel}\n").kernel[(1,)](*inputs.values(), *outputs)
        for (text, wanted), output in zip(expected.items(), outputs, strict=True):
            torch.testing.assert_close(output, wanted, equal_nan=True, msg=lambda words, text=text: f"{text}: {words}")

    torch.manual_seed(0)
    return check
