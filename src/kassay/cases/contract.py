"""`case.json`, schema 1."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, Field, StrictBool, StrictInt, model_validator

from kassay.cases.reading import Fields, read_json, validated
from kassay.errors import ContractError

CASE_FILE = "case.json"
PREVIOUS = "$previous"

Dtype = Literal[
    "float16", "bfloat16", "float32", "float64", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64", "bool"
]
Positive = Annotated[int, Field(strict=True, gt=0)]
Dimensions = Annotated[tuple[Positive, ...], Field(min_length=1)]
_Tolerance = Annotated[float, Field(strict=True, ge=0, le=1)]
_Ratio = Annotated[float, Field(strict=True, gt=0)]


def _plain_name(name: str) -> str:
    if not (name.strip() and name.isprintable() and len(name.encode()) <= 200) or "/" in name or "\\" in name:
        raise ValueError(f"is {name[:60]!r}, which cannot be part of a folder's name")
    return name


Name = Annotated[str, AfterValidator(_plain_name)]


class Level(StrEnum):
    REQUIRED = "required"
    OPTIONAL = "optional"
    UNSUPPORTED = "unsupported"


class TensorSpec(Fields):
    dtype: Dtype
    shape: tuple[Positive, ...] = (1,)
    dynamic: StrictBool = False

    @model_validator(mode="after")
    def _has_a_shape(self) -> Self:
        if not self.dynamic and "shape" not in self.model_fields_set:
            raise ValueError('needs a shape, or "dynamic": true')
        return self


class Verification(Fields):
    functional: StrictBool = True
    precision: StrictBool = True
    atol: _Tolerance = 0.0
    rtol: _Tolerance = 0.0


class Performance(Fields):
    required: StrictBool = False
    min_speedup: _Ratio | None = None
    max_regression_ratio: _Ratio | None = None
    kernel_reduction_required: Annotated[int, Field(ge=0)] | None = None
    """True is 1."""


class MatrixEntry(Fields):
    case_id: str | None = None
    backend: str
    soc: str
    compile: Level = Level.UNSUPPORTED
    functional: Level = Level.UNSUPPORTED
    precision: Level = Level.UNSUPPORTED
    performance: Level = Level.UNSUPPORTED
    dtypes: tuple[Dtype, ...] = ()
    input_dtypes: tuple[Dtype, ...] = ()
    output_dtypes: tuple[Dtype, ...] = ()
    shapes: Annotated[tuple[Dimensions, ...], Field(min_length=1)]
    abi: str | None = None


class StepTensor(Fields):
    file: str | None = None
    dtype: Dtype | None = None
    shape: tuple[Positive, ...] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_a_word(cls, data: Any) -> Any:
        return {"dtype" if data in get_args(Dtype) else "file": data} if isinstance(data, str) else data


class StepSpec(Fields):
    """What to run is named by keys that belong to a backend, such as `entry`."""

    name: Name
    inputs: Annotated[tuple[StepTensor, ...], Field(min_length=1)] | None = None
    outputs: Annotated[tuple[StepTensor, ...], Field(min_length=1)] | None = None


class Variant(Fields):
    abi: str | None = None
    steps: Annotated[tuple[StepSpec, ...], Field(min_length=1)] | None = None


class Contract(Fields):
    schema_version: Annotated[StrictInt, Field(ge=1, le=1)]
    case_id: Name
    inputs: Annotated[tuple[TensorSpec, ...], Field(min_length=1)]
    outputs: Annotated[tuple[TensorSpec, ...], Field(min_length=1)]
    verification: Verification = Verification()
    performance: Performance = Performance()
    support_matrix: Annotated[tuple[MatrixEntry, ...], Field(min_length=1)]
    variants: Annotated[dict[Name, Variant], Field(min_length=1)] = Field(default_factory=lambda: {"fused": Variant()})

    def codes(self, variant: str) -> list[tuple[str, dict[str, Any]]]:
        """For each step of a variant, or for the variant if it has none: its path in the file, and a backend's keys."""
        where, declared = f"variants.{variant}", self.variants[variant]
        if declared.steps is None:
            return [(where, declared.model_extra or {})]
        return [(f"{where}.steps[{index}]", step.model_extra or {}) for index, step in enumerate(declared.steps)]


def read_contract(folder: Path) -> Contract:
    if not folder.is_dir():
        raise ContractError("invalid_case", f"--case takes the folder that holds {CASE_FILE}, and {folder} is none.")
    contract = validated(Contract, read_json(folder / CASE_FILE, "invalid_case"), CASE_FILE, "invalid_case")
    for index, entry in enumerate(contract.support_matrix):
        if entry.case_id not in (None, contract.case_id):
            message = f"support_matrix[{index}].case_id is {entry.case_id!r}, but the case is {contract.case_id!r}."
            raise ContractError("invalid_case", f"{CASE_FILE}: {message}")
    return contract
