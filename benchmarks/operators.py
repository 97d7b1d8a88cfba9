"""The benchmarks' kernels as operator files, at any size."""

from collections.abc import Sequence
from pathlib import Path

_SOURCE = """\
import sys

import torch

sys.path.append({folder!r})
from kernels import WORKLOADS
from operator_api import OperatorCase

DTYPE = torch.{dtype}
custom_op, golden = WORKLOADS[{name!r}].kernel, WORKLOADS[{name!r}].eager


def make_cases(runtime):
    return [OperatorCase(input_shapes={shapes!r})]
"""


def write_operator(folder: Path, name: str, dtype: str, shapes: Sequence[tuple[int, ...]]) -> Path:
    path = folder / f"{name}_{'x'.join(map(str, shapes[0]))}.py"
    path.write_text(_SOURCE.format(folder=str(Path(__file__).parent), name=name, dtype=dtype, shapes=tuple(shapes)))
    return path
