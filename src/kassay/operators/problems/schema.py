"""The JSON of flashinfer-bench and SOL-ExecBench: definitions, workloads and solutions."""

import ast
import json
from collections.abc import Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, NonNegativeInt, model_validator

from kassay.cases.reading import validated
from kassay.errors import UsageError
from kassay.operators.problems.files import INVALID

DType = Literal[
    "float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1", "float4_e2m1fn_x2",
    "int64", "int32", "int16", "int8", "uint8", "bool",
]  # fmt: skip
_ARITHMETIC = (
    ast.Expression, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.Name, ast.Constant, ast.Load, ast.operator,
    ast.unaryop, ast.boolop, ast.cmpop,
)  # fmt: skip


def _inside(path: str) -> str:
    windows = PureWindowsPath(path)  # It splits at either kind of slash.
    if windows.anchor or ".." in windows.parts or not windows.parts or "\0" in path:
        raise ValueError(f"is {path!r}, which is not a path inside its folder")
    return str(PurePosixPath(path))


InsidePath = Annotated[str, AfterValidator(_inside)]


class Constant(BaseModel):
    type: Literal["const"]
    value: NonNegativeInt


class Variable(BaseModel):
    type: Literal["var"]


class Formula(BaseModel):
    type: Literal["expr"]
    expression: str


class Operand(BaseModel):
    shape: list[str | NonNegativeInt] | None = None
    """None for a Python number."""
    dtype: DType
    description: str | None = None

    def shape_at(self, axes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(axes[axis] if axis in axes else int(axis) for axis in map(str, self.shape or ()))


class Definition(BaseModel):
    name: str
    op_type: str | None = None
    axes: dict[str, Annotated[Constant | Variable | Formula, Field(discriminator="type")]]
    inputs: dict[str, Operand]
    outputs: dict[str, Operand]
    reference: str
    constraints: list[str] | None = None
    custom_inputs_entrypoint: str | None = None

    @model_validator(mode="after")
    def _know_axes(self) -> Self:
        for name, operand in (*self.inputs.items(), *self.outputs.items()):
            for axis in map(str, operand.shape or ()):
                if axis not in self.axes and not axis.isdecimal():
                    raise ValueError(f"gives {name} the axis {axis!r}, which is not among its axes")
        return self

    @property
    def variables(self) -> list[str]:
        return [name for name, axis in self.axes.items() if isinstance(axis, Variable)]

    def axes_at(self, variables: Mapping[str, int]) -> dict[str, int]:
        axes = {name: axis.value for name, axis in self.axes.items() if isinstance(axis, Constant)} | dict(variables)
        formulas = {name: axis.expression for name, axis in self.axes.items() if isinstance(axis, Formula)}
        for _ in formulas:  # One may use another.
            values = {name: _evaluate(formula, axes) for name, formula in formulas.items()}
            axes |= {name: int(value) for name, value in values.items() if value is not None}
        for name in formulas.keys() - axes.keys():
            raise UsageError(f"The axis {name} is {formulas[name]!r}, which is not arithmetic on the other axes.")
        return axes

    def allows(self, variables: Mapping[str, int]) -> bool:
        """Constraints on the inputs' values cannot be told from the axes, and count as met."""
        axes = self.axes_at(variables)
        return all(_evaluate(constraint, axes) in (None, True) for constraint in self.constraints or ())


def _evaluate(expression: str, axes: Mapping[str, int]) -> float | None:
    try:
        tree = ast.parse(expression.strip(), mode="eval")
        if all(isinstance(node, _ARITHMETIC) for node in ast.walk(tree)):
            value = eval(compile(tree, "", "eval"), {"__builtins__": {}}, dict(axes))
            return value if isinstance(value, int | float) else None
    except (SyntaxError, NameError, ArithmeticError, TypeError, ValueError):
        pass
    return None


class Drawn(BaseModel):
    type: Literal["random", "custom"]


class Scalar(BaseModel):
    type: Literal["scalar"]
    value: bool | int | float


class Stored(BaseModel):
    type: Literal["safetensors"]
    path: InsidePath
    tensor_key: str


class Workload(BaseModel):
    axes: dict[str, NonNegativeInt]
    inputs: dict[str, Annotated[Drawn | Scalar | Stored, Field(discriminator="type")]] = Field(default_factory=dict)


class SourceFile(BaseModel):
    path: InsidePath
    content: str | None = None
    """If there is none, the file lies beside the solution."""


class Build(BaseModel):
    language: str | None = None
    languages: list[str] = Field(default_factory=list)
    entry_point: str = Field(pattern=r"^.+::.+$")
    destination_passing_style: bool = True


class Solution(BaseModel):
    definition: str
    spec: Build
    sources: list[SourceFile] = Field(min_length=1)

    @model_validator(mode="after")
    def _hold_entry(self) -> Self:
        paths = [source.path for source in self.sources]
        if self.entry[0] not in paths:
            raise ValueError(f"has its entry point in {self.entry[0]!r}, which is not among its sources")
        for path in paths:
            if sum(PurePosixPath(other).is_relative_to(path) for other in paths) > 1:
                raise ValueError(f"has two sources at {path!r}")
        return self

    @property
    def entry(self) -> tuple[str, str]:
        file, _, function = self.spec.entry_point.rpartition("::")
        return str(PurePosixPath(file)), function


def read_workloads(path: Path, definition: Definition) -> list[Workload]:
    """A line is a workload, or a trace that holds one."""
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"Cannot read {path} as UTF-8 text: {getattr(error, 'strerror', error)}.") from error
    workloads = []
    for number, line in enumerate(lines, 1):
        where = f"{path.name}:{number}"
        if not line.strip():
            continue
        try:
            fields = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise UsageError(
                f"{where} is not JSON: {getattr(error, 'msg', error)}. Each line is one workload."
            ) from error
        if isinstance(fields, dict) and "workload" in fields:
            if fields.get("definition", definition.name) != definition.name:
                continue
            fields = fields["workload"]
        workloads.append(complete(validated(Workload, fields, where, INVALID), definition, where))
    if not workloads:
        raise UsageError(f"{path.name} has no workload for {definition.name}, so there is nothing to check.")
    return workloads


def complete(workload: Workload, definition: Definition, where: str) -> Workload:
    for name in definition.variables:
        if name not in workload.axes:
            raise UsageError(f"{where} gives no size to the axis {name}.")
    for name in workload.inputs.keys() - definition.inputs.keys():
        raise UsageError(f"{where} describes {name}, which is not an input. They are {', '.join(definition.inputs)}.")
    for name, operand in definition.inputs.items():
        kind = workload.inputs[name].type if name in workload.inputs else "random"
        if kind == "custom" and definition.custom_inputs_entrypoint is None:
            raise UsageError(f"{where} makes {name} custom, but the definition has no custom_inputs_entrypoint.")
        if operand.shape is None and name not in workload.inputs and definition.custom_inputs_entrypoint is None:
            raise UsageError(f"{where} gives no value to the number {name}.")
    return Workload(axes={name: workload.axes[name] for name in definition.variables}, inputs=workload.inputs)
