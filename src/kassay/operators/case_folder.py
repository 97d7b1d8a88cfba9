"""Load a variant whose steps are Python functions as an `Operator`."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kassay.cases.backend import Assignment
from kassay.cases.journal import Journal
from kassay.cases.options import Shape
from kassay.cases.steps import Data, Step, blaming, broken
from kassay.cases.tensors import FLAGS, Array, TensorFile, converted, is_float, numpy_dtype
from kassay.operators.case_scripts import (
    as_scripts_take,
    call_reference,
    function_in,
    reference_outputs,
    to_array,
    to_tensor,
)
from kassay.operators.model import Operator
from kassay.tracing.modes import untraced
from kassay.tracing.shadows import round_into, shadow
from kassay.tracing.wide import is_wide, wide_values
from operator_api import Domain, OperatorCase

Wrapper = Callable[[int, Callable[[], Any]], Any]
"""Makes the call of the step with this number."""


class Chain:
    """The steps of a variant as one function from the case's inputs to its outputs."""

    def __init__(self, steps: Sequence[Step], data: Data, case: Path, device: torch.device) -> None:
        self._steps, self._paths = steps, [each.path for each in data.inputs]
        self._functions = []
        for number, step in enumerate(steps):
            file, _, name = step.code["entry"].rpartition(":")
            with blaming(number):
                self._functions.append(function_in(case / file, name, "entry_failed", "compile"))
        made = {*self._paths, *(each.path for step in steps for each in step.outputs)}
        read = (each for step in steps for each in step.inputs if each.path not in made)
        self._constants = {each.path: to_tensor(each.read()).to(device) for each in read}
        self.wrapper: Wrapper = lambda _, call: call()
        self.journal: Journal | None = None

    def __call__(self, *inputs: Tensor) -> Any:
        values = self._constants | dict(zip(self._paths, inputs, strict=True))
        for number, (step, function) in enumerate(zip(self._steps, self._functions, strict=True)):
            arguments = [_read_as(values[each.path], each.dtype) for each in step.inputs]
            if self.journal is not None:
                self.journal.begin(number)
            try:
                returned = self.wrapper(number, partial(function, *arguments))
            except Exception as error:
                if len(self._steps) > 1:
                    error.add_note(f"In the step {step.name}.")
                raise
            results = tuple(returned) if isinstance(returned, tuple | list) else (returned,)
            made = {} if step is self._steps[-1] else _intermediates(step, results)
            values |= made
            if self.journal is not None:
                self.journal.end(number, [TensorFile(path, _name(x), tuple(x.shape)) for path, x in made.items()])
        if len(results) == len(step.outputs):
            results = tuple(_as_declared(each, file.shape) for each, file in zip(results, step.outputs, strict=True))
        return results[0] if len(results) == 1 else results


def _as_declared(result: Any, shape: Shape) -> Any:
    """A contract may spell the shape of one number as [1]."""
    is_one = isinstance(result, Tensor) and {tuple(result.shape), shape} == {(), (1,)}
    return result.reshape(shape) if is_one else result


def _read_as(tensor: Tensor, dtype: str) -> Tensor:
    return tensor.view(getattr(torch, dtype)) if dtype in FLAGS and _name(tensor) in set(FLAGS) - {dtype} else tensor


def _name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _intermediates(step: Step, results: tuple[Any, ...]) -> dict[Path, Tensor]:
    if len(step.outputs) == 1 and not step.outputs[0].dtype:
        results = results[-1:]
    if len(results) != len(step.outputs):
        raise broken(f"{step.where}.outputs", f"has {len(step.outputs)} tensors, but the step returns {len(results)}")
    for number, (result, output) in enumerate(zip(results, step.outputs, strict=True)):
        if not isinstance(result, Tensor):
            raise broken(f"{step.where}.entry", f"returns a {type(result).__name__}, not a tensor")
        if output.dtype not in ("", _name(result)) and not {output.dtype, _name(result)} <= set(FLAGS):
            raise broken(
                f"{step.where}.outputs[{number}].dtype", f"is {output.dtype}, but the step returns {_name(result)}"
            )
    return {output.path: result for output, result in zip(step.outputs, results, strict=True)}


class ScriptGolden:
    """`reference.py` as a torch function. In float64 the script is given float64."""

    def __init__(self, assignment: Assignment, data: Data) -> None:
        self._contract, self._case, self._data = assignment.contract, assignment.options.case, data
        self._known = [each.read().tobytes() for each in data.inputs]

    def __call__(self, *inputs: Tensor) -> Any:
        widened = is_wide()
        with untraced():
            arrays = [to_array(each) for each in inputs]
            if [each.tobytes() for each in arrays] == self._known:
                natives = [each.read() for each in self._data.goldens]
            else:
                taken = as_scripts_take(arrays, self._data.script_dtypes)
                natives = reference_outputs(self._contract, self._case, taken)
        results = [to_tensor(each).to(inputs[0].device) for each in natives]
        if widened:
            with untraced():
                for result, values in zip(results, self._in_float64(inputs, arrays), strict=False):
                    if result.is_floating_point() and is_float(values.dtype.name) and values.shape == result.shape:
                        round_into(result, shadow(result).copy_(to_tensor(converted(values, numpy_dtype("float64")))))
        return results[0] if len(results) == 1 else tuple(results)

    def _in_float64(self, inputs: Sequence[Tensor], arrays: Sequence[Array]) -> list[Array]:
        """Nothing, from a script that depends on its inputs' types."""
        taken = as_scripts_take(arrays, self._data.script_dtypes)
        wide = [
            to_array(wide_values(tensor)).copy() if is_float(array.dtype.name) else array
            for tensor, array in zip(inputs, taken, strict=True)
        ]
        try:
            return call_reference(self._case, wide)
        except Exception:
            return []


def case_operator(name: str, data: Data, custom_op: Chain, golden: Callable[..., Any]) -> Operator:
    """A contract promises nothing beyond its shapes and its own inputs, so there are no generated cases."""
    arrays = [each.read() for each in data.inputs]
    return Operator(
        name=name,
        make_cases=lambda _: [OperatorCase(tuple(each.shape for each in data.inputs))],
        input_factory=lambda _, runtime: tuple(to_tensor(each).to(runtime.device) for each in arrays),
        custom_op=custom_op,
        golden=golden,
        domain=Domain(accepts=lambda _: False),
    )
