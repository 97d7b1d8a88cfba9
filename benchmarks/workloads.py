"""What the engine is timed on: the common kernels, and operator files that it was not tuned on."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from kernels import WORKLOADS

from kassay.devices.cpu import CpuEngine
from kassay.judge.cases import Case
from kassay.judge.dimensions import Dimensions
from kassay.judge.inputs import make_inputs
from kassay.judge.rig import runtime_of
from kassay.operators.operator_file import load_operator_file
from kassay.targets import DEFAULT_TARGET
from operator_api import RuntimeContext

ROOT = Path(__file__).parents[1]
FILES = {
    "untuned": sorted(x for x in ROOT.glob("benchmarks/quality/kernels/*/*.py") if b"triton" in x.read_bytes()),
    "libraries": sorted(ROOT.glob("tests/cases/libraries/*.py")),
}
SUITES = {"common": list(WORKLOADS), **{suite: [path.stem for path in paths] for suite, paths in FILES.items()}}
ELEMENTS = {"small": 2**15, "large": 2**20}
"""An operator file's sizes are doubled in turn until its inputs have this many."""
_LONGEST = 512
"""For all sizes but the first, since some goldens take a time that grows with the square of one."""


@dataclass(frozen=True)
class Loaded:
    kernel: Callable[[], Any]
    eager: Callable[[], Any]
    exact: Callable[[], torch.Tensor] | None = None


def load(name: str, size: str, dtype: torch.dtype, device: str) -> Loaded:
    """`dtype` is for the common kernels: a file has its own."""
    if name in WORKLOADS:
        workload = WORKLOADS[name]
        inputs = workload.inputs(size, dtype)
        placed = [tensor.to(device) for tensor in inputs]
        return Loaded(
            partial(workload.kernel, *placed),
            partial(workload.eager, *inputs),
            lambda: workload.eager(*(tensor.double() for tensor in inputs)),
        )
    return _from_file(next(path for paths in FILES.values() for path in paths if path.stem == name), size, device)


def runtime_on(device: str) -> RuntimeContext:
    return replace(runtime_of(CpuEngine(DEFAULT_TARGET)), device=torch.device(device))


def _from_file(path: Path, size: str, device: str) -> Loaded:
    operator = load_operator_file(path)
    runtime = runtime_on(device)
    declared = list(operator.make_cases(runtime))
    dimensions = Dimensions.of(Case.of(declared[0]), list(map(Case.of, declared)))
    sizes = {name: dimension.size for name, dimension in dimensions.free.items()}
    # Attention kernels hold a head's features, and often a group of heads, in one tile.
    has_heads = any(name.startswith("H") for name in sizes) and len(sizes) > 2
    growing = [name for name in sizes if not (has_heads and name.startswith(("H", "D", "K", "V")))]
    for name in itertools.cycle(growing):
        if dimensions.resized(sizes).elements >= ELEMENTS[size]:
            break
        if name == growing[0] or sizes[name] < _LONGEST:
            sizes[name] *= 2
    case = dimensions.resized(sizes)
    torch.manual_seed(0)
    inputs = make_inputs(operator, replace(declared[0], input_shapes=case.shapes, labels=case.labels), runtime)
    return Loaded(*(partial(side, *inputs.args, **inputs.kwargs) for side in (operator.custom_op, operator.golden)))
