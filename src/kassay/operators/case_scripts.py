"""A case folder's `gen_input.py` and `reference.py`, held to what `case.json` declares."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy
import torch

from kassay.cases.contract import CASE_FILE, Contract, TensorSpec
from kassay.cases.options import Shape
from kassay.cases.steps import Data
from kassay.cases.tensors import FLAGS, Array, TensorFile, converted, is_float, numpy_dtype
from kassay.errors import ContractError, UsageError
from kassay.frames import describe, raised_at
from kassay.operators.importing import import_file

GENERATOR, REFERENCE = "gen_input.py", "reference.py"
_STAGE = "prepare"


def function_in(path: Path, name: str, code: str, stage: str) -> Callable[..., Any]:
    try:
        function = getattr(_module(path), name, None)
    except UsageError as error:
        raise ContractError(code, str(error), stage) from error
    if not callable(function):
        raise ContractError(code, f"{path.name} defines no function {name}.", stage)
    return function


@cache
def _module(path: Path) -> ModuleType:
    return import_file(path, f"kassay_case_{hashlib.sha256(bytes(path)).hexdigest()[:8]}")


def write_data(contract: Contract, case: Path, shape: Shape, folder: Path, announce: Callable[[str], object]) -> Data:
    announce(GENERATOR)
    numpy.random.seed(0)  # Variants must meet the same inputs, even from a script that seeds nothing.
    torch.default_generator.manual_seed(0)
    made = _call(case / GENERATOR, "generate_inputs", [shape], "input_generation_failed")
    _require_count(made, contract.inputs, GENERATOR, "input")
    inputs = [_declared(each, contract.inputs[n], GENERATOR, "input", n) for n, each in enumerate(made)]
    script_dtypes = tuple(each.dtype.name for each in made)
    announce(REFERENCE)
    goldens = reference_outputs(contract, case, as_scripts_take(inputs, script_dtypes))
    return Data(
        folder=folder,
        shape=shape,
        inputs=_written(inputs, folder, "input"),
        goldens=_written(goldens, folder, "output"),
        script_dtypes=script_dtypes,
    )


def as_scripts_take(inputs: Sequence[Array], script_dtypes: Sequence[str]) -> list[Array]:
    return [converted(each, numpy_dtype(dtype)) for each, dtype in zip(inputs, script_dtypes, strict=True)]


def call_reference(case: Path, inputs: Sequence[Array]) -> list[Array]:
    return _call(case / REFERENCE, "compute_reference", inputs, "reference_failed")


def reference_outputs(contract: Contract, case: Path, inputs: Sequence[Array]) -> list[Array]:
    made = call_reference(case, inputs)
    _require_count(made, contract.outputs, REFERENCE, "output")
    return [_declared(each, contract.outputs[n], REFERENCE, "output", n) for n, each in enumerate(made)]


def to_tensor(array: Array) -> torch.Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.copy().view(numpy.int16)).view(torch.bfloat16)
    return torch.from_numpy(array.copy())


def to_array(tensor: torch.Tensor) -> Array:
    tensor = tensor.detach().cpu().contiguous()
    if tensor.dtype is torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(numpy_dtype("bfloat16"))
    return tensor.numpy()


def _call(path: Path, name: str, arguments: Sequence[object], code: str) -> list[Array]:
    function = function_in(path, name, code, _STAGE)
    try:
        made = function(*arguments)
    except (Exception, SystemExit) as error:
        where = next(iter(raised_at(error)), path.name)
        raise ContractError(code, f"{where} raised {describe(error)}", _STAGE) from error
    arrays = []
    for each in made if isinstance(made, tuple | list) else [made]:
        if not isinstance(each, numpy.ndarray | numpy.generic | torch.Tensor):
            raise ContractError(code, f"{name} must return NumPy arrays, not a {type(each).__name__}.", _STAGE)
        arrays.append(to_array(each) if isinstance(each, torch.Tensor) else numpy.asarray(each))
    return arrays


def _require_count(arrays: Sequence[Array], specs: Sequence[TensorSpec], script: str, side: str) -> None:
    if len(arrays) != len(specs):
        message = f"{script} gives {len(arrays)} arrays, but {CASE_FILE} has {len(specs)} {side}s."
        raise ContractError(f"{side}_count", message, _STAGE)


def _declared(array: Array, spec: TensorSpec, script: str, side: str, number: int) -> Array:
    """A float may be rounded to its declared type. Nothing else may change a value."""

    def refusal(field: str, declared: object, given: object) -> ContractError:
        message = f"{CASE_FILE}: {side}s[{number}].{field} is {declared}, but {script} gives {given}."
        return ContractError(f"{side}_specs", message, _STAGE)

    if not array.size or not (spec.dynamic or array.shape == spec.shape or (array.shape, spec.shape) == ((), (1,))):
        raise refusal("shape", "dynamic" if spec.dynamic else list(spec.shape), list(array.shape))
    given = array.dtype.name
    rounds = is_float(spec.dtype) and (is_float(given) or (given, spec.dtype) == ("uint16", "bfloat16"))
    if not rounds and (is_float(spec.dtype) or not (given in FLAGS or array.dtype.kind in "iu")):
        raise refusal("dtype", spec.dtype, given)
    result = converted(array, numpy_dtype(spec.dtype))
    if not rounds and not numpy.array_equal(result, array):
        raise refusal("dtype", spec.dtype, f"{given} values that do not fit it")
    return result if spec.dynamic else result.reshape(spec.shape)


def _written(arrays: Sequence[Array], folder: Path, stem: str) -> tuple[TensorFile, ...]:
    files = tuple(TensorFile(folder / f"{stem}_{n}.bin", each.dtype.name, each.shape) for n, each in enumerate(arrays))
    for file, array in zip(files, arrays, strict=True):
        file.path.write_bytes(array.tobytes())
    return files
