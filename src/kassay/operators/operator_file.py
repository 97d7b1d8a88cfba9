"""Load an operator file: a Python module with `make_cases`, `golden`, and `custom_op` or `build_plan`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from kassay.errors import UsageError
from kassay.operators.importing import import_file
from kassay.operators.model import ArgumentKey, Operator
from operator_api import Domain, ShmemConfig

# Not the file's own name, which may be that of another module, as operator.py is.
_MODULE_NAME = "kassay_operator"


def load_operator_file(path: Path) -> Operator:
    """One that names no contract. `workflows.check.contracted.load_operator` loads any."""
    return operator_from(exports_of(path), path)


def exports_of(path: Path) -> dict[str, Any]:
    return vars(import_file(path, _MODULE_NAME))


def operator_from(exports: Mapping[str, Any], path: Path) -> Operator:
    def setting(name: str, kind: type, default: object = None) -> Any:
        value = exports.get(name)
        if value is not None and not isinstance(value, kind):
            raise UsageError(f"{path.name}: {name} must be a {kind.__name__}, not {value!r}.")
        return default if value is None else value

    def function(name: str) -> Callable[..., Any] | None:
        value = exports.get(name)
        if value is not None and not callable(value):
            raise UsageError(f"{path.name}: {name} must be a function, not a {type(value).__name__}.")
        return value

    make_cases, golden = function("make_cases"), function("golden")
    custom_op, build_plan = function("custom_op"), function("build_plan")
    if make_cases is None:
        raise UsageError(f"{path.name} defines no make_cases(runtime), the function that lists its OperatorCases.")
    if golden is None:
        raise UsageError(f"{path.name} defines no golden, the PyTorch function that gives the right result.")
    if (custom_op is None) == (build_plan is None):
        found = "neither" if custom_op is None else "both"
        raise UsageError(f"{path.name} must define one of custom_op and build_plan, and it defines {found}.")
    return Operator(
        name=setting("OPERATOR_NAME", str, path.stem),
        make_cases=make_cases,
        golden=golden,
        custom_op=custom_op,
        build_plan=build_plan,
        input_factory=function("input_factory"),
        dtype=setting("DTYPE", torch.dtype, torch.bfloat16),
        shmem=setting("SHMEM", ShmemConfig),
        gradients=setting("GRADIENTS", bool, False),
        overwrites=argument_keys(exports.get("OVERWRITES")),
        approximate=setting("APPROXIMATE", bool, False),
        domain=setting("DOMAIN", Domain, Domain()),
    )


def argument_keys(overwrites: object) -> tuple[ArgumentKey, ...]:
    if overwrites is None:
        return ()
    keys = tuple(overwrites) if isinstance(overwrites, tuple | list | set | frozenset) else (overwrites,)
    if not all(type(key) in (int, str) for key in keys):
        raise UsageError(f"OVERWRITES must list inputs by name or position, such as ('x', 2), not {overwrites!r}.")
    return keys
