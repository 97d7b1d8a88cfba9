"""Load an operator file, and fill in what the contract that it names provides."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from kassay import contracts
from kassay.contracts import Contract
from kassay.contracts.specification import OWN_CASE
from kassay.errors import UsageError
from kassay.judge.generated import nearest
from kassay.operators.model import Operator
from kassay.operators.operator_file import exports_of, operator_from
from operator_api import Domain, OperatorCase, RuntimeContext
from operator_api.declarations import CONTRACT_CASE

_VALUES = ("negative", "tiny", "large")
"""The hard cases have the rest."""


def load_operator(path: Path) -> Operator:
    exports = exports_of(path)
    contract = _named(exports, path)
    if contract is None and "make_plan" in exports and "make_cases" not in exports:
        raise UsageError(f"{path.name} is a tiling plan, for `kassay plan`, and not an operator file.")
    if contract is None:
        return operator_from(exports, path)
    # The file's own settings are checked as in any other, and then bear on the contract.
    golden = with_signature(contract.golden, contract.inputs)
    given = operator_from({"make_cases": _no_cases, **exports, "golden": golden}, path)
    contract = replace(
        contract,
        dtype=contract.dtype if exports.get("DTYPE") is None else given.dtype,
        backward=contract.backward or given.gradients,
    )
    if given.custom_op is not None:
        _require_arguments(given.custom_op, contract, path)
    cases, not_checked = _hard_cases(contract, given.domain)

    def make_cases(runtime: RuntimeContext) -> list[OperatorCase]:
        return [_with_shapes(contract, case) for case in (*cases, *_own_cases(contract, given.make_cases(runtime)))]

    return replace(
        given,
        make_cases=make_cases,
        golden=with_signature(contract.golden, contract.inputs),
        input_factory=given.input_factory or factory_of(contract),
        dtype=contract.reference().dtype,
        gradients=contract.backward,
        domain=_domain(contract, given.domain),
        contract=contract,
        has_own_inputs=given.input_factory is not None,
        not_checked=(*contract.not_checked, *not_checked),
    )


def _named(exports: Mapping[str, Any], path: Path) -> Contract | None:
    named, has_golden = exports.get("CONTRACT"), exports.get("golden") is not None
    if isinstance(named, type) and named in contracts.CONTRACTS.values():
        named = named()
    if named is None or (has_golden and not isinstance(named, Contract)):  # It is the file's own word for something.
        return None
    if has_golden:
        raise UsageError(f"{path.name} names a CONTRACT, which is its golden, and defines another. Remove one.")
    if not isinstance(named, str | Contract):
        raise UsageError(f"{path.name}: CONTRACT must be a name or a call such as contracts.softmax(), not {named!r}.")
    return contracts.find(named) if isinstance(named, str) else named


def factory_of(contract: Contract) -> Callable[[OperatorCase, RuntimeContext], Any]:
    return lambda case, runtime: contract.make_inputs(case, runtime.device)


def _no_cases(runtime: RuntimeContext) -> list[OperatorCase]:
    return []


def with_signature(function: Callable[..., Any], names: tuple[str, ...]) -> Callable[..., Any]:
    """Findings and settings call the inputs by these names."""

    def golden(*inputs: Any) -> Any:
        return function(*inputs)

    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
    vars(golden)["__signature__"] = inspect.Signature(parameters)
    return golden


def _require_arguments(custom_op: Callable[..., Any], contract: Contract, path: Path) -> None:
    try:
        signature = inspect.signature(getattr(custom_op, "forward", custom_op))
    except (TypeError, ValueError):  # Most of torch's built-in functions have no signature.
        return
    names = contract.inputs
    fits = all(own == name or own not in names for own, name in zip(signature.parameters, names, strict=False))
    try:
        signature.bind(*names)
    except TypeError:
        fits = False
    if not fits:
        raise UsageError(
            f"{path.name}: the contract {contract} calls custom_op({', '.join(names)}), in that order, but yours takes "
            f"({', '.join(signature.parameters)})."
        )


def _hard_cases(contract: Contract, domain: Domain) -> tuple[list[OperatorCase], tuple[str, ...]]:
    """Those that the file's domain allows, at the nearest sizes that it allows, and what is lost by that."""
    for label, allowed in domain.sizes.items():
        if label not in contract.sizes:
            raise UsageError(f"DOMAIN.sizes names {label!r}, but the sizes of {contract.name} are {[*contract.sizes]}.")
        if not (isinstance(allowed, range | tuple | list | set) and allowed and type(next(iter(allowed))) is int):
            raise UsageError(f"DOMAIN.sizes[{label!r}] must be a range or a tuple of integers, not {allowed!r}.")
    sizes = {label: each if isinstance(each, range) else sorted(each) for label, each in domain.sizes.items()}
    cases, resized, dropped = [], [], []
    for hard in contract.hard_cases():
        labels = {**hard.labels, **{label: nearest(each, hard.labels[label]) for label, each in sizes.items()}}
        case = OperatorCase((), labels)
        if contract.takes(labels) and _accepts(domain, _with_shapes(contract, case) if domain.accepts else case):
            cases.append(case)
            resized += [labels[CONTRACT_CASE]] * (labels != hard.labels)
        else:
            dropped.append(labels[CONTRACT_CASE])
    losses = (("the hard cases that DOMAIN rules out", dropped), ("the hard sizes that DOMAIN changes", resized))
    return cases, tuple(f"{what} ({', '.join(names)})" for what, names in losses if names)


def _accepts(domain: Domain, case: OperatorCase) -> bool:
    try:
        return domain.accepts is None or domain.accepts(case)
    except Exception as error:
        raise UsageError(f"DOMAIN.accepts raised {error!r} on the case {dict(case.labels)}.") from error


def _own_cases(contract: Contract, made: Any) -> list[OperatorCase]:
    cases: list[Any] = list(made) if hasattr(made, "__iter__") else [None]
    if not all(isinstance(case, OperatorCase) and case.labels and not case.input_shapes for case in cases):
        example = ", ".join(f"{label}=…" for label in contract.sizes)
        raise UsageError(f"With a CONTRACT, make_cases must return a list of CONTRACT.case({example}).")
    return [
        contract.case(**{label: size for label, size in case.labels.items() if label != CONTRACT_CASE})
        for case in cases
        if case.labels.get(CONTRACT_CASE, OWN_CASE) == OWN_CASE
    ]


def _with_shapes(contract: Contract, case: OperatorCase) -> OperatorCase:
    return replace(case, input_shapes=tuple(tuple(each.shape) for each in contract.make_inputs(case)))


def _domain(contract: Contract, own: Domain) -> Domain:
    free = [name for name in contract.free_inputs if name in contract.inputs]
    return Domain(
        sizes={**contract.sizes, **own.sizes},
        accepts=lambda case: contract.takes(case.labels) and (own.accepts is None or own.accepts(case)),
        layouts=own.layouts,
        values=_VALUES if own.values is None else own.values,
        free_inputs=own.free_inputs or free,
    )
