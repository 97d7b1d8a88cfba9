"""Decide whether a mutant is a fault by running it beside its original in float64. kassay's judge has no say.

This module is the service of a fork server, so that an endless loop or a crash costs one worker.
"""

import math
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

import kassay
from kassay import engine
from kassay.devices.cpu import CpuEngine
from kassay.errors import KernelError
from kassay.judge.inputs import make_inputs
from kassay.judge.rig import runtime_of
from kassay.operators.model import Operator
from kassay.operators.operator_file import load_operator_file
from kassay.results import Verdict
from kassay.targets import DEFAULT_TARGET
from kassay.tracing.poison import poisoned
from operator_api import OperatorCase

LEAST_CHANGE = 1e-6
LEAST_ERROR_GROWTH = 10
FLOAT32_ROUNDING = 2.0**-25
RUNTIME = runtime_of(CpuEngine(DEFAULT_TARGET))

Results = list[tuple[torch.dtype, Tensor]]
"""The outputs, the gradients and the inputs after the call: each one's dtype, and its values in float64."""


def preload() -> None:
    engine.preload()


class Service:
    """Holds the results of one original."""

    def __init__(self, original: Path, announce: Callable[[str], object]) -> None:
        torch.set_num_threads(1)
        self._original = original
        self._cases: list[tuple[OperatorCase, Results, list[float]]] = []

    def measure_original(self) -> None:
        with kassay.emulate():
            operator = load_operator_file(self._original)
            for case in operator.make_cases(RUNTIME):
                truth = _run(operator, case, "wide")
                errors = _distances(_run(operator, case, "native"), truth, 2)
                self._cases.append((case, truth, [max(error, FLOAT32_ROUNDING) for error in errors]))

    def screen(self, mutant: Path, narrows: bool) -> tuple[str, float] | None:
        """The evidence that it is a fault, and its largest effect in units of the original's own rounding error."""
        with kassay.emulate():
            operator = load_operator_file(mutant)
            for case, truth, rounding in self._cases:
                try:
                    results = _run(operator, case, "native" if narrows else "wide")
                except KernelError as error:
                    if error.finding.verdict is not Verdict.UNCHECKED:
                        return error.finding.kind, math.inf
                    continue
                except Exception:
                    continue
                if list(map(_form, results)) != list(map(_form, truth)):
                    return "shape or dtype", math.inf
                effect = max(map(float.__truediv__, _distances(results, truth, 2), rounding))
                change = max(_distances(results, truth, math.inf))
                if math.isinf(change):
                    return "values that are not finite", math.inf
                if effect > LEAST_ERROR_GROWTH if narrows else change > LEAST_CHANGE:
                    return f"values change by {change:.1g} of their size", effect
        return None


def _run(operator: Operator, case: OperatorCase, arithmetic: str) -> Results:
    # The inputs are drawn outside the block, where casts still round, so that both arithmetics get the same values.
    torch.manual_seed(0)
    inputs = make_inputs(operator, case, RUNTIME).args
    leaves = [each.requires_grad_() for each in inputs if operator.gradients and each.is_floating_point()]
    with kassay.emulate(arithmetic=arithmetic), poisoned(0):
        returned = operator.custom_op(*inputs)
        outputs = list(returned) if isinstance(returned, tuple) else [returned]
        gradients = torch.autograd.grad(outputs, leaves, list(map(_upstream, outputs))) if leaves else ()
        return [(each.dtype, kassay.wide_values(each)) for each in (*outputs, *gradients, *inputs)]


def _upstream(output: Tensor) -> Tensor:
    """Odd multiples of 1/32, which every float type of 16 bits or more holds exactly."""
    steps = torch.randint(-32, 32, output.shape, device=output.device)
    return ((2 * steps + 1) / 32).to(output.dtype)


def _form(result: tuple[torch.dtype, Tensor]) -> tuple[torch.dtype, torch.Size]:
    return result[0], result[1].shape


def _distances(results: Results, truth: Results, order: float) -> list[float]:
    """The norm of each difference, relative to the norm of the truth. A NaN is infinitely far."""
    distances = []
    for (_, values), (_, wanted) in zip(results, truth, strict=True):
        difference = (values.double() - wanted.double()).nan_to_num(math.inf, math.inf, -math.inf)
        size = float(torch.linalg.vector_norm(wanted.double(), order))
        distances.append(float(torch.linalg.vector_norm(difference, order)) / (size or 1.0))
    return distances
