"""Load a flashinfer-bench or SOL-ExecBench definition, with its workloads and a solution."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kassay.cases.reading import read_json, validated
from kassay.errors import UsageError
from kassay.operators.importing import import_file
from kassay.operators.model import Operator
from kassay.operators.problems.files import INVALID, Files
from kassay.operators.problems.operands import dtype_of, is_any_float, make_operands
from kassay.operators.problems.problem import Problem, Setting, follows_labels, note, refuse, shown_shapes
from kassay.operators.problems.schema import Definition, Stored, Workload, complete, read_workloads
from kassay.operators.problems.shrinking import Literals, Sizes, changes, shrink
from kassay.operators.problems.solutions import load_entry, place
from operator_api import Domain, LaunchPlan, OperatorCase, PrepareContext, RuntimeContext

_SHOWN_CHANGES = 3


@dataclass(frozen=True, kw_only=True)
class _Case(OperatorCase):
    workload: Workload
    """At the sizes of the declared case."""


def load_definition(files: Files, setting: Setting) -> Problem:
    definition = validated(Definition, read_json(files.definition, INVALID), files.definition.name, INVALID)
    if files.workloads is not None:
        workloads = read_workloads(files.workloads, definition)
    else:
        where = f"{files.definition.name} has no workloads beside it (name them with --workloads), and by itself it"
        workloads = [complete(Workload(axes={}), definition, where)]
    if definition.op_type == "sampling":
        refuse("unsupported", f"{definition.name} draws samples, and kassay compares values, not distributions.")
    folder = place({"reference.py": definition.reference.encode(errors="replace")}, files.definition.parent)
    reference = vars(import_file(folder / "reference.py", "kassay_reference"))
    for name in filter(None, ("run", definition.custom_inputs_entrypoint)):
        if not callable(reference.get(name)):
            raise UsageError(f"The reference in {files.definition.name} defines no function {name}.")
    entry = load_entry(files.solution, definition, setting)

    cases: list[_Case] = []
    shrunk: list[str] = []
    for workload in workloads:
        cost = functools.partial(_cost, definition)
        sizes = shrink(workload.axes, cost, setting, Literals(entry.literals.blocks), _fixed(definition, workload))
        shrunk += filter(None, [changes(workload.axes, sizes)])
        shapes = shown_shapes((each.shape_at(definition.axes_at(sizes)) for each in definition.inputs.values()), sizes)
        if (case := _Case(shapes, sizes, workload=Workload(axes=sizes, inputs=workload.inputs))) not in cases:
            cases.append(case)
    roots = [root for file in (files.workloads, files.definition) if file is not None for root in file.parents]

    def input_factory(case: OperatorCase, runtime: RuntimeContext) -> tuple[Any, ...]:
        assert isinstance(case, _Case)
        setting.require_room(_elements(definition, case.labels))
        custom = reference.get(definition.custom_inputs_entrypoint or "")
        return make_operands(definition, case.workload, definition.axes_at(case.labels), runtime.device, roots, custom)

    def build_plan(context: PrepareContext) -> LaunchPlan:
        axes = definition.axes_at(context.case.labels)
        outputs = [context.empty(each.shape_at(axes), dtype=dtype_of(each)) for each in definition.outputs.values()]
        launch = torch.no_grad()(lambda: entry.function(*context.inputs.args, *outputs))
        return LaunchPlan(launch=launch, outputs=_named(definition, outputs))

    def accepts(case: OperatorCase) -> bool:
        assert isinstance(case, _Case)
        kept = all(case.labels[name] == case.workload.axes[name] for name in _fixed(definition, case.workload))
        return kept and definition.allows(case.labels) and follows_labels(case, cases)

    operator = Operator(
        name=definition.name,
        make_cases=lambda _: cases,
        golden=_side(definition, reference["run"], as_declared=entry.takes_outputs),
        custom_op=None if entry.takes_outputs else _side(definition, entry.function, as_declared=False),
        build_plan=build_plan if entry.takes_outputs else None,
        input_factory=input_factory,
        domain=Domain(
            accepts=accepts,
            layouts=(),
            free_inputs=[at for at, name in enumerate(definition.inputs) if is_any_float(name, workloads, definition)],
        ),
    )
    own_sizes = [workload.axes for workload in workloads]
    listed = "; ".join(shrunk[:_SHOWN_CHANGES]) + "; and so on" * (len(shrunk) > _SHOWN_CHANGES)
    message = f"Sizes were shrunk to fit in {len(shrunk)} of the {len(workloads)} workloads: {listed}."
    return Problem(
        operator=operator,
        sources=[file for file in (files.definition, files.solution, files.workloads) if file is not None],
        notes=[note("shrunk", message)] * bool(shrunk),
        not_checked=[f"the own sizes of {len(shrunk)} workloads (they were shrunk)"] * bool(shrunk),
        promises_kernel=entry.promises_kernel,
        languages=entry.languages,
        may_fall_back=[at for at, case in enumerate(cases) if entry.defines_kernel and case.labels not in own_sizes],
    )


def _fixed(definition: Definition, workload: Workload) -> list[str]:
    """The axes that a stored tensor has. Stored integers may be indices along any axis."""
    stored = [definition.inputs[name] for name, each in workload.inputs.items() if isinstance(each, Stored)]
    if any(not dtype_of(operand).is_floating_point for operand in stored):
        return definition.variables

    def shapes(sizes: Mapping[str, int]) -> list[tuple[int, ...]]:
        return [operand.shape_at(definition.axes_at(sizes)) for operand in stored]

    sizes = workload.axes
    return [name for name in sizes if shapes(sizes | {name: 2 * sizes[name] + 1024}) != shapes(sizes)]


def _elements(definition: Definition, sizes: Mapping[str, int]) -> int:
    axes = definition.axes_at(sizes)
    return sum(math.prod(each.shape_at(axes)) for each in (*definition.inputs.values(), *definition.outputs.values()))


def _cost(definition: Definition, sizes: Sizes) -> int | None:
    return _elements(definition, sizes) if definition.allows(sizes) else None


def _named(definition: Definition, outputs: Sequence[Any]) -> Any:
    return outputs[0] if len(outputs) == 1 else dict(zip(definition.outputs, outputs, strict=True))


def _side(definition: Definition, function: Callable[..., Any], *, as_declared: bool) -> Callable[..., Any]:
    """A function that gives its outputs in one form, whether it returns a tensor, a sequence or a dictionary."""

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        with torch.no_grad():
            result = function(*args)
        if isinstance(result, Mapping) and result.keys() == definition.outputs.keys():
            outputs = [result[name] for name in definition.outputs]
        else:
            outputs = list(result) if isinstance(result, list | tuple) else [result]
        if len(outputs) != len(definition.outputs) or result is None:
            return result
        if as_declared:
            declared = zip(outputs, map(dtype_of, definition.outputs.values()), strict=True)
            outputs = [
                each.to(dtype) if isinstance(each, Tensor) else torch.tensor(each, dtype=dtype)
                for each, dtype in declared
            ]
        return _named(definition, outputs)

    return call
